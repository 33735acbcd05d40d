"""How an int8 layer's 32-bit sums become bytes, using only integer operations that all CPUs share.

With `narrow` saturating to 16 bits and `high(a, b) = (a * b + 2**14) >> 15`, a sum becomes

    v = narrow((sum + offset) >> shift)
    byte = clip(high(v, multiplier), low, high)                     no activation, or a clip
    byte = clip(high(high(v, gate), multiplier) + zero, 0, 255)     hard-swish, where
        gate = clip(narrow(v + knee), 0, 2 * knee) * gate_step

Any other layer scales its sums in float32.
"""

from dataclasses import dataclass

import numpy as np

from falconet.graph.graph import Array, Node
from falconet.graph.ops import Conv, Linear

# Half the int32 range, which leaves the other half for a zero point's offset.
MAX_SUM = 2**30
_ONE = 2**15
# `v` counts sixteenths of an output step or finer, which leaves the multiplier 10 bits or more.
_STEP_FRACTION = 1 / 16
_LEAST_KNEE = 64


def integer_bias(node: Node) -> Array:
    """The bias in units of the integer sum, as whole float64 values."""
    scale = node.weights["scale"].astype(np.float64)
    rounded: Array = np.rint(node.weights.get("bias", 0.0) / scale)
    return rounded


@dataclass(frozen=True)
class Gate:
    knee: Array
    step: Array
    zero: Array


@dataclass(frozen=True)
class FixedPoint:
    """One value of each for every output channel. `offset` includes the bias."""

    offset: Array
    shift: Array
    multiplier: Array
    low: Array
    high: Array
    gate: Gate | None = None

    def apply(self, sums: Array) -> Array:
        """Bytes from int64 sums whose last axis is the channels."""
        value = _narrow((sums + self.offset) >> self.shift)
        if self.gate is None:
            value = _multiply_high(value, self.multiplier)
        else:
            gate = np.clip(_narrow(value + self.gate.knee), 0, 2 * self.gate.knee) * self.gate.step
            value = _multiply_high(_multiply_high(value, gate), self.multiplier) + self.gate.zero
        return np.clip(value, self.low, self.high).astype(np.uint8)


def _narrow(values: Array) -> Array:
    return np.asarray(values.clip(-_ONE, _ONE - 1))


def _multiply_high(a: Array, b: Array) -> Array:
    return (a * b + _ONE // 2) >> 15


def _whole(values: Array) -> Array:
    return values.clip(-(2.0**62), 2.0**62).round().astype(np.int64)


def fixed_point(node: Node) -> FixedPoint | None:
    """The integer recipe of an int8 layer, or None where it takes the float32 route."""
    assert isinstance(node.op, Conv | Linear)
    activation, stored = node.op.activation, node.quantization
    kind = "clip" if activation is None else activation.kind
    if stored is None or len(node.inputs) > 1 or kind not in ("clip", "hard_swish"):
        return None
    unit, step = node.weights["scale"].astype(np.float64), stored.scale.astype(np.float64)
    zero = stored.zero_point.astype(np.int64)
    low, high = np.zeros_like(zero), np.full_like(zero, 255)
    # frexp is exact, where a logarithm could round differently from one C library to the next.
    shift = np.maximum(np.frexp(_STEP_FRACTION * step / unit)[1] - 1, 0).astype(np.int64)
    offset, gate = integer_bias(node), None
    if kind == "hard_swish":
        shift = np.maximum(shift, np.frexp(6 / unit / (_ONE - 2))[1])
        knee = _whole(3 / np.ldexp(unit, shift))
        if knee.min() < _LEAST_KNEE:
            return None
        gate = Gate(knee, (_ONE - 1) // (2 * knee), zero)
        multiplier = np.ldexp(unit, shift) / step * _ONE / (2 * knee * gate.step)
    else:
        multiplier = np.ldexp(unit, shift) / step
        offset = offset + zero * step / unit
        if activation is not None and activation.low is not None:
            low = np.clip(_whole(activation.low / step) + zero, 0, 255)
        if activation is not None and activation.high is not None:
            high = np.clip(_whole(activation.high / step) + zero, 0, 255)
    # Half of what the shift drops makes it round, not truncate.
    offset = offset + np.floor(np.ldexp(0.5, shift))
    multiplier = _whole(multiplier * _ONE)
    if shift.max() > 30 or multiplier.max() >= _ONE or np.abs(offset).max() >= MAX_SUM:
        return None
    return FixedPoint(_whole(offset), shift, multiplier, low, high, gate)
