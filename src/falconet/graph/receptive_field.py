"""How much of the image each layer's values depend on.

Every position of every tensor carries the first and last pixel that reach it, along one axis of the
image. Following positions, where the textbook formula follows one size and one stride, keeps the
answer right through resizing, slicing, reshaping, and branches that are not centred alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from falconet.graph import ops
from falconet.graph.graph import Array, Graph, Node
from falconet.graph.reference import rearrange
from falconet.graph.sampling import resize_taps


@dataclass(frozen=True)
class _Reach:
    """`ends` stacks minus the first pixel on the last, so that a union of reaches is a maximum.

    Its other axes broadcast to the tensor's shape. `step` is the pixels from one position to the
    next along `axis` of the image, for maps too small to show it.
    """

    ends: Array
    axis: int
    step: float


def receptive_fields(graph: Graph) -> dict[str, ops.Pair | None]:
    """The height and width of the largest window that one value of each layer sees.

    Padding counts as image, as in the papers, so a window may be larger than the input. Paths
    through a summary of the whole image are left out, and a layer that has no other gets None.
    """
    if len(graph.input_shape) != 3:
        return dict.fromkeys(graph.shapes)
    heights, widths = _extents(graph, 1), _extents(graph, 2)
    return {x: (heights[x], widths[x]) if x in heights else None for x in graph.shapes}


def sees_whole_image(graph: Graph) -> set[str]:
    """The layers at or after a global pool, as in squeeze-excite, a linear layer or a region."""
    found: set[str] = set()
    for node in graph.nodes:
        if summarises(graph, node) or found.intersection(node.inputs):
            found.add(node.name)
    return found


def summarises(graph: Graph, node: Node) -> bool:
    """Whether a layer turns a whole map into one position."""
    if isinstance(node.op, ops.Pool):
        # Exported files often spell a global average with the map's size.
        return node.op.kind == "average" and (node.op.kernel, (1, 1)) == (
            graph.shapes[node.inputs[0]][1:],
            graph.shapes[node.name][1:],
        )
    return isinstance(node.op, ops.GlobalAveragePool | ops.Linear | ops.Proposals | ops.RoiPool)


def _extents(graph: Graph, axis: int) -> dict[str, int]:
    pixels = _along(np.arange(graph.input_shape[axis], dtype=np.float32), axis)[0]
    reaches = {graph.nodes[0].name: _Reach(np.stack([-pixels, pixels]), axis, 1)}
    for node in graph.nodes[1:]:
        inputs = [reaches.get(name) for name in node.inputs]
        if any(inputs) and not summarises(graph, node):
            reaches[node.name] = _through(graph, node, inputs)
    sizes = {name: reach.ends.sum(axis=0).max() + 1 for name, reach in reaches.items()}
    return {name: round(max(float(size), 1)) for name, size in sizes.items()}


def _through(graph: Graph, node: Node, inputs: Sequence[_Reach | None]) -> _Reach:
    known = [reach for reach in inputs if reach]
    reach, before, after = known[0], graph.shapes[node.inputs[0]], graph.shapes[node.name]
    match op := node.op:
        case ops.Conv() if inputs[0]:
            kernel = op.extent(node.weights["weight"].shape[2:])
            reach = _across(reach, 0)
            return _union([_slide(reach, before, after, kernel, op.stride, op.padding), *known[1:]])
        case ops.Pool():
            return _slide(reach, before, after, op.kernel, op.stride, op.padding)
        case ops.Pad() if len(before) == 3:
            return _slide(_across(reach, 0), before, after, (1, 1), (1, 1), op.before[1:])
        case ops.Resize():
            return _resize(reach, op, before)
        case ops.Softmax():
            return _across(reach, op.axis)
        case ops.Concat(axis=0) | ops.Slice(axis=0) | ops.ChannelShuffle() if len(after) == 3:
            return _union([_across(each, 0) for each in known])
        case ops.Concat() | ops.Slice() | ops.Reshape() | ops.Transpose() | ops.Pad() | ops.Rows():
            shapes = [graph.shapes[name] for name in node.inputs]
            parts = [
                np.broadcast_to(each.ends if each else np.float32(-np.inf), (2, *shape))
                for each, shape in zip(inputs, shapes, strict=True)
            ]
            return replace(reach, ends=_compact(_move(op, parts)))
    return _union(known)


def _union(reaches: Sequence[_Reach]) -> _Reach:
    return replace(reaches[0], ends=reduce(np.maximum, [reach.ends for reach in reaches]))


def _across(reach: _Reach, axis: int) -> _Reach:
    return replace(reach, ends=reach.ends.max(axis=axis + 1, keepdims=True))


def _along(values: Array, axis: int) -> Array:
    """Values for the rows (axis 1) or the columns (axis 2), shaped to broadcast against ends."""
    return values.reshape(1, 1, -1, 1) if axis == 1 else values.reshape(1, 1, 1, -1)


def _slide(
    reach: _Reach,
    before: ops.Shape,
    after: ops.Shape,
    extent: ops.Pair,
    stride: ops.Pair,
    padding: Sequence[int],
) -> _Reach:
    for side, axis in enumerate((1, 2)):
        starts = np.arange(after[axis]) * stride[side] - padding[side]
        taps = [starts + offset for offset in range(extent[side])]
        reach = _sample(reach, axis, before[axis], taps, stride[side])
    return reach


def _resize(reach: _Reach, op: ops.Resize, before: ops.Shape) -> _Reach:
    for side, axis in enumerate((1, 2)):
        first, second, share = resize_taps(op, side, before[axis])
        taps = [first] if op.mode == "nearest" else [first, np.where(share > 1e-6, second, first)]
        reach = _sample(reach, axis, before[axis], taps, op.step[side])
    return reach


def _sample(reach: _Reach, axis: int, size: int, taps: Sequence[Array], stride: float) -> _Reach:
    """The union of the positions that each output reads, as if the map went on past its edges."""
    ends, step = reach.ends, reach.step
    if ends.shape[axis + 1] > 1:
        last_pixels = np.moveaxis(ends[1], axis, 0).reshape(size, -1).max(axis=1)
        if np.isfinite(last_pixels).all():
            step = float(last_pixels[-1] - last_pixels[0]) / (size - 1)
    elif size > 1 or axis != reach.axis:
        return reach
    outward = np.array([-step, step], np.float32).reshape(2, 1, 1, 1)

    def at(positions: Array) -> Array:
        inside = positions.clip(0, size - 1)
        moved: Array = ends.take(inside, axis + 1) + outward * _along(positions - inside, axis)
        return moved

    return _Reach(reduce(np.maximum, map(at, taps)), reach.axis, step * stride)


def _move(op: ops.Op, parts: Sequence[Array]) -> Array:
    if not isinstance(op, ops.Pad):
        return rearrange(op, parts)
    sides = [(0, 0), *zip(op.before, op.after, strict=True)]
    return np.pad(parts[0], sides, constant_values=-np.inf)


def _compact(ends: Array) -> Array:
    """Shrink each axis along which nothing changes to one position."""
    for axis in range(1, ends.ndim):
        first = ends.take([0], axis)
        ends = first if (ends == first).all() else ends
    return ends
