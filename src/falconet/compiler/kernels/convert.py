"""Between float32, 32-bit integers and stored bytes, as graph.reference defines it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from falconet.compiler.code import F32, I32, Operand, Value, join
from falconet.compiler.kernels.kernel import Kernel
from falconet.compiler.targets import Target
from falconet.graph.graph import Array, Quantization

T = TypeVar("T")


def stored_zero(target: Target, quantization: Quantization) -> Array:
    """The zero points as the numbers that this target's memory holds."""
    return quantization.zero_point.astype(np.int64) - target.byte_offset


def widen(target: Target, stored: Value) -> Value:
    """Stored bytes as the int32 numbers that they hold."""
    return stored.to(I32, unsigned=not target.byte_offset)


def dequantize(target: Target, stored: Value, zero: Operand, scale: Operand) -> Value:
    """`zero` comes from `stored_zero`, as float32."""
    return (widen(target, stored).to(F32) - zero) * scale


def to_steps(target: Target, floats: Value, inverse_scale: Operand, zero_point: Operand) -> Value:
    """Quantise to int32 lanes, which `to_bytes` will saturate."""
    return target.round(floats.code.minimum(floats * inverse_scale + zero_point, 255.0))


def channel_steps(code: Kernel, floats: Value, stored: Quantization, channels: Array) -> Value:
    """`to_steps` for lanes that hold these channels."""
    inverse = code.per_channel(F32, 1 / stored.scale, channels, "steps")
    return to_steps(
        code.target, floats, inverse, code.per_channel(F32, stored.zero_point, channels, "zero")
    )


def in_pairs(narrow: Callable[[T, T], T], vectors: Sequence[T]) -> list[T]:
    """Narrow the vectors two at a time. One left over is paired with itself."""
    last = len(vectors) - 1
    return [
        narrow(vectors[index], vectors[min(index + 1, last)]) for index in range(0, last + 1, 2)
    ]


def byte_order(target: Target, labels: Sequence[Array]) -> Array:
    """Given a label for each lane of some int32 vectors, the labels after narrowing to bytes."""
    return np.concatenate(in_pairs(target.narrowed_order, in_pairs(target.narrowed_order, labels)))


def packing_order(target: Target) -> Array:
    """For each lane of four int32 vectors, the byte that narrowing them puts it in."""
    lanes = np.arange(target.vector_bytes).reshape(4, -1)
    return np.argsort(byte_order(target, list(lanes))).reshape(4, -1)


def positions(labels: Array, wanted: Array) -> list[int]:
    """The first lane that has each wanted label."""
    lanes: list[int] = (labels == wanted[:, None]).argmax(axis=1).tolist()
    return lanes


def halves_to_bytes(target: Target, halves: Sequence[Value]) -> Value:
    """Saturate int16 vectors to stored bytes."""
    packed = join(in_pairs(target.narrow, halves))
    return packed ^ -128 if target.byte_offset else packed


def to_bytes(target: Target, steps: Sequence[Value]) -> Value:
    """Saturate int32 vectors to stored bytes, with their lanes in order."""
    labels = np.arange(len(steps) * target.lanes)
    packed = halves_to_bytes(target, in_pairs(target.narrow, steps))
    return packed.pick(positions(byte_order(target, np.split(labels, len(steps))), labels))
