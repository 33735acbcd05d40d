"""Rules for ONNX's convolutions, matrix products, pools and normalisations."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from falconet.formats.importing import arithmetic, arrange, layers
from falconet.formats.importing.arithmetic import Reduction, binary
from falconet.formats.importing.layers import Filter, Window
from falconet.formats.importing.network import NCHW, supported
from falconet.formats.importing.program import Call, Rule, moves
from falconet.formats.importing.views import Operand, View
from falconet.formats.onnx_file.resize import resize
from falconet.graph import Array, ops


def _pair(values: Sequence[int] | None, missing: int) -> ops.Pair:
    """A signal is an image of one row, so one value is a width."""
    rows, columns = [missing, missing, *(values or ())][-2:]
    return int(rows), int(columns)


def _on_image(function: Callable[[Call, Operand], Operand]) -> Callable[[Call], Operand]:
    def rule(call: Call) -> Operand:
        if call[0].ndim == 3:
            return arrange.squeeze(function(call, arrange.unsqueeze(call[0], [2])), [2])
        supported(call[0].ndim == 4, f"on a tensor of {call[0].ndim} dimensions")
        return function(call, call[0])

    return rule


def _window(call: Call) -> Window:
    stride, dilation = _pair(call.option("strides"), 1), _pair(call.option("dilations"), 1)
    if (automatic := call.option("auto_pad")) in ("SAME_UPPER", "SAME_LOWER"):
        return Window(stride, dilation, "same" if automatic == "SAME_UPPER" else "same_lower")
    pads = () if automatic == "VALID" else call.option("pads", ())
    half = len(pads) // 2
    return Window(stride, dilation, (*_pair(pads[:half], 0), *_pair(pads[half:], 0)))


def _kernel(call: Call) -> Array:
    weight = call.constant(1)
    return weight[:, :, None] if weight.ndim == 3 else weight


def _conv(call: Call, x: Operand) -> Operand:
    kernel = Filter(_kernel(call), call.optional(2), call.step(1, axis=0))
    return layers.conv(call.net, x, kernel, _window(call), call.option("group", 1))


def _transposed_conv(call: Call, x: Operand) -> Operand:
    weight, window, groups = _kernel(call), _window(call), call.option("group", 1)
    inputs, members, *spatial = weight.shape
    weight = weight.reshape(groups, inputs // groups, members, *spatial).swapaxes(1, 2)
    step = call.step(1, axis=1)
    kernel = Filter(
        weight.reshape(groups * members, -1, *spatial),
        call.optional(2),
        None if step is None else np.tile(step, groups),
    )
    extra, extent = _pair(call.option("output_padding"), 0), window.extent(spatial)
    full = [(x.shape[2 + i] - 1) * window.stride[i] + extent[i] + extra[i] for i in (0, 1)]
    if call.option("output_shape") or isinstance(window.padding, str):
        size = [min(x.shape[2 + i] * window.stride[i], full[i]) for i in (0, 1)]
        if wanted := call.option("output_shape"):
            size = list(_pair(wanted[2 - call[0].ndim :], 1))
        crop = [max(full[i] - size[i] + (window.padding != "same"), 0) // 2 for i in (0, 1)]
    else:
        crop = list(window.padding[:2])
        size = [full[i] - crop[i] - window.padding[2 + i] for i in (0, 1)]
    return layers.transposed_conv(call.net, x, kernel, window, groups, crop, size)


def _matmul(call: Call) -> Operand:
    return layers.matmul(call.net, call[0], call[1], call.step(1, -1) if call[1].ndim > 1 else None)


def _gemm(call: Call) -> Operand:
    a, b = (
        layers.swap_last_axes(call.net, call[index]) if call.option(name) else call[index]
        for index, name in enumerate(("transA", "transB"))
    )
    product = layers.matmul(call.net, a, b, call.step(1, axis=0 if call.option("transB") else 1))
    product = binary(call.net, "multiply", product, call.option("alpha", 1.0))
    if not call.has(2):
        return product
    bias = binary(call.net, "multiply", call[2], call.option("beta", 1.0))
    return binary(call.net, "add", product, bias)


def _pool(kind: Literal["max", "average"]) -> Callable[[Call], Operand]:
    def rule(call: Call, x: Operand) -> Operand:
        kernel, window = _pair(call.option("kernel_shape"), 1), _window(call)
        ceil_mode, count_padding = call.option("ceil_mode"), call.option("count_include_pad")
        return layers.pool(call.net, x, kind, kernel, window, bool(ceil_mode), bool(count_padding))

    return _on_image(rule)


def _global_pool(kind: Reduction) -> Rule:
    return lambda call: arithmetic.reduce(call.net, kind, call[0], range(2, call[0].ndim))


def _batch_norm(call: Call) -> Operand:
    x, epsilon = call[0], call.option("epsilon", 1e-5)
    if call.option("training_mode") or len(call.operation.outputs) > 1:
        # Weight standardisation is a training-mode batch norm of the weights.
        supported(not isinstance(x, View), "in training mode: call eval() before exporting")
        axes = [0, *range(2, x.ndim)]
        return _scaled(call, arithmetic.standardize(call.net, x, axes, epsilon), x.ndim - 2)
    roles = ("weight", "bias", "mean", "variance")
    weights = {role: call.constant(index) for index, role in enumerate(roles, start=1)}
    return layers.batch_norm(call.net, x, epsilon, weights)


def _scaled(call: Call, x: Operand, trailing: int = 0) -> Operand:
    """Apply a normalisation's scale and bias, whose last axis lies `trailing` from the end."""
    x = binary(call.net, "multiply", x, arrange.reshape(call[1], call[1].shape + (1,) * trailing))
    if not call.has(2):
        return x
    return binary(call.net, "add", x, arrange.reshape(call[2], call[2].shape + (1,) * trailing))


def _standardized(call: Call, x: Operand, first_axis: int) -> Operand:
    axes = range(x.ndim)[first_axis:]
    return arithmetic.standardize(call.net, x, axes, call.option("epsilon", 1e-5))


def _group_norm(call: Call) -> Operand:
    x, groups = call[0], call.option("num_groups")
    grouped = _standardized(call, arrange.reshape(x, (x.shape[0], groups, -1)), 2)
    if call[1].size == x.shape[1]:
        return _scaled(call, arrange.reshape(grouped, x.shape), x.ndim - 2)
    return arrange.reshape(_scaled(call, grouped, 1), x.shape)


def _local_response_norm(call: Call) -> Operand:
    op = ops.LocalResponseNorm(
        call.option("size"),
        call.option("alpha", 1e-4),
        call.option("beta", 0.75),
        call.option("bias", 1.0),
    )
    return View.of(call.net.emit(op, call.net.image(call[0])), NCHW, 4)


def _lp_normalization(call: Call) -> Operand:
    supported(call.option("p", 2) == 2, "with p other than 2")
    return arithmetic.unit_length(call.net, call[0], call.option("axis", -1), least=1e-30)


RULES: dict[str, Rule] = {
    "AveragePool": _pool("average"),
    "BatchNormalization": _batch_norm,
    "Conv": _on_image(_conv),
    "ConvTranspose": _on_image(_transposed_conv),
    "Gemm": _gemm,
    "GlobalAveragePool": _global_pool("mean"),
    "GlobalMaxPool": _global_pool("max"),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda call: _scaled(
        call, _standardized(call, call[0], 2), call[0].ndim - 2
    ),
    "LRN": _local_response_norm,
    "LayerNormalization": lambda call: _scaled(
        call, _standardized(call, call[0], call.option("axis", -1))
    ),
    "LpNormalization": _lp_normalization,
    "MatMul": _matmul,
    "MaxPool": moves(_pool("max")),
    "Resize": moves(resize),
    "Upsample": resize,
}
