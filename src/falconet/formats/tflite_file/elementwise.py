"""Rules for TFLite's arithmetic, activations and reductions."""

import numpy as np

from falconet.formats.importing import arithmetic
from falconet.formats.importing.arithmetic import Reduction, apply, binary
from falconet.formats.importing.program import (
    Call,
    Rule,
    activating,
    combining,
    folding,
    unary,
)
from falconet.formats.importing.views import Operand
from falconet.graph import HARD_SWISH, RELU, RELU6, SIGMOID, Activation, Array

_UNIT_CLIP = Activation("clip", -1.0, 1.0)
FUSED_ACTIVATIONS = {1: RELU, 2: _UNIT_CLIP, 3: RELU6, 4: arithmetic.TANH}


def _softmax(call: Call) -> Operand:
    logits = binary(call.net, "multiply", call[0], call.option("Beta", 1.0))
    return arithmetic.softmax(call.net, logits, -1)


def _squared_difference(call: Call) -> Operand:
    return arithmetic.square(call.net, binary(call.net, "subtract", call[0], call[1]))


def _reduce(kind: Reduction) -> Rule:
    return lambda call: arithmetic.reduce(
        call.net, kind, call[0], call.integers(1), bool(call.option("KeepDims"))
    )


def _product(call: Call) -> Array:
    axes, keep = tuple(call.integers(1)), bool(call.option("KeepDims"))
    return np.asarray(call.constant(0).prod(axes, keepdims=keep))


RULES: dict[str, Rule] = {
    "ABS": unary(arithmetic.absolute),
    "ADD": combining("add"),
    "ADD_N": combining("add"),
    "ARG_MAX": lambda call: arithmetic.arg_max(call.net, call[0], call.integers(1)[0], False),
    "DIV": lambda call: arithmetic.divide(call.net, call[0], call[1]),
    "ELU": unary(arithmetic.elu),
    "EXP": activating(arithmetic.EXP),
    "GELU": lambda call: arithmetic.gelu(call.net, call[0], bool(call.option("Approximate"))),
    "HARD_SWISH": activating(HARD_SWISH),
    "L2_NORMALIZATION": lambda call: arithmetic.unit_length(call.net, call[0], -1, least=1e-6),
    "LEAKY_RELU": lambda call: binary(call.net, "prelu", call[0], call.option("Alpha", 0.0)),
    "LOG": activating(arithmetic.LOG),
    "LOGISTIC": activating(SIGMOID),
    "LOG_SOFTMAX": lambda call: arithmetic.log_softmax(call.net, call[0], -1),
    "MAXIMUM": combining("maximum"),
    "MEAN": _reduce("mean"),
    "MINIMUM": combining("minimum"),
    "MUL": combining("multiply"),
    "NEG": unary(arithmetic.negative),
    "POW": lambda call: arithmetic.power(call.net, call[0], call[1]),
    "PRELU": combining("prelu"),
    "REDUCE_MAX": _reduce("max"),
    "REDUCE_MIN": _reduce("min"),
    "RELU": activating(RELU),
    "RELU6": activating(RELU6),
    "RELU_0_TO_1": activating(Activation("clip", 0.0, 1.0)),
    "RELU_N1_TO_1": activating(_UNIT_CLIP),
    "RSQRT": lambda call: binary(
        call.net, "divide", 1.0, apply(call.net, arithmetic.SQRT, call[0])
    ),
    "SOFTMAX": _softmax,
    "SQRT": activating(arithmetic.SQRT),
    "SQUARE": unary(arithmetic.square),
    "SQUARED_DIFFERENCE": _squared_difference,
    "SUB": combining("subtract"),
    "SUM": _reduce("sum"),
    "TANH": activating(arithmetic.TANH),
}
FOLDS: dict[str, Rule] = {
    "CEIL": folding(np.ceil),
    "EQUAL": folding(np.equal),
    "FLOOR": folding(np.floor),
    "FLOOR_DIV": folding(np.floor_divide),
    "FLOOR_MOD": folding(np.mod),
    "GREATER": folding(np.greater),
    "GREATER_EQUAL": folding(np.greater_equal),
    "LESS": folding(np.less),
    "LESS_EQUAL": folding(np.less_equal),
    "NOT_EQUAL": folding(np.not_equal),
    "REDUCE_PROD": _product,
    "ROUND": folding(np.rint),
    "SELECT": folding(np.where),
    "SELECT_V2": folding(np.where),
}
