"""Operations that move values without changing them. Each works on constants too."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from falconet.formats.importing.network import Network, check_size, supported
from falconet.formats.importing.views import Operand, View
from falconet.graph import Array, ops
from falconet.graph.ops import require

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_PARTS = ops.Concat.arity.stop - 1


def cast(net: Network, x: Operand, dtype: np.dtype[Any]) -> Operand:
    """Whatever depends on the image stays float32."""
    if not isinstance(x, View):
        net.afford(x.shape, dtype.itemsize)
        return x.astype(np.float32 if dtype.kind == "f" else dtype, copy=False)
    supported(dtype.kind == "f" or x.tensor.name in net.whole_numbers, f"to {dtype}")
    return x


def progression(net: Network, *bounds: Array) -> Array:
    start, stop, step = (bound.item() for bound in bounds)
    net.afford([math.ceil((stop - start) / step)], 8)
    return np.asarray(np.arange(start, stop, step), bounds[0].dtype)


def reshape(x: Operand, shape: Sequence[int]) -> Operand:
    """One size may be -1, for whatever is left."""
    sizes = list(shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        sizes[sizes.index(-1)] = x.size // known
    require(
        math.prod(sizes) == x.size and min(sizes, default=0) >= 0,
        f"cannot reshape {x.shape} to {tuple(shape)}",
    )
    return replace(x, shape=tuple(sizes)) if isinstance(x, View) else x.reshape(sizes)


def squeeze(x: Operand, axes: Sequence[int]) -> Operand:
    """With no axes, drop all those of size 1."""
    dropped = normalize_axis_tuple(axes, x.ndim) or [i for i, n in enumerate(x.shape) if n == 1]
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Operand, axes: Sequence[int]) -> Operand:
    shape = list(x.shape)
    for axis in sorted(normalize_axis_tuple(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def with_rank(x: Operand, rank: int) -> Operand:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def transpose(net: Network, x: Operand, order: Sequence[int]) -> Operand:
    order = normalize_axis_tuple(order, x.ndim)
    require(len(order) == x.ndim, f"{order} is not an order of the axes of {x.shape}")
    return net.transposed(x, order) if isinstance(x, View) else x.transpose(order)


def move_axis(net: Network, x: Operand, source: int, destination: int) -> Operand:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return transpose(net, x, order)


def largest_view(operands: Sequence[Operand]) -> View | None:
    return max((x for x in operands if isinstance(x, View)), key=lambda x: x.size, default=None)


def concat(net: Network, parts: Sequence[Operand], axis: int) -> Operand:
    if (lead := largest_view(parts)) is None:
        net.afford([sum(part.size for part in parts)])
        return np.concatenate([np.asarray(part) for part in parts], axis)
    axis = normalize_axis_index(axis, lead.ndim)
    parts = [part for part in parts if part.size]
    if len(parts) == 1:
        return lead
    layout = lead.layout([axis])
    joined = net.emit(ops.Concat(layout.index(axis)), *(net.hold(part, layout) for part in parts))
    return View.of(joined, layout, lead.ndim)


def select(net: Network, x: Operand, axis: int, positions: range) -> Operand:
    """The evenly spaced `positions` of one axis."""
    axis = normalize_axis_index(axis, x.ndim)
    if positions == range(x.shape[axis]):
        return x
    if not positions:
        return np.zeros((*x.shape[:axis], 0, *x.shape[axis + 1 :]), getattr(x, "dtype", np.float32))
    if not isinstance(x, View):
        stop = positions.stop if positions.stop >= 0 else None
        return x[(slice(None),) * axis + (slice(positions.start, stop, positions.step),)]
    if positions.step < 0 and len(positions) > 1:
        return gather(net, x, np.array(positions), axis)
    layout = x.layout([axis])
    step = positions.step if len(positions) > 1 else 1
    op = ops.Slice(layout.index(axis), positions[0], positions[-1] + 1, step)
    return View.of(net.emit(op, net.hold(x, layout)), layout, x.ndim)


def slice_axis(net: Network, x: Operand, axis: int, part: slice) -> Operand:
    """A slice with Python's meaning of negative and outlying bounds."""
    return select(net, x, axis, range(x.shape[axis])[part])


def split(net: Network, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    require(
        sum(sizes) == x.shape[axis] and min(sizes) >= 0 and len(sizes) <= _MAX_PARTS,
        f"cannot split {x.shape[axis]} values into these {len(sizes)} parts",
    )
    stops = np.cumsum(sizes).tolist()
    return [
        select(net, x, axis, range(stop - size, stop))
        for size, stop in zip(sizes, stops, strict=True)
    ]


def _progressions(indices: list[int]) -> list[range]:
    parts: list[range] = []
    for index in indices:
        last = parts[-1] if parts else range(0)
        if last and index > last[-1] and (len(last) == 1 or index - last[-1] == last.step):
            parts[-1] = range(last.start, index + 1, index - last[-1])
        else:
            parts.append(range(index, index + 1))
            supported(len(parts) <= _MAX_PARTS, f"with over {_MAX_PARTS} scattered indices")
    return parts


def gather(net: Network, x: Operand, indices: Array, axis: int) -> Operand:
    axis = normalize_axis_index(axis, x.ndim)
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not isinstance(x, View):
        net.afford(shape)
        return np.asarray(np.take(x, indices, axis))
    supported(indices.size <= 2**20, f"with {indices.size:,} indices")
    require(-size <= indices.min() <= indices.max() < size, f"has an index outside {size} values")
    parts = _progressions((indices.ravel() % size).tolist())
    pieces = {part: select(net, x, axis, part) for part in dict.fromkeys(parts)}
    return reshape(concat(net, [pieces[part] for part in parts], axis), shape)


def gather_leading(net: Network, x: Operand, indices: Array) -> Operand:
    """Each row of `indices` picks a position on the leading axes."""
    depth = indices.shape[-1]
    net.afford(indices.shape, 8)
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), x.shape[:depth], mode="wrap")
    return gather(net, reshape(x, (-1, *x.shape[depth:])), np.asarray(flat), 0)


def tile(net: Network, x: Operand, repeats: Sequence[int]) -> Operand:
    require(len(repeats) == x.ndim, f"cannot tile {x.shape} by {tuple(repeats)}")
    if not isinstance(x, View):
        net.afford([x.size, *repeats])
        return np.tile(x, repeats)
    for axis, count in enumerate(repeats):
        supported(0 < count <= _MAX_PARTS, f"with {count} repeats")
        x = concat(net, [x] * count, axis)
    return x


def expand(net: Network, x: Operand, shape: Sequence[int]) -> Operand:
    shape = np.broadcast_shapes(x.shape, tuple(shape))
    if not isinstance(x, View):
        return np.broadcast_to(x, shape)
    check_size(shape)
    x = with_rank(x, len(shape))
    assert isinstance(x, View)
    if x.shape == shape:
        return x
    grown = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
    layout = x.layout(grown)
    ones = [size if axis in grown else 1 for axis, size in enumerate(shape)]
    factor = net.hold(np.broadcast_to(np.float32(1), ones), layout)
    return View.of(net.emit(ops.Binary("multiply"), net.hold(x, layout), factor), layout, x.ndim)


def pad(
    net: Network,
    x: Operand,
    before: Sequence[int],
    after: Sequence[int],
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant",
    value: float = 0.0,
) -> Operand:
    """A negative amount crops."""
    require(len(before) == len(after) == x.ndim, f"its padding does not fit {x.shape}")
    for axis, size in enumerate(x.shape):
        x = select(net, x, axis, range(size)[max(-before[axis], 0) : size + min(after[axis], 0)])
    widths = [(max(a, 0), max(b, 0)) for a, b in zip(before, after, strict=True)]
    padded = [axis for axis, width in enumerate(widths) if any(width)]
    net.afford([size + sum(width) for size, width in zip(x.shape, widths, strict=True)])
    if mode != "constant":
        for axis in padded:
            x = gather(net, x, np.pad(np.arange(x.shape[axis]), widths[axis], mode), axis)
        return x
    if not padded:
        return x
    if not isinstance(x, View):
        return np.pad(x, widths, constant_values=value)
    layout = x.layout(padded)
    starts, ends = zip(*((0, 0) if axis is None else widths[axis] for axis in layout), strict=True)
    # Max pools are padded with minus infinity, and the graph's attributes are finite.
    op = ops.Pad(starts, ends, min(max(value, -_FLOAT32_MAX), _FLOAT32_MAX))
    return View.of(net.emit(op, net.hold(x, layout)), layout, x.ndim)


def _settled_image(net: Network, x: Operand, shape: Sequence[int]) -> View:
    tensor = net.image(reshape(x, shape))
    return View.plain(tensor, (1, *tensor.shape))


def depth_to_space(net: Network, x: Operand, block: ops.Pair, channels_outermost: bool) -> View:
    """Spread each NCHW pixel's channels over a block of pixels."""
    batch, _, height, width = x.shape
    if channels_outermost:
        x = transpose(net, reshape(x, (batch, -1, *block, height, width)), (0, 1, 4, 2, 5, 3))
    else:
        x = transpose(net, reshape(x, (batch, *block, -1, height, width)), (0, 3, 4, 1, 5, 2))
    return _settled_image(net, x, (batch, -1, height * block[0], width * block[1]))


def space_to_depth(net: Network, x: Operand, block: int, channels_outermost: bool = False) -> View:
    batch, channels, height, width = x.shape
    x = reshape(x, (batch, channels, height // block, block, width // block, block))
    x = transpose(net, x, (0, 1, 3, 5, 2, 4) if channels_outermost else (0, 3, 5, 1, 2, 4))
    return _settled_image(net, x, (batch, -1, height // block, width // block))
