"""Shifting each channel's sums by its own amount, where a vector shifts only as a whole."""

import numpy as np

from falconet.compiler.code import I32, Value
from falconet.compiler.kernels.kernel import Kernel
from falconet.graph.graph import Array


class LaneShift:
    """A multiply brings every lane to the largest shift, which is exact unless it overflows.

    Where it could, the lanes with the largest shifts first go part of the way alone.
    """

    def __init__(self, shift: Array, start: Array, weight: Array) -> None:
        """The sums are `start` plus `weight` times unsigned bytes."""
        filters = weight.reshape(len(weight), -1)
        ends = (start + 255 * side(filters, 0).sum(axis=1) for side in (np.minimum, np.maximum))
        reach = np.maximum(*map(np.abs, ends))
        self._early: list[tuple[int, Array]] = []
        while shift.any() and (reach << (shift.max() - shift)).max() >= 2**31:
            step = int(shift.max() + 1) // 2
            moves = shift >= step
            self._early.append((step, np.where(moves, -1, 0)))
            shift, reach = shift - step * moves, np.where(moves, (reach >> step) + 1, reach)
        self._last = int(shift.max())
        self._factor = 1 << (self._last - shift)

    def apply(self, code: Kernel, sums: Value, channels: Array) -> Value:
        for step, mask in self._early:
            sums = sums ^ ((sums ^ (sums >> step)) & code.per_channel(I32, mask, channels))
        if self._factor.max() > 1:
            sums = sums * code.per_channel(I32, self._factor, channels)
        return sums >> self._last
