"""The operations that only move values."""

import math
from collections.abc import Sequence

from falconet.graph.ops.base import Op, Shape, WeightShapes, as_image, checked_axis, require


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Concat(Op, frozen=True):
    axis: int = 0
    arity = range(1, 1025)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        others = {_with_size(shape, checked_axis(self.axis, shape), 0) for shape in inputs}
        require(len(others) == 1, f"cannot join the shapes {list(inputs)} on axis {self.axis}")
        return _with_size(inputs[0], self.axis, sum(shape[self.axis] for shape in inputs))


class Slice(Op, frozen=True):
    axis: int
    start: int
    stop: int
    step: int = 1

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        size = inputs[0][checked_axis(self.axis, inputs[0])]
        require(
            0 <= self.start < self.stop <= size and 0 < self.step <= size,
            f"{self.start}:{self.stop}:{self.step} is not a slice of {size} values",
        )
        return _with_size(inputs[0], self.axis, len(range(self.start, self.stop, self.step)))


class Reshape(Op, frozen=True):
    shape: Shape

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            math.prod(self.shape) == math.prod(inputs[0]),
            f"cannot reshape {inputs[0]} to {self.shape}",
        )
        return self.shape


class Transpose(Op, frozen=True):
    order: tuple[int, ...]

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            sorted(self.order) == list(range(len(inputs[0]))),
            f"{self.order} is not an order of the axes of {inputs[0]}",
        )
        return tuple(inputs[0][axis] for axis in self.order)


class ChannelShuffle(Op, frozen=True):
    """Deals the channels of `groups` groups out in turn, as in ShuffleNet."""

    groups: int

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        channels = as_image(inputs[0])[0]
        require(
            self.groups > 0 and channels % self.groups == 0,
            f"{channels} channels do not divide into {self.groups} groups",
        )
        return inputs[0]


class Pad(Op, frozen=True):
    """Adds `before` and `after` positions of `value` on each axis."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0.0

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            len(self.before) == len(self.after) == len(inputs[0])
            and min(self.before + self.after) >= 0,
            f"{self.before} and {self.after} are not a padding of {inputs[0]}",
        )
        return tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True)))


class Rows(Op, frozen=True):
    """A detector's maps as one table: pixel by pixel, each one's channels in rows of `width`."""

    width: int
    arity = range(1, 65)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            self.width > 0 and all(as_image(shape)[0] % self.width == 0 for shape in inputs),
            f"the channels of {list(inputs)} do not divide into rows of {self.width}",
        )
        return (sum(map(math.prod, inputs)) // self.width, self.width)
