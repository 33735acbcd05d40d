"""Turn a float32 graph into an int8 one. The same calibration gives the same bits everywhere."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, Node, Preprocessing, Quantization, ops
from falconet.graph.headroom import LONGEST_CHAIN
from falconet.graph.passes import for_inference
from falconet.quantization.calibration import Calibration
from falconet.quantization.layout import (
    byte_tensors,
    channel_count,
    is_filter,
    kept_channels,
    positions,
)
from falconet.quantization.weights import round_layer

_LEAST_STEP = 1e-12
# The integer hard-swish needs steps of over twice 12 / 2**15, its input's finest resolution.
_LEAST_HARD_SWISH_STEP = 8e-4


def quantize_graph(
    graph: Graph,
    calibration: Calibration,
    preprocessing: Preprocessing | None = None,
    *,
    float_layers: Collection[str] = (),
) -> Graph:
    """The graph for inference, with every filter in int8 except `float_layers`.

    With `preprocessing`, the input is stored as the photo's own bytes.
    """
    graph = for_inference(graph)
    stored = byte_tensors(graph, float_layers)
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        if node.name in stored:
            if isinstance(node.op, ops.Input) and preprocessing is not None:
                quantization = pixel_quantization(preprocessing, channel_count(graph, node.name))
            else:
                quantization = _output_quantization(graph, node, calibration, nodes)
            node = replace(node, quantization=quantization)
        if is_filter(node) and node.name not in float_layers:
            source = nodes[node.inputs[0]].quantization
            if source is not None:
                node = _integer_layer(graph, node, source, calibration)
        nodes[node.name] = node
    return Graph(tuple(nodes.values()), graph.outputs)


def pixel_quantization(preprocessing: Preprocessing, channels: int) -> Quantization:
    """The scales under which a normalised pixel turns back into its byte."""
    mean, std = np.array(preprocessing.mean[:channels]), np.array(preprocessing.std[:channels])
    # A mean such as 127.5 puts every pixel on a tie, which a slightly longer step settles.
    tied = np.abs(mean % 1 - 0.5) < 1e-3
    scale = np.where(tied, 1 + 2**-10, 1) / std
    return Quantization(scale.astype(np.float32), np.rint(mean).astype(np.uint8))


def range_quantization(bounds: Array) -> Quantization:
    """Scales that span each channel's bounds, and hold zero exactly."""
    low, high = np.minimum(bounds[0], 0).astype(np.float64), np.maximum(bounds[1], 0)
    scale = np.maximum((high - low) / 255, _LEAST_STEP)
    return Quantization(scale.astype(np.float32), np.rint(-low / scale).astype(np.uint8))


def _output_quantization(
    graph: Graph, node: Node, calibration: Calibration, done: dict[str, Node]
) -> Quantization:
    kept = kept_channels(graph, node)
    if kept is not None:
        parts = [stored for name in node.inputs if (stored := done[name].quantization) is not None]
        return Quantization(
            np.concatenate([part.scale for part in parts]),
            np.concatenate([part.zero_point for part in parts]),
        )[kept]
    bounds = calibration.ranges.get(node.name)
    if bounds is None or bounds.shape[1] != channel_count(graph, node.name):
        raise FalconetError(f"the calibration is for another network: it lacks {node.name!r}")
    return range_quantization(bounds)


def _integer_layer(
    graph: Graph, node: Node, source: Quantization, calibration: Calibration
) -> Node:
    assert isinstance(node.op, ops.Conv | ops.Linear)
    stored = node.quantization
    # A layer that uses each weight once waits for memory, so a chain would gain it nothing.
    longest = LONGEST_CHAIN if positions(graph, node.name) > 1 else 0
    mean = calibration.means.get(node.name)
    weights = round_layer(
        node,
        source,
        None if mean is None else mean.repeat(len(source.scale) // len(mean)),
        None if stored is None else stored.scale.astype(np.float64) * 255,
        calibration.chains.get(node.name, longest),
    )
    if stored is not None:
        # The integer route's multiplier is below one, so a step must exceed a unit of the sum.
        least = weights["scale"] * np.float32(1.001)
        if node.op.activation is not None and node.op.activation.kind == "hard_swish":
            least = np.maximum(2 * least, np.float32(_LEAST_HARD_SWISH_STEP))
        stored = replace(stored, scale=np.maximum(stored.scale, least))
    return replace(node, weights=weights, quantization=stored)
