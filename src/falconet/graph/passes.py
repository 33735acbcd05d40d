"""Rewrites that turn a graph as it is written and trained into the graph that runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from falconet.graph import ops
from falconet.graph.activations import SIGMOID
from falconet.graph.graph import Graph, Node
from falconet.graph.reference import batch_norm_affine

Merge = Callable[[Graph, Node, Node], Node | None]


def for_inference(graph: Graph) -> Graph:
    """Every pass, in order. Running it again changes nothing."""
    graph = drop_dropout(without_training_heads(graph))
    graph = merge_pairs(graph, _fold_batch_norm)
    graph = replace(graph, nodes=tuple(_batch_norm_as_conv(graph, node) for node in graph.nodes))
    while len((folded := merge_pairs(graph, _fold_padding)).nodes) < len(graph.nodes):
        graph = folded
    return merge_pairs(merge_pairs(graph, _fuse_residual), _fuse_activation)


def without_training_heads(graph: Graph) -> Graph:
    """Only the nodes that the outputs need."""
    needed = {graph.nodes[0].name, *graph.outputs}
    for node in reversed(graph.nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return Graph(tuple(node for node in graph.nodes if node.name in needed), graph.outputs)


def drop_dropout(graph: Graph) -> Graph:
    sources: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(sources[name] for name in node.inputs)
        if isinstance(node.op, ops.Dropout) and node.quantization is None:
            sources[node.name] = inputs[0]
        else:
            sources[node.name] = node.name
            nodes.append(replace(node, inputs=inputs))
    return Graph(tuple(nodes), tuple(sources[name] for name in graph.outputs))


def with_float_inputs(graph: Graph) -> Graph:
    """Put a float32 copy, spelled as a Reshape, before each float filter that reads bytes."""
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        is_float_filter = isinstance(node.op, ops.Conv | ops.Linear) and not node.is_integer
        if is_float_filter and graph[source := node.inputs[0]].quantization is not None:
            name = f"{source} as float32"
            while name in graph.shapes:
                name += "'"
            nodes.setdefault(name, Node(name, ops.Reshape(graph.shapes[source]), (source,)))
            node = replace(node, inputs=(name, *node.inputs[1:]))
        nodes[node.name] = node
    return replace(graph, nodes=tuple(nodes.values()))


def final_curve(graph: Graph) -> Literal["softmax", "sigmoid"] | None:
    """What has made probabilities of the first output, if anything has."""
    node = graph[graph.outputs[0]]
    while isinstance(
        node.op, ops.Reshape | ops.Transpose | ops.Dropout | ops.Slice | ops.GlobalAveragePool
    ):
        node = graph[node.inputs[0]]
    if isinstance(node.op, ops.Softmax):
        return "softmax"
    return "sigmoid" if getattr(node.op, "activation", None) == SIGMOID else None


def ends_in_probabilities(graph: Graph) -> bool:
    return final_curve(graph) is not None


def decoding(graph: Graph) -> set[str]:
    """The nodes that come after the last learned layers, and only turn their outputs into answers.

    That includes a last filter that reads a softmax: it is the fixed sum by which YOLOv8 turns a
    distribution of distances into its mean.
    """
    learned: set[str] = set()
    for node in reversed(graph.nodes):
        is_filter = isinstance(node.op, ops.Conv | ops.Linear)
        if node.name in learned or (is_filter and not _reads_softmax(graph, node)):
            learned.update((node.name, *node.inputs))
    return graph.shapes.keys() - learned


def _reads_softmax(graph: Graph, node: Node) -> bool:
    source = graph[node.inputs[0]]
    while isinstance(source.op, ops.Reshape | ops.Transpose):
        source = graph[source.inputs[0]]
    return isinstance(source.op, ops.Softmax) and len(node.weights["weight"]) == 1


def merge_pairs(graph: Graph, merge: Merge) -> Graph:
    """Offer `merge` each node with a float producer that only it reads.

    The merged node stands where the reader stood, under the name that `merge` gives it.
    """
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        for name in reversed(node.inputs):
            producer = nodes[name]
            private = graph.only_reader(name) is not None and producer.quantization is None
            if private and (merged := merge(graph, producer, node)) is not None:
                del nodes[name]
                nodes[node.name] = replace(merged, quantization=node.quantization)
                break
        else:
            nodes[node.name] = node
    names = {old: node.name for old, node in nodes.items()}
    renamed = (
        replace(node, inputs=tuple(names[name] for name in node.inputs)) for node in nodes.values()
    )
    return Graph(tuple(renamed), tuple(names[name] for name in graph.outputs))


def _is_plain_filter(node: Node) -> bool:
    return (
        isinstance(node.op, ops.Conv | ops.Linear)
        and node.op.activation is None
        and len(node.inputs) == 1
    )


def _fold_padding(graph: Graph, pad: Node, conv: Node) -> Node | None:
    if not (
        isinstance(pad.op, ops.Pad) and isinstance(conv.op, ops.Conv) and conv.inputs[0] == pad.name
    ):
        return None
    if pad.op.value or pad.op.before[0] or pad.op.after[0]:
        return None
    top, left, bottom, right = map(
        sum, zip(conv.op.padding, pad.op.before[1:] + pad.op.after[1:], strict=True)
    )
    op = msgspec.structs.replace(conv.op, padding=(top, left, bottom, right))
    return replace(conv, op=op, inputs=pad.inputs + conv.inputs[1:])


def _fold_batch_norm(graph: Graph, layer: Node, norm: Node) -> Node | None:
    if not isinstance(norm.op, ops.BatchNorm) or not _is_plain_filter(layer) or layer.is_integer:
        return None
    factor, shift = batch_norm_affine(norm)
    weight = layer.weights["weight"]
    weight = weight * factor.reshape(-1, *[1] * (weight.ndim - 1))
    return replace(
        layer, weights={"weight": weight, "bias": layer.weights.get("bias", 0) * factor + shift}
    )


def _batch_norm_as_conv(graph: Graph, node: Node) -> Node:
    """A batch norm that follows no filter is a 1x1 depthwise convolution."""
    if not isinstance(node.op, ops.BatchNorm) or len(graph.shapes[node.name]) != 3:
        return node
    factor, shift = batch_norm_affine(node)
    weights = {"weight": np.reshape(factor, (-1, 1, 1, 1)), "bias": shift}
    return replace(node, op=ops.Conv(groups=len(factor)), weights=weights)


def _fuse_residual(graph: Graph, conv: Node, add: Node) -> Node | None:
    if not (
        isinstance(add.op, ops.Binary) and add.op.kind == "add" and isinstance(conv.op, ops.Conv)
    ):
        return None
    if not _is_plain_filter(conv) or graph.shapes[add.inputs[0]] != graph.shapes[add.inputs[1]]:
        return None
    other = add.inputs[add.inputs[0] == conv.name]
    op = msgspec.structs.replace(conv.op, activation=add.op.activation)
    return replace(conv, op=op, inputs=(*conv.inputs, other))


def _fuse_activation(graph: Graph, layer: Node, activate: Node) -> Node | None:
    if not (
        isinstance(activate.op, ops.Activate)
        and isinstance(layer.op, ops.Conv | ops.Linear | ops.Binary)
    ):
        return None
    if layer.op.activation is not None:
        return None
    return replace(layer, op=msgspec.structs.replace(layer.op, activation=activate.op.activation))
