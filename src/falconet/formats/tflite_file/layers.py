"""Rules for TFLite's convolutions, matrix products, pools and resizes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import tflite

from falconet.formats.importing import arithmetic, arrange, layers
from falconet.formats.importing.layers import Filter, Sampling, Window
from falconet.formats.importing.network import NCHW, supported
from falconet.formats.importing.program import Call, Operation, Rule
from falconet.formats.importing.views import Operand, View
from falconet.graph import ops

ImageRule = Callable[[Call, Operand], Operand]


def _on_image(function: ImageRule, index: int = 0) -> Rule:
    """Give `function` the NHWC input at `index` as NCHW, and turn its result back."""

    def rule(call: Call) -> Operand:
        supported(call[index].ndim == 4, f"on a tensor of {call[index].ndim} dimensions")
        result = function(call, arrange.move_axis(call.net, call[index], 3, 1))
        return arrange.move_axis(call.net, result, 1, 3)

    return rule


def _window(call: Call) -> Window:
    return Window(
        (call.option("StrideH"), call.option("StrideW")),
        (call.option("DilationHFactor", 1), call.option("DilationWFactor", 1)),
        "same" if call.option("Padding") == tflite.Padding.SAME else ops.NO_PADDING,
    )


def join_dilated_convolutions(operations: Sequence[Operation]) -> list[Operation]:
    """TensorFlow dilates a convolution by dealing its pixels into a batch, and gathering them back.

    The three operations become one, with the block, paddings and crops as inputs 4 to 6.
    """
    makers = {operation.outputs[0]: operation for operation in operations}

    def joined(last: Operation) -> Operation:
        conv = makers.get(last.inputs[0]) if last.kind == "BATCH_TO_SPACE_ND" else None
        if conv is None or conv.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            return last
        first = makers.get(conv.inputs[0])
        if first is None or first.kind != "SPACE_TO_BATCH_ND":
            return last
        weight, bias = (*conv.inputs, "")[1:3]
        inputs = first.inputs[0], weight, bias, *first.inputs[1:], last.inputs[2]
        return replace(conv, inputs=inputs, outputs=last.outputs)

    return [joined(operation) for operation in operations]


def _dilated_window(call: Call) -> Window:
    supported(_window(call) == Window(), "with a stride or padding, on a batch of pixel blocks")
    rows, columns = call.integers(3)
    top, bottom, left, right = map(operator.sub, call.integers(4), call.integers(5))
    return Window(dilation=(rows, columns), padding=(top, left, bottom, right))


def _filter(call: Call, order: tuple[int, ...], bias: int = 2) -> Filter:
    return Filter(call.constant(1).transpose(order), call.optional(bias), call.step(1, order[0]))


def _conv(order: tuple[int, ...]) -> ImageRule:
    def rule(call: Call, x: Operand) -> Operand:
        kernel = _filter(call, order)
        window = _dilated_window(call) if call.has(3) else _window(call)
        return layers.conv(call.net, x, kernel, window, x.shape[1] // kernel.weight.shape[1])

    return rule


def _transposed_conv(call: Call, x: Operand) -> Operand:
    kernel, window, size = _filter(call, (0, 3, 1, 2), bias=3), _window(call), call.integers(0)[1:3]
    crop = window.sides(size, kernel.weight.shape[2:])[:2]
    return layers.transposed_conv(call.net, x, kernel, window, 1, crop, size)


def _fully_connected(call: Call) -> Operand:
    supported(not call.option("WeightsFormat"), "with shuffled weights")
    x = call[0]
    if not call.option("KeepNumDims"):
        x = arrange.reshape(x, (-1, call[1].shape[1]))
    if isinstance(call[1], View):
        product = layers.matmul(call.net, x, layers.swap_last_axes(call.net, call[1]))
        return arithmetic.binary(call.net, "add", product, call[2] if call.has(2) else 0.0)
    return layers.dense(call.net, x, _filter(call, (0, 1)))


def _batch_matmul(call: Call) -> Operand:
    a, b = (
        layers.swap_last_axes(call.net, call[index]) if call.option(name) else call[index]
        for index, name in enumerate(("AdjX", "AdjY"))
    )
    return layers.matmul(call.net, a, b, call.step(1, -2 if call.option("AdjY") else -1))


def _pool(kind: Literal["max", "average"]) -> ImageRule:
    return lambda call, x: layers.pool(
        call.net, x, kind, (call.option("FilterHeight"), call.option("FilterWidth")), _window(call)
    )


def _resize(mode: Literal["nearest", "linear"]) -> ImageRule:
    def rule(call: Call, x: Operand) -> Operand:
        aligned, centred = call.option("AlignCorners"), call.option("HalfPixelCenters")
        axes = {}
        for axis, size in zip((2, 3), call.integers(1), strict=True):
            length = x.shape[axis]
            step = (length - 1) / (size - 1) if aligned and size > 1 else length / size
            origin = step / 2 if centred else 0.0
            if mode == "nearest":
                origin += 0.5 if aligned else 0.0
            elif centred:
                origin -= 0.5
            if size != length:
                axes[axis] = Sampling(size, origin, step)
        return layers.resize(call.net, x, mode, axes)

    return rule


def _local_response_norm(call: Call, x: Operand) -> Operand:
    size = 2 * call.option("Radius") + 1
    op = ops.LocalResponseNorm(
        size, call.option("Alpha") * size, call.option("Beta"), call.option("Bias")
    )
    return View.of(call.net.emit(op, call.net.image(x)), NCHW, 4)


def _depth_to_space(call: Call, x: Operand) -> Operand:
    block = call.option("BlockSize")
    return arrange.depth_to_space(call.net, x, (block, block), channels_outermost=False)


RULES: dict[str, Rule] = {
    "AVERAGE_POOL_2D": _on_image(_pool("average")),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _on_image(_conv((0, 3, 1, 2))),
    "DEPTHWISE_CONV_2D": _on_image(_conv((3, 0, 1, 2))),
    "DEPTH_TO_SPACE": _on_image(_depth_to_space),
    "FULLY_CONNECTED": _fully_connected,
    "LOCAL_RESPONSE_NORMALIZATION": _on_image(_local_response_norm),
    "MAX_POOL_2D": _on_image(_pool("max")),
    "RESIZE_BILINEAR": _on_image(_resize("linear")),
    "RESIZE_NEAREST_NEIGHBOR": _on_image(_resize("nearest")),
    "SPACE_TO_DEPTH": _on_image(
        lambda call, x: arrange.space_to_depth(call.net, x, call.option("BlockSize"))
    ),
    "TRANSPOSE_CONV": _on_image(_transposed_conv, index=2),
}
