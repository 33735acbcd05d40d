"""Activation functions, as formulas that NumPy and the code generator both evaluate.

They use only IEEE basic operations, in one fixed order, so every target rounds them alike.
"""

import math
from typing import Any, Literal, Protocol

import msgspec
import numpy as np

ActivationKind = Literal[
    "clip",
    "leaky_relu",
    "hard_sigmoid",
    "hard_swish",
    "sigmoid",
    "silu",
    "tanh",
    "gelu",
    "exp",
    "log",
    "sqrt",
]


class Activation(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`low` and `high` bound a clip. `slope` is leaky ReLU's, or hard sigmoid's with `offset`."""

    kind: ActivationKind
    low: float | None = None
    high: float | None = None
    slope: float = 0.0
    offset: float = 0.0


RELU = Activation("clip", low=0.0)
RELU6 = Activation("clip", low=0.0, high=6.0)
HARD_SIGMOID = Activation("hard_sigmoid", slope=1 / 6, offset=0.5)
HARD_SWISH = Activation("hard_swish")
SIGMOID = Activation("sigmoid")
SILU = Activation("silu")


class Arithmetic(Protocol):
    """What the formulas need of float32 values, beyond + - * /."""

    def maximum(self, a: Any, b: Any) -> Any:
        """`a` where it is greater than `b`, else `b`."""

    def minimum(self, a: Any, b: Any) -> Any:
        """`a` where it is less than `b`, else `b`."""

    def power_of_two(self, exponent: Any) -> Any:
        """Two to the power of a whole number from -126 to 127."""

    def exponent(self, x: Any) -> Any:
        """The floor of a positive number's logarithm to base two."""

    def square_root(self, x: Any) -> Any: ...


class _NumPy:
    def maximum(self, a: Any, b: Any) -> Any:
        return np.fmax(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return np.fmin(a, b)

    def power_of_two(self, exponent: Any) -> Any:
        return np.ldexp(np.float32(1), exponent.astype(np.int32))

    def exponent(self, x: Any) -> Any:
        return (np.frexp(x)[1] - 1).astype(np.float32)

    def square_root(self, x: Any) -> Any:
        return np.sqrt(x)


NUMPY = _NumPy()

# Adding this pushes a float32's fraction out of its mantissa, which rounds it to a whole number.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HEAD = 355 / 512
_LN2_TAIL = math.log(2) - _LN2_HEAD
# Abramowitz and Stegun's formula 7.1.26 for erfc, highest power first.
_ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


def polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def exp(on: Arithmetic, x: Any) -> Any:
    """e to the power x, within 4e-6 relative. It stops at e^-80, well clear of slow denormals."""
    x = on.minimum(on.maximum(x, -80.0), 80.0)
    exponent = (x * math.log2(math.e) + _ROUNDER) - _ROUNDER
    rest = (x - exponent * _LN2_HEAD) - exponent * _LN2_TAIL
    series = tuple(1 / math.factorial(power) for power in range(5, -1, -1))
    return polynomial(rest, series) * on.power_of_two(exponent)


def log(on: Arithmetic, x: Any) -> Any:
    x = on.minimum(on.maximum(x, 1e-37), 1e37)
    exponent = on.exponent(x * math.sqrt(2))
    mantissa = x * on.power_of_two(exponent * -1.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = tuple(2 / power for power in (9, 7, 5, 3, 1))
    return ratio * polynomial(ratio * ratio, series) + exponent * math.log(2)


def _gelu(on: Arithmetic, x: Any) -> Any:
    size = on.maximum(x, x * -1.0)
    t = 1.0 / (size * (0.3275911 / math.sqrt(2)) + 1.0)
    tail = polynomial(t, _ERFC_SERIES) * exp(on, x * x * -0.5)
    return on.maximum(x, 0.0) - size * tail * 0.5


def activate(on: Arithmetic, activation: Activation | None, x: Any) -> Any:
    if activation is None:
        return x
    match activation.kind:
        case "clip":
            x = x if activation.low is None else on.maximum(x, activation.low)
            return x if activation.high is None else on.minimum(x, activation.high)
        case "leaky_relu":
            return combine(on, "prelu", x, activation.slope)
        case "hard_sigmoid":
            return on.minimum(on.maximum(x * activation.slope + activation.offset, 0.0), 1.0)
        case "hard_swish":
            return x * activate(on, HARD_SIGMOID, x)
        case "sigmoid":
            return 1.0 / (exp(on, x * -1.0) + 1.0)
        case "silu":
            return x / (exp(on, x * -1.0) + 1.0)
        case "tanh":
            return 1.0 - 2.0 / (exp(on, x * 2.0) + 1.0)
        case "gelu":
            return _gelu(on, x)
        case "exp":
            return exp(on, x)
        case "log":
            return log(on, x)
        case "sqrt":
            return on.square_root(on.maximum(x, 0.0))


BinaryKind = Literal["add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu"]


def combine(on: Arithmetic, kind: BinaryKind, a: Any, b: Any) -> Any:
    match kind:
        case "add":
            return a + b
        case "subtract":
            return a - b
        case "multiply":
            return a * b
        case "divide":
            return a / b
        case "maximum":
            return on.maximum(a, b)
        case "minimum":
            return on.minimum(a, b)
        case "prelu":
            return on.maximum(a, 0.0) + on.minimum(a, 0.0) * b
