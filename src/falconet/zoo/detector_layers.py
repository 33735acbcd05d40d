"""The new layers that several detectors share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from falconet.graph import RELU6, Builder, Graph, Tensor, ops
from falconet.zoo.backbone import FeatureMap
from falconet.zoo.layers import NORM

# The share of anchors that a new head takes for objects. Were it to start from even odds, the
# background would swamp the first steps' gradients (arXiv 1708.02002, section 3.3).
OBJECT_PRIOR = 0.01
_QUIET = 0.1


def separable(net: Builder, x: Tensor, channels: int, name: str, stride: int = 1) -> Tensor:
    """Nothing comes between the two filters: a box's offsets need the depthwise one's sign."""
    with net.scope(name):
        x = net.depthwise(x, 5, stride=stride)
        return net.conv(x, channels, norm=NORM, activation=RELU6, name="project")


def pyramid(net: Builder, maps: Sequence[FeatureMap], channels: int) -> list[FeatureMap]:
    """Each map with what the coarser ones know added to it (arXiv 1612.03144), finest first."""
    merged: list[FeatureMap] = []
    for feature in reversed(maps):
        with net.scope(f"pyramid{feature.stride}"):
            x = net.conv(feature.tensor, channels, norm=NORM, name="lateral")
            if merged:
                step = feature.stride / merged[-1].stride
                enlarge = ops.Resize((x.shape[1], x.shape[2]), "nearest", (0.0, 0.0), (step, step))
                x = net.add(x, net.apply(enlarge, merged[-1].tensor, name="enlarge"))
        merged.append(FeatureMap(x, feature.stride))
    return merged[::-1]


def prior_logits(classes: int, background: bool) -> list[float]:
    """A row of scores under which an object of any class has the chance OBJECT_PRIOR."""
    logit = float(np.log(OBJECT_PRIOR / classes / (1 - OBJECT_PRIOR)))
    return [0.0] * background + [logit] * classes


def with_quiet_heads(graph: Graph, starts: Mapping[str, Sequence[float]]) -> Graph:
    """New heads that at first give little but one row each, by the name of their Rows."""
    rows = {head: row for name, row in starts.items() for head in graph[name].inputs}
    nodes = []
    for node in graph.nodes:
        if node.name in rows:
            weight = node.weights["weight"] * np.float32(_QUIET)
            bias = np.resize(np.array(rows[node.name], np.float32), len(weight))
            node = replace(node, weights={"weight": weight, "bias": bias})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
