"""How an int8 layer's 32-bit sums become bytes, using only integer operations that all CPUs share.

A sum is offset, shifted and saturated to 16 bits, activated there, and scaled to a byte. NumPy and
the code generator evaluate the same formulas. Layers with a residual, a float output or another
activation scale their sums in float32 instead.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from falconet.graph.graph import Array, Node
from falconet.graph.ops import Conv, Linear

# Half the int32 range, which leaves the other half for a zero point's offset.
MAX_SUM = 2**30
_ONE = 2**15
# A 16-bit value counts sixteenths of an output step or finer, which leaves the multiplier 10 bits.
_STEP_FRACTION = 1 / 16
_LEAST_KNEE = 64
# How far from zero each curve still bends. A 16-bit value must be able to count that far.
_REACH = {"hard_swish": 6, "silu": 12}
# No SiLU layer with output scales of this or more, and above its own units, misses this route.
FINEST_SILU_STEP = 2.01 * _REACH["silu"] / _ONE
# sigmoid(-a) as a polynomial without a constant term in (1 - a / 12) ** 4, highest power first.
# It is the minimax fit, and puts SiLU within 0.0006.
_SIGMOID_SERIES = (-0.551553, 0.846827, 0.17831, 0.026387)


class Shorts(Protocol):
    """What the formulas need of 16-bit values, beyond a - and a * that cannot overflow."""

    def constant(self, values: Array | int) -> Any:
        """One value for all channels, or one for each."""

    def add(self, a: Any, b: Any) -> Any:
        """Saturating."""

    def high(self, a: Any, b: Any) -> Any:
        """(a * b + 2**14) >> 15."""

    def size(self, a: Any, limit: Any) -> Any:
        """The absolute value, or `limit` if that is less."""

    def maximum(self, a: Any, b: Any) -> Any: ...

    def minimum(self, a: Any, b: Any) -> Any: ...


@dataclass(frozen=True)
class _HardSwish:
    """`knee` stands for 3, and the gate is fully open at 2 * knee * step."""

    knee: Array
    step: Array

    def apply(self, on: Shorts, value: Any) -> Any:
        raised = on.maximum(on.add(value, on.constant(self.knee)), on.constant(0))
        gate = on.minimum(raised, on.constant(2 * self.knee)) * on.constant(self.step)
        return on.high(value, gate)


@dataclass(frozen=True)
class _Silu:
    """max(x, 0) - |x| * sigmoid(-|x|). `knee` stands for 12, and `slope` takes that to one."""

    knee: Array
    slope: Array

    def apply(self, on: Shorts, value: Any) -> Any:
        size = on.size(value, on.constant(self.knee))
        whole, fraction = map(on.constant, np.divmod(self.slope, _ONE))
        power = on.constant(_ONE - 1) - on.add(size * whole, on.high(size, fraction))
        for _ in range(2):
            power = on.high(power, power)
        first, *others = (on.constant(round(term * _ONE)) for term in _SIGMOID_SERIES)
        gate = on.high(power, first)
        for term in others:
            gate = on.high(on.add(gate, term), power)
        return on.maximum(value, on.constant(0)) - on.high(size, gate)


@dataclass(frozen=True)
class FixedPoint:
    """One value of each for every output channel.

    `offset` includes the bias, and the output's zero point too unless there is a `curve`.
    """

    offset: Array
    shift: Array
    multiplier: Array
    zero: Array
    low: Array
    high: Array
    curve: _HardSwish | _Silu | None = None

    def scale(self, on: Shorts, value: Any, always_clips: bool = False) -> Any:
        """From the shifted 16-bit sums to values that need only saturate to a byte.

        A bound that no channel needs is left out, unless it `always_clips`.
        """
        if self.curve is not None:
            value = on.high(self.curve.apply(on, value), on.constant(self.multiplier))
            return on.add(value, on.constant(self.zero))
        value = on.high(value, on.constant(self.multiplier))
        if always_clips or self.low.any():
            value = on.maximum(value, on.constant(self.low))
        if always_clips or self.high.min() < 255:
            value = on.minimum(value, on.constant(self.high))
        return value

    def apply(self, sums: Array) -> Array:
        """Bytes from int64 sums whose last axis is the channels."""
        value: Array = self.scale(
            _NumPy(), ((sums + self.offset) >> self.shift).clip(-_ONE, _ONE - 1)
        )
        return value.clip(0, 255).astype(np.uint8)


class _NumPy:
    def constant(self, values: Array | int) -> Any:
        return values

    def add(self, a: Any, b: Any) -> Any:
        return (a + b).clip(-_ONE, _ONE - 1)

    def high(self, a: Any, b: Any) -> Any:
        return (a * b + _ONE // 2) >> 15

    def size(self, a: Any, limit: Any) -> Any:
        return np.minimum(np.abs(a), limit)

    def maximum(self, a: Any, b: Any) -> Any:
        return np.maximum(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return np.minimum(a, b)


def _whole(values: Array) -> Array:
    return values.clip(-(2.0**62), 2.0**62).round().astype(np.int64)


def integer_bias(node: Node) -> Array:
    """The bias in units of the integer sum, as whole float64 values."""
    scale = node.weights["scale"].astype(np.float64)
    rounded: Array = np.rint(node.weights.get("bias", 0.0) / scale)
    return rounded


def fixed_point(node: Node) -> FixedPoint | None:
    """The integer recipe of an int8 layer, or None where it takes the float32 route."""
    assert isinstance(node.op, Conv | Linear)
    activation, stored = node.op.activation, node.quantization
    kind = "clip" if activation is None else activation.kind
    if stored is None or len(node.inputs) > 1 or kind not in ("clip", *_REACH):
        return None
    unit, step = node.weights["scale"].astype(np.float64), stored.scale.astype(np.float64)
    zero = stored.zero_point.astype(np.int64)
    low, high = np.zeros_like(zero), np.full_like(zero, 255)
    # frexp is exact, where a logarithm could round differently from one C library to the next.
    shift = np.maximum(np.frexp(_STEP_FRACTION * step / unit)[1] - 1, 0).astype(np.int64)
    if kind in _REACH:
        shift = np.maximum(shift, np.frexp(_REACH[kind] / unit / (_ONE - 2))[1])
    grain = np.ldexp(unit, shift)
    offset, multiplier = integer_bias(node), grain / step
    curve: _HardSwish | _Silu | None = None
    if kind == "hard_swish":
        knee = np.maximum(_whole(3 / grain), 1)
        curve = _HardSwish(knee, (_ONE - 1) // (2 * knee))
        multiplier = multiplier * _ONE / (2 * knee * curve.step)
    elif kind == "silu":
        knee = _whole(np.floor(_REACH[kind] / grain * (1 - 2 / _ONE)))
        curve = _Silu(knee, _whole(grain / _REACH[kind] * _ONE**2))
    else:
        offset = offset + zero * step / unit
        if activation is not None and activation.low is not None:
            low = np.clip(_whole(activation.low / step) + zero, 0, 255)
        if activation is not None and activation.high is not None:
            high = np.clip(_whole(activation.high / step) + zero, 0, 255)
    # Half of what the shift drops makes it round, not truncate.
    offset = offset + np.floor(np.ldexp(0.5, shift))
    multiplier = _whole(multiplier * _ONE)
    too_coarse = curve is not None and curve.knee.min() < _LEAST_KNEE
    if (
        too_coarse
        or shift.max() > 30
        or multiplier.max() >= _ONE
        or np.abs(offset).max() >= MAX_SUM
    ):
        return None
    return FixedPoint(_whole(offset), shift, multiplier, zero, low, high, curve)
