"""Rewrites a graph as an exporter wrote it into the graph that the zoo would have built."""

from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np

from falconet.formats.importing.integers import implied_clip, settle_weights
from falconet.formats.importing.network import REQUANTIZE
from falconet.formats.importing.spellings import recover_activations
from falconet.graph import SIGMOID, Array, Graph, Node, ops
from falconet.graph.graph import channel_axis
from falconet.graph.passes import for_inference
from falconet.graph.passes import merge_pairs as merge_pairs
from falconet.graph.passes import without_training_heads as without_unread
from falconet.graph.reference import batch_norm_affine


def simplify(graph: Graph) -> Graph:
    graph = _quantize_early(merge_pairs(without_unread(graph), _absorb_requantize))
    graph = without_unread(_each(recover_activations(graph), _skip_expansion))
    graph = _unrounded(graph, _is_foldable)
    graph = without_unread(merge_pairs(merge_pairs(graph, _fold_affine), _fold_pool_padding))
    if graph.is_quantized:
        # Rounding between layers keeps them apart, so it goes wherever they can then be fused.
        for is_fusable in (_is_foldable, _is_residual, _is_activated):
            graph = for_inference(_unrounded(graph, is_fusable))
        graph = _exact_probabilities(_each(graph, _store_as_joined))
    return settle_weights(graph)


def _each(graph: Graph, rewrite: Callable[[Graph, Node], Node]) -> Graph:
    return Graph(tuple(rewrite(graph, node) for node in graph.nodes), graph.outputs)


def _absorb_requantize(graph: Graph, producer: Node, node: Node) -> Node | None:
    return producer if node.op == REQUANTIZE and not isinstance(producer.op, ops.Constant) else None


def _quantize_early(graph: Graph) -> Graph:
    """Values that are rearranged and then rounded are rounded by the layer that makes them."""
    nodes = {node.name: node for node in graph.nodes}
    for name in reversed(nodes):
        op, stored = nodes[name].op, nodes[name].quantization
        pads_zeros = isinstance(op, ops.Pad) and op.value == 0
        moves = pads_zeros or isinstance(op, ops.Reshape | ops.Transpose | ops.Slice)
        if stored is None or not moves:
            continue
        source = nodes[nodes[name].inputs[0]]
        is_uniform = stored == stored[np.zeros(len(stored.scale), int)]
        if is_uniform and source.quantization is None and graph.only_reader(source.name):
            shape = graph.shapes[source.name]
            spread = stored[np.zeros(shape[channel_axis(shape)], int)]
            nodes[source.name] = replace(source, quantization=spread)
    return Graph(tuple(nodes.values()), graph.outputs)


def _constant(graph: Graph, name: str) -> Array | None:
    return graph[name].weights.get("value")


def _skip_expansion(graph: Graph, node: Node) -> Node:
    """Arithmetic broadcasts by itself, so it need not read a tensor that was expanded for it."""
    if not isinstance(node.op, ops.Binary):
        return node
    for side, name in enumerate(node.inputs):
        source, other = graph[name], node.inputs[1 - side]
        if source.op != ops.Binary("multiply") or graph.shapes[other] != graph.shapes[node.name]:
            continue
        ones = _constant(graph, source.inputs[1])
        if ones is not None and (ones == 1).all() and not implied_clip(source.quantization):
            inputs = (other, source.inputs[0]) if side else (source.inputs[0], other)
            return replace(node, inputs=inputs)
    return node


def _affine(graph: Graph, node: Node) -> tuple[str, Array, Array] | None:
    """(input, factor, shift) if a node scales and shifts each channel of its one computed input."""
    if isinstance(node.op, ops.BatchNorm):
        return node.inputs[0], *batch_norm_affine(node)
    if not isinstance(node.op, ops.Binary) or node.op.activation is not None:
        return None
    flipped = _constant(graph, node.inputs[1]) is None
    source, other = node.inputs[::-1] if flipped else node.inputs
    value, shape = _constant(graph, other), graph.shapes[source]
    if value is None or value.size != len(value) or len(value) > shape[0]:
        return None
    value, one = np.broadcast_to(value.ravel(), shape[0]), np.ones(shape[0], np.float32)
    match node.op.kind:
        case "add":
            return source, one, value
        case "subtract":
            return (source, -one, value) if flipped else (source, one, -value)
        case "multiply":
            return source, value, one * 0
        case "divide" if not flipped and value.all():
            return source, 1 / value, one * 0
    return None


def _is_plain_filter(node: Node) -> bool:
    is_filter = isinstance(node.op, ops.Conv | ops.Linear)
    return is_filter and getattr(node.op, "activation", None) is None and len(node.inputs) == 1


def _fold_affine(graph: Graph, layer: Node, node: Node) -> Node | None:
    """Batch norms stay in float networks, for training; other constant factors and shifts go."""
    affine = _affine(graph, node)
    if affine is None or (isinstance(node.op, ops.BatchNorm) and not layer.is_integer):
        return None
    _, factor, shift = affine
    if isinstance(layer.op, ops.Binary) and len(graph.shapes[node.name]) == 3:
        if (earlier := _affine(graph, layer)) is None:
            return None
        weights = {"weight": earlier[1].reshape(-1, 1, 1, 1), "bias": earlier[2]}
        layer = Node(layer.name, ops.Conv(groups=len(factor)), (earlier[0],), weights)
    if not (_is_plain_filter(layer) or isinstance(layer.op, ops.BatchNorm)):
        return None
    weights = dict(layer.weights)
    weights["bias"] = weights.get("bias", 0) * factor + shift
    if layer.is_integer:
        weights["scale"], factor = weights["scale"] * abs(factor), np.sign(factor)
    if (factor != 1).any():
        weights["weight"] = (weights["weight"].T * factor).T.copy()
    return replace(layer, weights=weights)


def _fold_pool_padding(graph: Graph, pad: Node, pool: Node) -> Node | None:
    if not (isinstance(pad.op, ops.Pad) and isinstance(pool.op, ops.Pool)):
        return None
    (channels, top, left), (more_channels, bottom, right) = pad.op.before, pad.op.after
    rows, columns = pool.op.kernel
    if channels or more_channels or any(pool.op.padding) or pool.op.ceil_mode:
        return None
    if max(top, bottom) >= rows or max(left, right) >= columns:
        return None
    if pool.op.kind == "average":
        harmless = pad.op.value == 0
    else:
        harmless = pad.op.value <= _least_value(graph[pad.inputs[0]])
    op = msgspec.structs.replace(
        pool.op, padding=(top, left, bottom, right), count_padding=pool.op.kind == "average"
    )
    return replace(pool, op=op, inputs=pad.inputs) if harmless else None


def _least_value(node: Node) -> float:
    clips = getattr(node.op, "activation", None), implied_clip(node.quantization)
    return max([-1e38, *(clip.low for clip in clips if clip and clip.low is not None)])


def _unrounded(graph: Graph, is_fusable: Callable[[Graph, Node, Node], bool]) -> Graph:
    """Leave in float32 each tensor that `is_fusable` with its only reader, unless it clips."""

    def rewrite(graph: Graph, node: Node) -> Node:
        reader = graph.only_reader(node.name)
        if node.quantization is None or reader is None or not is_fusable(graph, node, reader):
            return node
        clips = implied_clip(node.quantization) and not isinstance(node.op, ops.Pad)
        return node if clips else replace(node, quantization=None)

    return _each(graph, rewrite)


def _is_foldable(graph: Graph, node: Node, reader: Node) -> bool:
    if isinstance(node.op, ops.Pad) and node.op.value == 0:
        if node.quantization != graph[node.inputs[0]].quantization:
            return False
        is_pooled = _fold_pool_padding(graph, node, reader) is not None
        return is_pooled or (isinstance(reader.op, ops.Conv) and reader.inputs == (node.name,))
    is_scaling = isinstance(node.op, ops.Binary) and _affine(graph, node) is not None
    return (is_scaling or _is_plain_filter(node)) and _affine(graph, reader) is not None


def _is_residual(graph: Graph, node: Node, reader: Node) -> bool:
    if not (isinstance(reader.op, ops.Binary) and reader.op.kind == "add"):
        return False
    convs = [
        graph[name]
        for name in reader.inputs
        if isinstance(graph[name].op, ops.Conv)
        and _is_plain_filter(graph[name])
        and graph.only_reader(name)
        and not implied_clip(graph[name].quantization)
    ]
    return convs[-1:] == [node] and len({graph.shapes[name] for name in reader.inputs}) == 1


def _is_activated(graph: Graph, node: Node, reader: Node) -> bool:
    can_fuse = isinstance(node.op, ops.Conv | ops.Linear | ops.Binary) and not node.op.activation
    return can_fuse and isinstance(reader.op, ops.Activate)


def _store_as_joined(graph: Graph, node: Node) -> Node:
    """A convolution that only a concatenation reads rounds once, to that tensor's steps."""
    join = graph.only_reader(node.name)
    if join is None or join.quantization is None or node.quantization is None:
        return node
    if not (isinstance(node.op, ops.Conv) and join.op == ops.Concat(0)):
        return node
    start = sum(graph.shapes[name][0] for name in join.inputs[: join.inputs.index(node.name)])
    stored = join.quantization[start : start + graph.shapes[node.name][0]]
    clip = implied_clip(node.quantization)
    if clip in (None, implied_clip(stored)):
        return replace(node, quantization=stored)
    if node.op.activation is None:
        return replace(
            node, op=msgspec.structs.replace(node.op, activation=clip), quantization=stored
        )
    return node


def _exact_probabilities(graph: Graph) -> Graph:
    """Final probabilities stay float32: in steps of 1/256, all but the best classes would tie."""
    exact = set()
    for name in graph.outputs:
        trail = [graph[name]]
        while isinstance(trail[-1].op, ops.Reshape | ops.Transpose | ops.Dropout):
            trail.append(graph[trail[-1].inputs[0]])
        last = trail[-1].op
        is_probability = isinstance(last, ops.Softmax) or getattr(last, "activation", 0) == SIGMOID
        if is_probability and all(graph.only_reader(node.name) for node in trail[1:]):
            exact |= {node.name for node in trail if node.name != name or not graph.readers[name]}
    return for_inference(
        _each(
            graph, lambda _, node: replace(node, quantization=None) if node.name in exact else node
        )
    )
