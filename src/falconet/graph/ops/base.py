"""What all operations share."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec

from falconet.errors import GraphError

Shape = tuple[int, ...]
Pair = tuple[int, int]
WeightShapes = Mapping[str, Shape]


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)


def as_image(shape: Shape) -> tuple[int, int, int]:
    require(len(shape) == 3, f"needs an input of (channels, height, width), not {shape}")
    return shape[0], shape[1], shape[2]


def checked_axis(axis: int, shape: Shape) -> int:
    require(0 <= axis < len(shape), f"axis {axis} is outside the shape {shape}")
    return axis


class Op(
    msgspec.Struct,
    frozen=True,
    tag_field="op",
    tag=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
):
    """By default an operation has one input, no weights, and keeps the shape."""

    arity: ClassVar[range] = range(1, 2)
    has_weights: ClassVar[bool] = False

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        return inputs[0]
