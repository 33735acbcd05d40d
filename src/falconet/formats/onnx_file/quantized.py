"""Rules for quantised ONNX: QuantizeLinear, DequantizeLinear and the operators that fuse them."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from falconet.formats.importing import arithmetic, arrange
from falconet.formats.importing.network import supported
from falconet.formats.importing.program import Call, Coded, Rule, Stepped, Value, along
from falconet.formats.importing.views import Operand, View
from falconet.formats.onnx_file.parsing import numpy_type
from falconet.graph import Array


def _code_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    supported("int" in dtype.name, "to a float type")
    count = 2 ** int(dtype.name.partition("int")[2])
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


def _grid(call: Call, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    scale = call.constant(1)
    return scale, call.constant(2) if call.has(2) else np.zeros(scale.shape, dtype)


def _quantize(call: Call) -> Value:
    x, axis = call[0], call.option("axis", 1)
    scale, zero_point = _grid(call, numpy_type(call.option("output_dtype") or TensorProto.UINT8))
    low, high = _code_range(zero_point.dtype)
    steps, zeros = (along(each, axis, x.shape) for each in (scale, zero_point.astype(np.int64)))
    if not isinstance(x, View):
        call.net.afford(x.shape, 8)
        return np.asarray(np.rint(x / steps) + zeros).clip(low, high).astype(zero_point.dtype)
    supported(high - low >= 255, "to fewer than 8 bits")
    real: Operand
    if high - low == 255:
        real = call.net.quantize(x, scale.ravel(), zeros.ravel() - low, axis % x.ndim)
    else:
        # Sixteen bits or more are kept as float32, but the range may stand for a ReLU.
        real = arithmetic.binary(call.net, "maximum", x, (low - zeros) * steps)
        real = arithmetic.binary(call.net, "minimum", real, (high - zeros) * steps)
    return Coded(real, scale, zero_point)


def _dequantize(call: Call) -> Value:
    x, axis = call.value(0), call.option("axis", 1)
    scale, zero_point = _grid(call, call.program.input_type)
    if isinstance(x, View):
        # The file's input is codes. Here it is the real values, as in every other model.
        supported(x.tensor == call.net.input.tensor, "of values that were never quantised")
        x = _quantize(call.with_inputs(x, scale, zero_point))
    if not isinstance(x, Coded):
        return Stepped.of(call.constant(0), scale, zero_point, axis)
    shape = x.real.shape
    factor = along(scale, axis, shape) / along(x.scale, axis, shape)
    old, new = (along(each.astype(np.float32), axis, shape) for each in (x.zero_point, zero_point))
    if (factor == 1).all() and (old == new).all():
        return x.real
    scaled = arithmetic.binary(call.net, "multiply", x.real, factor)
    return arithmetic.binary(call.net, "add", scaled, (old - new) * along(scale, axis, shape))


def _as(call: Call, *values: Value | None, **options: Any) -> Call:
    operation = replace(call.operation, options={**call.operation.options, **options})
    return replace(call, operation=operation, values=values)


def _real(call: Call, first: int, axis: int = 1) -> Value:
    """Dequantise the input at `first`, which its scale and zero point follow."""
    return _dequantize(_as(call, *call.values[first : first + 3], axis=axis))


def _through(call: Call, kind: str, inputs: list[Value], output_grid: int) -> Value:
    """A fused operator: the float one, then quantisation by the inputs from `output_grid` on."""
    result = call.program.rules[kind](call.with_inputs(*inputs))
    assert isinstance(result, View | np.ndarray)
    if not call.has(output_grid):
        return result
    return _quantize(call.with_inputs(result, *call.values[output_grid : output_grid + 2]))


def _bias(call: Call, index: int) -> list[Value]:
    return [call.constant(index) * call.constant(1) * call.constant(4)] if call.has(index) else []


def _conv(call: Call) -> Value:
    return _through(call, "Conv", [_real(call, 0), _real(call, 3, axis=0), *_bias(call, 8)], 6)


def _gemm(call: Call) -> Value:
    weight = _real(call, 3, axis=0 if call.option("transB") else 1)
    call = _as(call, *call.values, beta=call.option("alpha", 1.0))
    return _through(call, "Gemm", [_real(call, 0), weight, *_bias(call, 6)], 7)


def _fused(kind: str, arity: int) -> Rule:
    def rule(call: Call) -> Value:
        supported(not call.option("channels_last"), "with channels last")
        inputs = [_real(call, 3 * index, axis=-1) for index in range(arity)]
        return _through(call, kind, inputs, 3 * arity)

    return rule


def _concat(call: Call) -> Value:
    parts = call.with_inputs(*(_real(call, first) for first in range(2, len(call.values), 3)))
    joined = arrange.concat(call.net, parts.operands, call.option("axis"))
    return _quantize(call.with_inputs(joined, *call.values[:2]))


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
RULES: dict[str, Rule] = {
    "DequantizeLinear": _dequantize,
    "QLinearConv": _conv,
    "QLinearMatMul": _fused("MatMul", 2),
    "QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": _fused("Add", 2),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearMul": _fused("Mul", 2),
    "com.microsoft.QuantizeLinear": _quantize,
    **{f"com.microsoft.QLinear{kind}": _fused(kind, 1) for kind in _UNARY},
}
