"""Which input positions a pool or a resize reads. The reference and kernels share these."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from falconet.graph import ops
from falconet.graph.graph import Array

T = TypeVar("T")
LOWEST = float(np.finfo(np.float32).min)
# A region's edge is held within so many cells of the map's corner, so that it fits an integer.
FARTHEST_CELL = 2.0**22
# With this in place of a half, truncating rounds every float32 as C's `round` does.
NEARLY_HALF = 0.5 - 2.0**-25


def pool_windows(
    op: ops.Pool | ops.GlobalAveragePool, shape: ops.Shape
) -> tuple[ops.Pool, Array, Array]:
    """The pool spelled out, and (start, stop, divisor) for each output row and column."""
    if isinstance(op, ops.GlobalAveragePool):
        op, counts = ops.Pool("average", (shape[1], shape[2]), (1, 1)), (1, 1)
    else:
        _, rows, columns = op.output_shape([shape], {})
        counts = (rows, columns)
    tables = []
    for axis, size in enumerate(shape[1:]):
        start = np.arange(counts[axis]) * op.stride[axis] - op.padding[axis]
        stop = np.minimum(start + op.kernel[axis], size + op.padding[axis + 2])
        first, last = np.maximum(start, 0), np.minimum(stop, size)
        tables.append(
            np.stack([first, last, stop - start if op.count_padding else last - first], axis=1)
        )
    return op, tables[0], tables[1]


def region_bins(op: ops.RoiPool, regions: Array, axis: int, size: int) -> Array:
    """(start, stop) in the map for each region and each of its bins down (axis 0) or across."""
    edges = np.fmin(np.fmax(regions[:, 1 - axis :: 2] * op.scale, -FARTHEST_CELL), FARTHEST_CELL)
    first, last = np.split(np.trunc(edges + np.copysign(NEARLY_HALF, edges)), 2, axis=1)
    step = np.fmax(last - first + 1, 1) / op.size[axis]
    cuts = np.arange(op.size[axis] + 1, dtype=np.float32) * step
    bins = np.stack([np.floor(cuts[:, :-1]) + first, np.ceil(cuts[:, 1:]) + first], axis=-1)
    return np.asarray(bins.clip(0, size), np.intp)


def resize_taps(op: ops.Resize, axis: int, size: int) -> tuple[Array, Array, Array]:
    """For each output position on an axis: the two input positions, and the second one's share."""
    # The nudge keeps a position that should be whole from falling just short of it.
    position = np.clip(
        op.origin[axis] + np.arange(op.size[axis]) * op.step[axis] + 1e-9, 0, size - 1
    )
    first = np.floor(position).astype(np.int32)
    return first, np.minimum(first + 1, size - 1), (position - first).astype(np.float32)


def root_powers(base: T, exponent: float, square_root: Callable[[T], T]) -> list[T]:
    """Factors whose product is base ** exponent, for an exponent that is a binary fraction."""
    factors = [base] * int(exponent)
    while exponent := exponent % 1 * 2:
        base = square_root(base)
        factors += [base] * int(exponent)
    return factors
