"""Graph rewrites for training: a new head, a cut above the early layers, another input size."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from falconet.errors import FalconetError, GraphError
from falconet.graph import Graph, Node, ops
from falconet.graph.passes import without_training_heads

_FROZEN_STRIDE = 16
_MOST_FROZEN = 0.25
_OPENING = 0.75


def ancestors(graph: Graph, names: Sequence[str]) -> Graph:
    """The part of the graph that makes these tensors, with them as its outputs."""
    return without_training_heads(Graph(graph.nodes, tuple(names)))


def last_filter(graph: Graph, output: str) -> Node:
    """The layer that scores the classes."""
    for node in reversed(ancestors(graph, [output]).nodes):
        if isinstance(node.op, ops.Conv | ops.Linear):
            return node
    raise FalconetError("the network has no convolution or linear layer to train")


def append(graph: Graph, node: Node) -> Graph:
    """Add a node, under a name that is free. It is the result's last."""
    while node.name in graph.shapes:
        node = replace(node, name=f"{node.name}'")
    return replace(graph, nodes=(*graph.nodes, node))


def append_linear(graph: Graph, name: str, source: str, outputs: int) -> Graph:
    """Its weights are zero, so that it starts without opinions that would disturb the rest."""
    weight = np.zeros((outputs, *graph.shapes[source]), np.float32, order="F")
    weights = {"weight": weight, "bias": np.zeros(outputs, np.float32)}
    return append(graph, Node(name, ops.Linear(), (source,), weights))


def with_features(graph: Graph, output: str) -> tuple[Graph, str]:
    """The graph with the vector from which an output's classes are scored, and that one's name."""
    classifier = last_filter(graph, output)
    name = classifier.inputs[0]
    if max(graph.shapes[classifier.name][1:], default=1) > 1:
        # Scoring each position and then averaging, as SqueezeNet does, comes to the reverse.
        graph = append(graph, Node(f"{classifier.name}.pool", ops.GlobalAveragePool(), (name,)))
        name = graph.nodes[-1].name
    if len(shape := graph.shapes[name]) > 1:
        flatten = ops.Reshape((int(np.prod(shape)),))
        graph = append(graph, Node(f"{classifier.name}.features", flatten, (name,)))
        name = graph.nodes[-1].name
    return graph, name


def with_new_heads(graph: Graph, classes: int) -> Graph:
    """Each output, auxiliary ones too, becomes the logits of a new linear layer."""
    features = {}
    for output in graph.outputs + graph.auxiliary_outputs:
        graph, features[last_filter(graph, output).name] = with_features(graph, output)
    graph, heads = ancestors(graph, list(features.values())), []
    for name, source in features.items():
        graph = append_linear(graph, name, source, classes)
        heads.append(graph.nodes[-1].name)
    return Graph(graph.nodes, tuple(heads[:1]), tuple(heads[1:]))


def residual_branches(graph: Graph) -> dict[str, str]:
    """For each sum of two maps that both hang on the input, the one that took the longer way."""
    depth: dict[str, float] = {}
    branches = {}
    for node in graph.nodes:
        start = -np.inf if isinstance(node.op, ops.Constant) else 0
        depths = [depth[name] for name in node.inputs]
        depth[node.name] = 1 + max(depths, default=start)
        if isinstance(node.op, ops.Binary) and node.op.kind == "add" and min(depths) > 0:
            first, second = (graph.shapes[name] for name in node.inputs)
            if first == second and len(first) == 3 and len(set(node.inputs)) == 2:
                branches[node.name] = max(node.inputs, key=depth.__getitem__)
    return branches


def with_gentle_start(graph: Graph) -> Graph:
    """Random weights from which a deep network learns at once, as a shallow one does.

    Residual branches start small, and activations after a batch norm mostly open. Otherwise each
    layer scrambles the last one's output, and the first hundreds of steps go to undoing that.
    """
    branches, nodes = set(residual_branches(graph).values()), []
    for node in graph.nodes:
        weights, reader = dict(node.weights), graph.only_reader(node.name)
        if isinstance(node.op, ops.BatchNorm) and reader:
            if node.name in branches:
                weights["weight"] = weights["weight"] * 0.1
            elif isinstance(reader.op, ops.Activate):
                weights["bias"] = weights["bias"] + _OPENING
        nodes.append(replace(node, weights=weights))
    return replace(graph, nodes=tuple(nodes))


def early_layers_end(graph: Graph, learners: Collection[str] = ()) -> str:
    """The tensor up to which a pretrained network is best left alone; at worst, its input.

    Down to a sixteenth of the image's size, layers hold few weights and general ones, but their
    large maps take most of a training step. A detector names `learners`, before which the cut
    must come. It may cross several maps, since a detector's later layers read the larger ones too.
    """
    sizes = [sum(values.size for values in node.weights.values()) for node in graph.nodes]
    end, live = graph.nodes[0].name, set()
    for node, frozen in zip(graph.nodes, np.cumsum(sizes), strict=True):
        live.add(node.name)
        live -= {name for name in node.inputs if graph.readers[name][-1] is node}
        shape, readers = graph.shapes[node.name], graph.readers[node.name]
        if frozen > _MOST_FROZEN * sum(sizes) or not readers or node.name in learners:
            break
        unfinished = any(isinstance(each.op, ops.BatchNorm | ops.Activate) for each in readers)
        alone = live == {node.name} or (learners and all(len(graph.shapes[x]) == 3 for x in live))
        if alone and len(shape) == 3 and shape[1] > 1 and not unfinished:
            end = node.name
            if shape[1] <= -(-graph.input_shape[1] // _FROZEN_STRIDE):
                break
    return end


def split(graph: Graph, name: str) -> tuple[Graph, Graph]:
    """The graph up to a tensor, and the rest, with an Input for each tensor that crosses over."""
    count = graph.nodes.index(graph[name]) + 1
    early, late = graph.nodes[:count], graph.nodes[count:]
    read = {source for node in late for source in node.inputs}
    crossing = tuple(node.name for node in early if node.name in read)
    starts = tuple(Node(each, ops.Input(graph.shapes[each])) for each in crossing)
    return Graph(early, crossing), replace(graph, nodes=starts + late)


def join(first: Graph, second: Graph) -> Graph:
    """The reverse of `split`."""
    return replace(second, nodes=first.nodes + second.nodes[len(first.outputs) :])


def with_input_size(graph: Graph, size: ops.Pair) -> Graph:
    start = replace(graph.nodes[0], op=ops.Input((graph.input_shape[0], *size)))
    return replace(graph, nodes=(start, *graph.nodes[1:]))


def runs_at(graph: Graph, size: ops.Pair) -> bool:
    """Whether the same layers give outputs of the same meaning at another input size."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Resize) or (isinstance(node.op, ops.Slice) and node.op.axis):
            return False
    try:
        return with_input_size(graph, size).output_shapes == graph.output_shapes
    except GraphError:
        return False
