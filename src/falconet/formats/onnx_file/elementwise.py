"""Rules for ONNX's arithmetic, activations and reductions."""

import math
from collections.abc import Callable

import numpy as np

from falconet.formats.importing import arithmetic, arrange
from falconet.formats.importing.arithmetic import Reduction, apply, binary
from falconet.formats.importing.network import Network
from falconet.formats.importing.program import Call, Rule, activating, combining, folding, unary
from falconet.formats.importing.views import Operand
from falconet.formats.onnx_file.shapes import listed
from falconet.graph import HARD_SWISH, RELU, SIGMOID, Activation, Array


def _clip(call: Call) -> Operand:
    low, high = (
        call.number(index) if call.has(index) else call.option(name)
        for index, name in ((1, "min"), (2, "max"))
    )
    return arithmetic.clip(call.net, call[0], low, high)


def _hard_sigmoid(call: Call) -> Operand:
    slope, offset = call.option("alpha", 0.2), call.option("beta", 0.5)
    return apply(call.net, Activation("hard_sigmoid", slope=slope, offset=offset), call[0])


def _selu(call: Call) -> Operand:
    curve = arithmetic.elu(call.net, call[0], call.option("alpha", 1.6732632))
    return binary(call.net, "multiply", curve, call.option("gamma", 1.050701))


def _swish(call: Call) -> Operand:
    scaled = binary(call.net, "multiply", call[0], call.option("alpha", 1.0))
    return binary(call.net, "multiply", call[0], apply(call.net, SIGMOID, scaled))


def _mish(net: Network, x: Operand) -> Operand:
    return binary(net, "multiply", x, apply(net, arithmetic.TANH, arithmetic.softplus(net, x)))


def _softsign(net: Network, x: Operand) -> Operand:
    return binary(net, "divide", x, binary(net, "add", arithmetic.absolute(net, x), 1.0))


def _mean(call: Call) -> Operand:
    total = arithmetic.chain(call.net, "add", *call.operands)
    return binary(call.net, "divide", total, len(call.values))


def _softmax(function: Callable[[Network, Operand, int], Operand]) -> Rule:
    def rule(call: Call) -> Operand:
        x, is_old = call[0], call.option("opset") < 13
        axis = call.option("axis", 1 if is_old else -1)
        if not is_old or math.prod(x.shape[axis:]) == x.shape[axis]:
            return function(call.net, x, axis)
        # Before opset 13, all the axes from `axis` on count as one.
        flat = arrange.reshape(x, (*x.shape[:axis], -1))
        return arrange.reshape(function(call.net, flat, -1), x.shape)

    return rule


def _reduced_axes(call: Call) -> list[int]:
    everything = [] if call.option("noop_with_empty_axes") else list(range(call[0].ndim))
    return listed(call, "axes", 1) or everything


def _keeps_axes(call: Call) -> bool:
    return bool(call.option("keepdims", 1))


def _reduce(kind: Reduction, first: Callable[[Network, Operand], Operand] = lambda _, x: x) -> Rule:
    return lambda call: arithmetic.reduce(
        call.net, kind, first(call.net, call[0]), _reduced_axes(call), _keeps_axes(call)
    )


def _arg_max(call: Call) -> Operand:
    axis, last = call.option("axis", 0), bool(call.option("select_last_index"))
    return arithmetic.arg_max(call.net, call[0], axis, _keeps_axes(call), last)


def _product(call: Call) -> Array:
    axes = tuple(_reduced_axes(call))
    return np.asarray(call.constant(0).prod(axes, keepdims=_keeps_axes(call)))


RULES: dict[str, Rule] = {
    "Abs": unary(arithmetic.absolute),
    "Add": combining("add"),
    "ArgMax": _arg_max,
    "Celu": lambda call: arithmetic.elu(call.net, call[0], *[call.option("alpha", 1.0)] * 2),
    "Clip": _clip,
    "Div": lambda call: arithmetic.divide(call.net, call[0], call[1]),
    "Elu": lambda call: arithmetic.elu(call.net, call[0], call.option("alpha", 1.0)),
    "Erf": unary(arithmetic.erf),
    "Exp": activating(arithmetic.EXP),
    "Gelu": lambda call: arithmetic.gelu(call.net, call[0], call.option("approximate") == "tanh"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": activating(HARD_SWISH),
    "LeakyRelu": lambda call: binary(call.net, "prelu", call[0], call.option("alpha", 0.01)),
    "Log": activating(arithmetic.LOG),
    "LogSoftmax": _softmax(arithmetic.log_softmax),
    "Max": combining("maximum"),
    "Mean": _mean,
    "Min": combining("minimum"),
    "Mish": unary(_mish),
    "Mul": combining("multiply"),
    "Neg": unary(arithmetic.negative),
    "PRelu": combining("prelu"),
    "Pow": lambda call: arithmetic.power(call.net, call[0], call[1]),
    "Reciprocal": lambda call: binary(call.net, "divide", 1.0, call[0]),
    "ReduceL1": _reduce("sum", arithmetic.absolute),
    "ReduceL2": lambda call: arithmetic.length(
        call.net, call[0], _reduced_axes(call), _keeps_axes(call)
    ),
    "ReduceMax": _reduce("max"),
    "ReduceMean": _reduce("mean"),
    "ReduceMin": _reduce("min"),
    "ReduceSum": _reduce("sum"),
    "ReduceSumSquare": _reduce("sum", arithmetic.square),
    "Relu": activating(RELU),
    "Selu": _selu,
    "Sigmoid": activating(SIGMOID),
    "Softmax": _softmax(arithmetic.softmax),
    "Softplus": unary(arithmetic.softplus),
    "Softsign": unary(_softsign),
    "Sqrt": activating(arithmetic.SQRT),
    "Sub": combining("subtract"),
    "Sum": combining("add"),
    "Swish": _swish,
    "Tanh": activating(arithmetic.TANH),
}
FOLDS: dict[str, Rule] = {
    "And": folding(np.logical_and),
    "Ceil": folding(np.ceil),
    "Cos": folding(np.cos),
    "Equal": folding(np.equal),
    "Floor": folding(np.floor),
    "Greater": folding(np.greater),
    "GreaterOrEqual": folding(np.greater_equal),
    "Less": folding(np.less),
    "LessOrEqual": folding(np.less_equal),
    "Mod": lambda call: folding(np.fmod if call.option("fmod") else np.mod)(call),
    "Not": folding(np.logical_not),
    "Or": folding(np.logical_or),
    "ReduceProd": _product,
    "Round": folding(np.rint),
    "Sign": folding(np.sign),
    "Sin": folding(np.sin),
    "Where": folding(np.where),
    "Xor": folding(np.logical_xor),
}
