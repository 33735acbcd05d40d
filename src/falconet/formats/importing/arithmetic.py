"""Elementwise arithmetic, reductions and normalisations. Each works on constants too."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce as fold
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from falconet.formats.importing import arrange
from falconet.formats.importing.network import Network, supported
from falconet.formats.importing.views import Operand, View
from falconet.graph import RELU, Activation, ops
from falconet.graph.activations import NUMPY, BinaryKind, activate, combine

Reduction = Literal["mean", "sum", "max", "min"]
EXP, TANH, SQRT, LOG = Activation("exp"), Activation("tanh"), Activation("sqrt"), Activation("log")
# A stack of this many images is reduced part by part, which keeps each in an image's layout.
_FEW_PARTS = 8
_PAIRWISE: dict[Reduction, BinaryKind] = {
    "mean": "add",
    "sum": "add",
    "max": "maximum",
    "min": "minimum",
}
# A fit of atanh(erf(x)) / x in powers of x * x, highest first, for |x| up to 4.
_ERF_SERIES = (2.1215381e-05, -0.00033030256, -0.000685071, 0.10306383, 1.128338)


def apply(net: Network, activation: Activation, x: Operand) -> Operand:
    if isinstance(x, View):
        return replace(x, tensor=net.emit(ops.Activate(activation), x.tensor))
    if activation.kind in ("exp", "sqrt", "log"):
        return np.asarray(getattr(np, activation.kind)(x))
    if activation.kind == "clip":
        low, high = activation.low, activation.high
        if x.dtype.kind != "f":
            low, high = (None if bound is None else int(bound) for bound in (low, high))
        x = x if low is None else np.maximum(x, low)
        return np.asarray(x if high is None else np.minimum(x, high))
    return np.asarray(activate(NUMPY, activation, x), x.dtype)


def clip(net: Network, x: Operand, low: float | None, high: float | None) -> Operand:
    # Exporters write a missing bound as infinity or as the largest float.
    low, high = (None if bound is None or abs(bound) > 1e38 else bound for bound in (low, high))
    return x if low is None and high is None else apply(net, Activation("clip", low, high), x)


def binary(net: Network, kind: BinaryKind, a: Operand | float, b: Operand | float) -> Operand:
    """Broadcasts as NumPy does."""
    pair = [x if isinstance(x, View | np.ndarray) else np.array(x, np.float32) for x in (a, b)]
    shape = np.broadcast_shapes(*(x.shape for x in pair))
    if not any(isinstance(x, View) for x in pair):
        net.afford(shape)
        return np.asarray(combine(NUMPY, kind, *pair))
    first, second = (arrange.with_rank(x, len(shape)) for x in pair)
    if not isinstance(first, View) and kind in ("add", "multiply", "maximum", "minimum"):
        first, second = second, first
    if isinstance(first, View) and not isinstance(second, View) and second.size == 1:
        value = float(second.item())
        if kind == "maximum":
            return clip(net, first, value, None)
        if kind == "minimum":
            return clip(net, first, None, value)
        if kind == "prelu":
            return apply(net, Activation("leaky_relu", slope=value), first)
        if value == (kind in ("multiply", "divide")):
            return first
    lead = arrange.largest_view([first, second])
    assert lead is not None
    layout = lead.layout([axis for axis, size in enumerate(shape) if size > 1])
    result = net.emit(ops.Binary(kind), net.hold(first, layout), net.hold(second, layout))
    return View.of(result, layout, len(shape))


def chain(net: Network, kind: BinaryKind, *operands: Operand | float) -> Operand:
    result = fold(lambda a, b: binary(net, kind, a, b), operands)
    assert isinstance(result, View | np.ndarray)
    return result


def divide(net: Network, a: Operand, b: Operand) -> Operand:
    """Whole constants divide towards zero."""
    result = binary(net, "divide", a, b)
    if isinstance(a, View) or isinstance(result, View) or a.dtype.kind == "f":
        return result
    return result.astype(a.dtype)


def square(net: Network, x: Operand) -> Operand:
    return binary(net, "multiply", x, x)


def negative(net: Network, x: Operand) -> Operand:
    return binary(net, "multiply", x, -1.0) if isinstance(x, View) else np.asarray(-x)


def absolute(net: Network, x: Operand) -> Operand:
    return binary(net, "maximum", x, negative(net, x))


def power(net: Network, x: Operand, exponent: Operand) -> Operand:
    if isinstance(exponent, View):
        supported(not isinstance(x, View) and x.min() > 0, "with a computed exponent")
        return apply(net, EXP, binary(net, "multiply", exponent, apply(net, LOG, x)))
    if not isinstance(x, View):
        net.afford(np.broadcast_shapes(x.shape, exponent.shape))
        return np.asarray(x.astype(np.float64) ** exponent).astype(x.dtype)
    supported(exponent.size == 1 and exponent.item(), "with a zero exponent, or several")
    size = abs(float(exponent.item()))
    if size == 0.5:
        result = apply(net, SQRT, x)
    elif size.is_integer():
        supported(size <= 16, f"with the exponent {size:g}")
        result = chain(net, "multiply", *[x] * int(size))
    else:
        result = apply(net, EXP, binary(net, "multiply", apply(net, LOG, x), size))
    return result if exponent.item() > 0 else binary(net, "divide", 1.0, result)


def erf(net: Network, x: Operand) -> Operand:
    """Within 1e-5. Nearly every erf is part of a GELU, which replaces all of this later."""
    x = clip(net, x, -4.0, 4.0)
    squared = square(net, x)
    series: Operand | float = _ERF_SERIES[0]
    for coefficient in _ERF_SERIES[1:]:
        series = binary(net, "add", binary(net, "multiply", squared, series), coefficient)
    return apply(net, TANH, binary(net, "multiply", x, series))


def gelu(net: Network, x: Operand, approximate: bool) -> Operand:
    if not approximate:
        return apply(net, Activation("gelu"), x)
    gain = math.sqrt(8 / math.pi)
    slope = binary(net, "add", chain(net, "multiply", x, x, 0.044715 * gain), gain)
    gate = apply(net, Activation("sigmoid"), binary(net, "multiply", x, slope))
    return binary(net, "multiply", x, gate)


def elu(net: Network, x: Operand, alpha: float = 1.0, width: float = 1.0) -> Operand:
    """x above zero, and alpha * (exp(x / width) - 1) below."""
    curve = apply(net, EXP, binary(net, "divide", clip(net, x, None, 0.0), width))
    below = binary(net, "multiply", binary(net, "subtract", curve, 1.0), alpha)
    return binary(net, "add", apply(net, RELU, x), below)


def softplus(net: Network, x: Operand) -> Operand:
    tail = apply(net, EXP, binary(net, "minimum", x, negative(net, x)))
    return binary(net, "add", apply(net, RELU, x), apply(net, LOG, binary(net, "add", tail, 1.0)))


def softmax(net: Network, x: Operand, axis: int) -> Operand:
    axis = normalize_axis_index(axis, x.ndim)
    is_vector = x.size == x.shape[axis] and x.ndim <= 2
    layout = (axis,) if is_vector else x.layout([axis]) if isinstance(x, View) else range(x.ndim)
    held = tuple(layout)
    return View.of(net.emit(ops.Softmax(held.index(axis)), net.hold(x, held)), held, x.ndim)


def log_softmax(net: Network, x: Operand, axis: int) -> Operand:
    x = binary(net, "subtract", x, reduce(net, "max", x, [axis]))
    total = reduce(net, "sum", apply(net, EXP, x), [axis])
    return binary(net, "subtract", x, apply(net, LOG, total))


def reduce(
    net: Network, kind: Reduction, x: Operand, axes: Sequence[int], keep_axes: bool = True
) -> Operand:
    axes = sorted(normalize_axis_tuple(axes, x.ndim, allow_duplicate=True))
    if not isinstance(x, View):
        ops.require(x.size, "its input is empty")
        return np.asarray(getattr(np, kind)(x, tuple(set(axes)), keepdims=keep_axes), x.dtype)
    long = sorted({axis for axis in axes if x.shape[axis] > 1})
    result: Operand
    if not long:
        result = x
    elif len(long) == 1 and x.shape[long[0]] <= _FEW_PARTS and len(x.layout()) > 3:
        parts = arrange.split(net, x, long[0], [1] * x.shape[long[0]])
        result = chain(net, _PAIRWISE[kind], *parts)
        result = binary(net, "divide", result, len(parts) if kind == "mean" else 1)
    elif kind == "min":
        result = negative(net, reduce(net, "max", negative(net, x), long))
    elif kind == "sum":
        count = math.prod(x.shape[axis] for axis in long)
        result = binary(net, "multiply", reduce(net, "mean", x, long), count)
    else:
        result = _pooled(net, "max" if kind == "max" else "average", x, long)
    kept = [axis for axis in range(x.ndim) if keep_axes or axis not in axes]
    return arrange.reshape(result, [result.shape[axis] for axis in kept])


def _pooled(net: Network, kind: Literal["max", "average"], x: View, axes: list[int]) -> Operand:
    """A reduction as a pool, with the axes that go arranged as an image's rows and columns."""
    layout = x.layout()
    if len(layout) == 3 and kind == "average" and axes == [layout[0]]:
        weight = np.full((1, x.shape[axes[0]], 1, 1), 1 / x.shape[axes[0]])
        mean = net.emit(ops.Conv(), net.hold(x, layout), weights={"weight": weight})
        return View.of(mean, layout, x.ndim)
    if len(layout) == 3 and layout[0] not in axes and max(x.tensor.shape[1:]) <= ops.MAX_WINDOW:
        image = net.hold(x, layout)
        rows, columns = (image.shape[i] if layout[i] in axes else 1 for i in (1, 2))
        whole = kind == "average" and (rows, columns) == image.shape[1:]
        op = ops.GlobalAveragePool() if whole else ops.Pool(kind, (rows, columns), (1, 1))
        return View.of(net.emit(op, image), layout, x.ndim)
    count = math.prod(x.shape[axis] for axis in axes)
    rows = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    image = net.arranged(net.transposed(x, kept + axes), (x.size // count, rows, count // rows))
    op = ops.Pool(kind, (rows, count // rows), (1, 1))
    pooled = net.emit(op if kind == "max" else ops.GlobalAveragePool(), image)
    return View.plain(pooled, tuple(size if i in kept else 1 for i, size in enumerate(x.shape)))


def arg_max(net: Network, x: Operand, axis: int, keep_axis: bool, last: bool = False) -> Operand:
    """The position of the largest value, as a float."""
    axis = normalize_axis_index(axis, x.ndim)
    size = x.shape[axis]
    supported(size <= 2**24, f"over {size:,} values")
    gap = binary(net, "subtract", x, reduce(net, "max", x, [axis]))
    is_largest = apply(net, Activation("hard_sigmoid", slope=1e37, offset=1.0), gap)
    ranks = np.arange(size, dtype=np.float32)[:: 1 if last else -1]
    ranked = binary(net, "multiply", is_largest, ranks.reshape(-1, *[1] * (x.ndim - axis - 1)))
    best = reduce(net, "max", ranked, [axis], keep_axis)
    position = best if last else binary(net, "subtract", size - 1, best)
    if isinstance(position, View):
        net.whole_numbers.add(position.tensor.name)
        return position
    return position.astype(np.int64)


def length(net: Network, x: Operand, axes: Sequence[int], keep_axes: bool = True) -> Operand:
    return apply(net, SQRT, reduce(net, "sum", square(net, x), axes, keep_axes))


def unit_length(net: Network, x: Operand, axis: int, least: float) -> Operand:
    return binary(net, "divide", x, clip(net, length(net, x, [axis]), least, None))


def standardize(net: Network, x: Operand, axes: Sequence[int], epsilon: float) -> Operand:
    """Zero mean and unit variance over `axes`: the core of layer, group and instance norm."""
    centred = binary(net, "subtract", x, reduce(net, "mean", x, axes))
    variance = reduce(net, "mean", square(net, centred), axes)
    return binary(net, "divide", centred, apply(net, SQRT, binary(net, "add", variance, epsilon)))
