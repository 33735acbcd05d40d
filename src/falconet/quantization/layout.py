"""Which tensors are stored as bytes, and which of them keep their inputs' scales."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from falconet.graph import Array, Graph, Node, ops, reference
from falconet.graph.graph import channel_axis
from falconet.graph.passes import decoding

_MOVES = (ops.Concat, ops.Slice, ops.Reshape, ops.Transpose, ops.ChannelShuffle)


def is_filter(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.Linear)


def channel_count(graph: Graph, name: str) -> int:
    shape = graph.shapes[name]
    return shape[channel_axis(shape)]


def positions(graph: Graph, name: str) -> int:
    """How many values each channel of a tensor has."""
    return math.prod(graph.shapes[name]) // channel_count(graph, name)


def byte_tensors(graph: Graph, float_layers: Collection[str] = ()) -> set[str]:
    """What int8 layers read, and the large tensors on the way there. The rest stay float32.

    So all that follows the last int8 layer is float32, and so is a squeeze-excite gate.
    """
    stored: set[str] = set()
    afterwards = decoding(graph)
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Constant):
            continue
        readers = [
            each
            for each in graph.readers[node.name]
            if each.name not in afterwards and node.name in value_inputs(graph, each)
        ]
        filters = [each for each in readers if is_filter(each) and each.inputs[0] == node.name]
        onward = [each for each in readers if each.name in stored]
        needed = any(each.name not in float_layers for each in filters) or any(
            kept_channels(graph, each) is not None for each in onward
        )
        exact = filters or node.name in graph.outputs or isinstance(node.op, ops.Softmax)
        if needed or (onward and not exact and positions(graph, node.name) > 1):
            stored.add(node.name)
    return stored


def value_inputs(graph: Graph, node: Node) -> tuple[str, ...]:
    """The inputs that may be bytes. Regions need all their digits, as do the lengths by which SSD
    divides its features: they span too many powers of ten."""
    divides = isinstance(node.op, ops.Binary) and node.op.kind == "divide"
    if isinstance(node.op, ops.RoiPool) or (divides and _has_rows(graph)):
        return node.inputs[:1]
    return node.inputs


def _has_rows(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Rows) for node in graph.nodes)


def kept_channels(graph: Graph, node: Node) -> Array | None:
    """For an operation that only picks or moves values: where each output channel comes from.

    Channels are numbered through all its inputs in turn. None means that the operation computes
    new values, or mixes several channels' values in one, so that it needs scales of its own.
    """
    if any(isinstance(graph[name].op, ops.Constant) for name in node.inputs):
        return None
    match op := node.op:
        case ops.Pool(kind="max") | ops.Resize(mode="nearest"):
            return np.arange(channel_count(graph, node.name))
        case ops.RoiPool():
            return np.tile(np.arange(channel_count(graph, node.inputs[0])), math.prod(op.size))
        case ops.Pad(value=0):
            axis = channel_axis(graph.shapes[node.name])
            kept = np.arange(channel_count(graph, node.inputs[0]))
            return np.pad(kept, (op.before[axis], op.after[axis]), mode="edge")
    return _moved_channels(graph, node) if isinstance(op, _MOVES) else None


def _moved_channels(graph: Graph, node: Node) -> Array | None:
    numbered, first = [], 0
    for name in node.inputs:
        shape, count = graph.shapes[name], channel_count(graph, name)
        numbers = np.arange(first, first + count, dtype=np.int32)
        numbered.append(np.broadcast_to(along_channels(numbers, shape), (1, *shape)))
        first += count
    moved = by_channel(reference.evaluate(graph, node, numbered))
    return moved[:, 0].copy() if (moved == moved[:, :1]).all() else None


def along_channels(values: Array, shape: Sequence[int]) -> Array:
    """One value a channel, shaped to broadcast against tensors of this shape."""
    return values.reshape(-1, *[1] * (len(shape) - 1 - channel_axis(tuple(shape))))


def by_channel(batch: Array) -> Array:
    """A batch of tensors as (channels, values)."""
    moved = np.moveaxis(batch, channel_axis(batch.shape[1:]) + 1, 0)
    return moved.reshape(len(moved), -1)
