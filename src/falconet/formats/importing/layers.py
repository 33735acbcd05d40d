"""Convolutions, matrix products, pools and resizes, on NCHW operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from falconet.formats.importing import arithmetic, arrange
from falconet.formats.importing.network import NCHW, Network, supported
from falconet.formats.importing.views import Operand, View
from falconet.graph import Array, ops
from falconet.graph.graph import in_best_order
from falconet.graph.ops import require


@dataclass(frozen=True)
class Filter:
    """Real weights, outputs first. If the file holds them as integers, `step` is each output's."""

    weight: Array
    bias: Array | None = None
    step: Array | None = None

    def weights(self) -> dict[str, Array]:
        """Quantised weights stay whole floats until it is known whether their input is bytes."""
        weights = {"weight": self.weight}
        if self.step is not None:
            each = self.step.reshape(-1, *[1] * (self.weight.ndim - 1))
            weights = {"weight": np.rint(self.weight / each), "scale": self.step}
        if self.bias is not None:
            weights["bias"] = np.broadcast_to(self.bias.ravel(), len(self.weight))
        return weights


@dataclass(frozen=True)
class Window:
    """How a kernel moves. "same" pads so that the size is divided by the stride, rounding up."""

    stride: ops.Pair = (1, 1)
    dilation: ops.Pair = (1, 1)
    padding: ops.Padding | Literal["same", "same_lower"] = ops.NO_PADDING

    def extent(self, kernel: Sequence[int]) -> ops.Pair:
        return ops.Conv(dilation=self.dilation).extent(kernel)

    def sides(self, size: Sequence[int], kernel: Sequence[int]) -> ops.Padding:
        if not isinstance(self.padding, str):
            return self.padding
        rows, columns = (
            max((-(-length // stride) - 1) * stride + extent - length, 0)
            for length, stride, extent in zip(size, self.stride, self.extent(kernel), strict=True)
        )
        extra = self.padding == "same_lower"
        top, left = (rows + extra) // 2, (columns + extra) // 2
        return top, left, rows - top, columns - left


def conv(net: Network, x: Operand, kernel: Filter, window: Window, groups: int) -> View:
    image = net.image(x)
    padding = window.sides(image.shape[1:], kernel.weight.shape[2:])
    op = ops.Conv(window.stride, padding, window.dilation, groups)
    return View.of(net.emit(op, image, weights=kernel.weights()), NCHW, 4)


def transposed_conv(
    net: Network,
    x: Operand,
    kernel: Filter,
    window: Window,
    groups: int,
    crop: Sequence[int],
    size: Sequence[int],
) -> Operand:
    """The `size` rows and columns from `crop` on, of all that the input's pixels reach.

    Each position within a stride gets its own output channels of one ordinary convolution, which
    are then spread over the pixels. No product is spent on the zeros between input pixels.
    """
    require(
        min(*window.stride, *window.dilation, *size) > 0 and min(crop) >= 0,
        "its stride, dilation, padding and output size do not fit together",
    )
    outputs, depth, *spatial = kernel.weight.shape
    (rows, columns), extent = window.stride, window.extent(spatial)
    taps = (-(-extent[0] // rows), -(-extent[1] // columns))
    net.afford(shape := (outputs, depth, taps[0] * rows, taps[1] * columns))
    weight = np.zeros(shape, np.float32)
    weight[:, :, : extent[0] : window.dilation[0], : extent[1] : window.dilation[1]] = kernel.weight
    weight = weight.reshape(outputs, depth, taps[0], rows, taps[1], columns)
    weight = weight[:, :, ::-1, :, ::-1].transpose(0, 3, 5, 1, 2, 4).reshape(-1, depth, *taps)
    bias, step = (
        None if each is None else np.repeat(each, rows * columns)
        for each in (kernel.bias, kernel.step)
    )
    skipped = [min(crop[i] // window.stride[i], taps[i] - 1) for i in (0, 1)]
    top, left = (taps[i] - 1 - skipped[i] for i in (0, 1))
    bottom, right = (
        max(-(-(crop[i] + size[i]) // window.stride[i]) - x.shape[2 + i], 0) for i in (0, 1)
    )
    x = conv(net, x, Filter(weight, bias, step), Window(padding=(top, left, bottom, right)), groups)
    x = arrange.depth_to_space(net, x, window.stride, channels_outermost=True)
    for i in (0, 1):
        start = crop[i] - skipped[i] * window.stride[i]
        x = arrange.select(net, x, 2 + i, range(start, start + size[i]))
    return x


def dense(net: Network, x: Operand, kernel: Filter) -> Operand:
    """A fully connected layer on the last axis. On many rows it is a 1x1 convolution."""
    outputs, depth = kernel.weight.shape
    shape = (*x.shape[:-1], outputs)
    require(x.shape[-1] == depth, f"a weight of {kernel.weight.shape} does not fit {x.shape}")
    if isinstance(x, View) and x.size == depth:
        # Reordering the weights once spares reordering a flattened NHWC image on every run.
        stored = sorted(range(len(x.runs)), key=lambda index: -x.runs[index].stride)
        weight = kernel.weight.reshape(outputs, *(run.size for run in x.runs))
        weight = weight.transpose(0, *(index + 1 for index in stored)).reshape(outputs, depth)
        vector = net.arranged(View.plain(x.tensor, (depth,)), (depth,))
        weights = Filter(in_best_order(weight), kernel.bias, kernel.step).weights()
        return View.plain(net.emit(ops.Linear(), vector, weights=weights), shape)
    rows = [size for size in x.shape[:-1] if size > 1] or [1]
    image = arrange.reshape(x, (1, math.prod(rows[:-1]), rows[-1], depth))
    pointwise = Filter(kernel.weight[:, :, None, None], kernel.bias, kernel.step)
    result = conv(net, arrange.move_axis(net, image, 3, 1), pointwise, Window(), 1)
    return arrange.reshape(arrange.move_axis(net, result, 1, 3), shape)


def swap_last_axes(net: Network, x: Operand) -> Operand:
    return arrange.move_axis(net, x, -1, -2)


def matmul(net: Network, a: Operand, b: Operand, step: Array | None = None) -> Operand:
    """As NumPy's. `step` belongs to the columns of a quantised, constant `b`."""
    if b.ndim == 1:
        return arrange.squeeze(matmul(net, a, arrange.unsqueeze(b, [1])), [-1])
    if a.ndim == 1:
        return arrange.squeeze(matmul(net, arrange.unsqueeze(a, [0]), b, step), [-2])
    if not isinstance(b, View) and not isinstance(a, View):
        net.afford([*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:], b.shape[-1]])
        return np.asarray(a @ b)
    if not isinstance(b, View) and math.prod(b.shape[:-2]) == 1:
        kernel = Filter(b.reshape(b.shape[-2:]).T, step=step)
        return dense(net, arrange.with_rank(a, b.ndim), kernel)
    if not isinstance(a, View) and math.prod(a.shape[:-2]) == 1:
        return swap_last_axes(net, matmul(net, swap_last_axes(net, b), swap_last_axes(net, a)))
    # The graph has no product of two computed matrices, so all the terms are formed and summed.
    require(a.shape[-1] == b.shape[-2], f"cannot multiply the matrices {a.shape} and {b.shape}")
    terms = arithmetic.binary(
        net, "multiply", arrange.unsqueeze(a, [-1]), arrange.unsqueeze(b, [-3])
    )
    return arithmetic.reduce(net, "sum", terms, [-2], keep_axes=False)


def pool(
    net: Network,
    x: Operand,
    kind: Literal["max", "average"],
    kernel: ops.Pair,
    window: Window,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Operand:
    image = net.image(x)
    padding = window.sides(image.shape[1:], kernel)
    if kernel == window.stride == (1, 1) and not any(padding):
        return x
    op = ops.Pool(kind, kernel, window.stride, padding, ceil_mode, count_padding and any(padding))
    spans = all(kernel[i] == padding[i] + image.shape[1 + i] + padding[2 + i] for i in (0, 1))
    whole = spans and kind == "average" and not op.count_padding
    return View.of(net.emit(ops.GlobalAveragePool() if whole else op, image), NCHW, 4)


@dataclass(frozen=True)
class Sampling:
    """Along one axis, `size` outputs that sample the input at `origin + i * step`."""

    size: int
    origin: float
    step: float


def resize(
    net: Network, x: Operand, mode: Literal["nearest", "linear"], axes: dict[int, Sampling]
) -> Operand:
    """Resize up to two axes. "nearest" takes the pixel at the floor of each position."""
    if not axes:
        return x
    rest = [axis for axis in range(1, x.ndim) if axis not in axes]
    layout = x.layout(axes) if isinstance(x, View) else ()
    if len(layout) != 3 or layout[0] in axes:
        supported(x.ndim in (3, 4) and rest and 0 not in axes, "on other axes than an image's")
        layout = (*rest, *axes, None)[:3]
    image = net.hold(x, layout)
    rows, columns = (
        next((each for axis, each in axes.items() if axis == layout[i]), None)
        or Sampling(image.shape[i], 0.0, 1.0)
        for i in (1, 2)
    )
    op = ops.Resize(
        (rows.size, columns.size), mode, (rows.origin, columns.origin), (rows.step, columns.step)
    )
    return View.of(net.emit(op, image), layout, x.ndim)


def batch_norm(net: Network, x: Operand, epsilon: float, weights: dict[str, Array]) -> View:
    """Normalises axis 1."""
    layout = tuple(range(1, x.ndim))
    return View.of(
        net.emit(ops.BatchNorm(epsilon), net.hold(x, layout), weights=weights), layout, x.ndim
    )
