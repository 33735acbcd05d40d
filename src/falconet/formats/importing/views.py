"""A file's tensor, as a rearrangement of one of the graph's tensors.

Reshapes and transposes only change the view. Values move when an operation needs them in a given
layout, so NHWC networks, batch axes and pairs of transposes leave nothing behind in the graph.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from falconet.graph import Array, Tensor
from falconet.graph.ops import Shape

# For each axis of a graph tensor, the file's axis that it holds; None is an extra axis of size 1.
Layout = tuple[int | None, ...]


class Run(NamedTuple):
    """One loop of a walk over a tensor's values."""

    size: int
    stride: int


def runs_of(shape: Shape) -> list[Run]:
    return [Run(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]


def merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    """The same walk in the fewest loops."""
    result: list[Run] = []
    for run in runs:
        if result and result[-1].stride == run.size * run.stride:
            result[-1] = Run(result[-1].size * run.size, run.stride)
        elif run.size > 1:
            result.append(run)
    return tuple(result)


def shape_in(layout: Layout, shape: Shape) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in layout)


def order_of(layout: Layout, rank: int) -> list[int]:
    """The layout as an order of all the axes; those that it leaves out have size 1."""
    held = [axis for axis in layout if axis is not None]
    return [axis for axis in range(rank) if axis not in held] + held


@dataclass(frozen=True)
class View:
    """Walking `tensor` by `runs` gives, in row-major order, the file's tensor of `shape`."""

    tensor: Tensor
    shape: Shape
    runs: tuple[Run, ...]

    @staticmethod
    def plain(tensor: Tensor, shape: Shape) -> "View":
        return View(tensor, shape, merged(runs_of(tensor.shape)))

    @staticmethod
    def of(tensor: Tensor, layout: Layout, rank: int) -> "View":
        """The file's tensor of `rank` axes that `tensor` holds in `layout`."""
        held = dict(zip(layout, runs_of(tensor.shape), strict=True))
        runs = [held.get(axis, Run(1, 1)) for axis in range(rank)]
        return View(tensor, tuple(run.size for run in runs), merged(runs))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis_runs(self) -> list[list[Run]] | None:
        """The loops that make up each axis, or None if a loop straddles two axes unevenly."""
        waiting, axes = list(self.runs), []
        for size in self.shape:
            runs = []
            while size > 1:
                run = waiting.pop(0)
                if run.size > size and run.size % size == 0:
                    waiting.insert(0, Run(run.size // size, run.stride))
                    run = Run(size, run.size // size * run.stride)
                if size % run.size:
                    return None
                runs.append(run)
                size //= run.size
            axes.append(runs)
        return axes

    def transposed(self, order: Sequence[int]) -> "View | None":
        shape = tuple(self.shape[axis] for axis in order)
        moved = [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved):
            return View(self.tensor, shape, self.runs)
        if (axes := self.axis_runs()) is None:
            return None
        return View(self.tensor, shape, merged(run for axis in order for run in axes[axis]))

    def layout(self, needed: Collection[int] = ()) -> Layout:
        """A layout that has the `needed` axes, and if possible is the tensor's as it stands."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        short = sorted(set(needed) - set(long))
        axes = self.axis_runs()
        if axes is not None and (self.ndim == 4 or all(len(runs) < 2 for runs in axes)):
            long.sort(key=lambda axis: -max(run.stride for run in axes[axis]))
        held = self.tensor.shape
        same = [size for size in held if size > 1] == [self.shape[axis] for axis in long]
        if same and len(short) <= held.count(1):
            return tuple(
                long.pop(0) if size > 1 else short.pop(0) if short else None for size in held
            )
        return tuple(sorted(long + short) if short else long) or (None,)


# What an operation reads: a tensor that depends on the image, or a constant.
Operand = View | Array
