"""Back-propagation in NumPy, to learn how far an error in each place moves the outputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from falconet.graph import Activation, Array, Graph, Node, ops, reference
from falconet.graph.activations import NUMPY, activate, combine
from falconet.graph.passes import decoding
from falconet.graph.sampling import pool_windows, region_bins
from falconet.quantization.layout import is_filter


@dataclass(frozen=True)
class Trace:
    """One input's float32 tensors, and the slope of each activation at them."""

    values: dict[str, Array]
    slopes: dict[str, Array]


def forward(graph: Graph, batch: Array) -> Trace:
    """Run a float32 graph on a batch of one."""
    trace = Trace({}, {})
    for node in graph.nodes:
        inputs = [trace.values[name] for name in node.inputs] or [batch]
        activation = getattr(node.op, "activation", None)
        if activation is None:
            trace.values[node.name] = reference.evaluate(graph, node, inputs)
            continue
        before = inputs[0]
        if not isinstance(node.op, ops.Activate):
            plain = replace(node, op=msgspec.structs.replace(node.op, activation=None))
            before = reference.evaluate(graph, plain, inputs)
        after = trace.values[node.name] = activate(NUMPY, activation, before)
        trace.slopes[node.name] = _activation_slope(activation, before, after)
    return trace


def backward(
    graph: Graph, trace: Trace, seeds: Mapping[str, Array]
) -> Iterator[tuple[Node, Array, Array]]:
    """Each node that `seeds` depend on, with the gradients after and before its activation."""
    pending = dict(seeds)
    for node in reversed(graph.nodes):
        if (after := pending.pop(node.name, None)) is None:
            continue
        before = after * trace.slopes[node.name] if node.name in trace.slopes else after
        yield node, after, before
        inputs = [trace.values[name] for name in node.inputs]
        parts = _input_gradients(graph, node, inputs, trace.values[node.name], before)
        # A RoiPool's regions get no gradient.
        for name, part in zip(node.inputs, parts, strict=False):
            pending[name] = pending[name] + part if name in pending else part


def weight_gradient(node: Node, x: Array, gradient: Array) -> Array:
    """For a Conv that read `x`, given the gradient of its sums."""
    assert isinstance(node.op, ops.Conv)
    outputs, depth, *kernel = node.weights["weight"].shape
    groups, padded = node.op.groups, _padded(x[0], node.op.padding)
    sums = gradient.reshape(groups, outputs // groups, -1)
    taps = [
        sums @ padded[window].reshape(groups, depth, -1).transpose(0, 2, 1)
        for window in _windows(kernel, node.op.stride, node.op.dilation, gradient.shape[2:])
    ]
    return np.stack(taps, axis=-1).reshape(outputs, depth, *kernel)


def _slope(function: Callable[[Array], Array], x: Array, y: Array) -> Array:
    """The slope of an elementwise function that gives `y` at `x`."""
    nudge = np.abs(x) * np.float32(1e-3) + np.float32(1e-3)
    slope: Array = (function(x + nudge) - y) / nudge
    return slope


def _activation_slope(activation: Activation, before: Array, after: Array) -> Array:
    if activation.kind == "clip":
        return np.asarray(before == after)
    return _slope(lambda x: activate(NUMPY, activation, x), before, after)


def _input_gradients(
    graph: Graph, node: Node, inputs: Sequence[Array], output: Array, gradient: Array
) -> list[Array]:
    if not inputs:
        return []
    x = inputs[0]
    if is_filter(node):
        return [_filter_gradient(node, x.shape, gradient), gradient][: len(inputs)]
    match op := node.op:
        case ops.Activate():
            return [gradient]
        case ops.Binary():
            return _binary_gradients(op, x, inputs[1], gradient)
        case ops.GlobalAveragePool():
            return [np.broadcast_to(gradient / math.prod(x.shape[2:]), x.shape)]
        case ops.Pool():
            return [_pool_gradient(op, x, output, gradient)]
        case ops.BatchNorm():
            return [
                gradient * reference.batch_norm_affine(node)[0].reshape(-1, *[1] * (x.ndim - 2))
            ]
        case ops.RoiPool():
            return [_region_gradient(op, x, inputs[1], output, gradient)]
        case ops.Softmax() if node.name in decoding(graph):
            return [output * (gradient - (gradient * output).sum(op.axis + 1, keepdims=True))]
        # These two leave out what a value does to its neighbours, which will do for ranking.
        case ops.Softmax():
            return [gradient * output * (1 - output)]
        case ops.LocalResponseNorm():
            return [gradient * np.divide(output, x, out=np.ones_like(x), where=x != 0)]
        case ops.Resize():
            node = replace(node, op=msgspec.structs.replace(op, mode="nearest"))
        case ops.Pad():
            node = replace(node, op=msgspec.structs.replace(op, value=0))
    return _move_gradients(graph, node, inputs, gradient)


def _padded(image: Array, padding: ops.Padding, value: float = 0) -> Array:
    top, left, bottom, right = padding
    if not any(padding):
        return image
    return np.pad(image, [(0, 0), (top, bottom), (left, right)], constant_values=value)


def _unpadded(image: Array, padding: ops.Padding, shape: ops.Shape) -> Array:
    return image[None, :, padding[0] : padding[0] + shape[2], padding[1] : padding[1] + shape[3]]


def _windows(
    kernel: Sequence[int], stride: ops.Pair, dilation: ops.Pair, size: Sequence[int]
) -> Iterator[tuple[slice, ...]]:
    """For each tap of a kernel, the part of a padded image that it reads."""
    for tap in np.ndindex(*kernel):
        yield (
            slice(None),
            *(
                slice(at * spread, at * spread + (count - 1) * step + 1, step)
                for at, spread, count, step in zip(tap, dilation, size, stride, strict=True)
            ),
        )


def _filter_gradient(node: Node, shape: ops.Shape, gradient: Array) -> Array:
    weight, op = node.weights["weight"], node.op
    if not isinstance(op, ops.Conv):
        return np.asarray(gradient @ weight)
    outputs, depth, *kernel = weight.shape
    result = _padded(np.zeros(shape[1:], np.float32), op.padding)
    sums = gradient.reshape(op.groups, outputs // op.groups, -1)
    taps = weight.reshape(op.groups, outputs // op.groups, depth, -1).transpose(3, 0, 2, 1)
    windows = _windows(kernel, op.stride, op.dilation, gradient.shape[2:])
    for factors, window in zip(np.ascontiguousarray(taps), windows, strict=True):
        part = factors * sums if outputs == op.groups else factors @ sums
        result[window] += part.reshape(-1, *gradient.shape[2:])
    return _unpadded(result, op.padding, shape)


def _binary_gradients(op: ops.Binary, a: Array, b: Array, gradient: Array) -> list[Array]:
    y = combine(NUMPY, op.kind, a, b)
    slopes = (
        _slope(lambda x: combine(NUMPY, op.kind, x, b), a, y),
        _slope(lambda x: combine(NUMPY, op.kind, a, x), b, y),
    )
    return [
        (gradient * slope).sum(tuple(np.flatnonzero(np.equal(x.shape, 1))), keepdims=True)
        for x, slope in zip((a, b), slopes, strict=True)
    ]


def _pool_gradient(op: ops.Pool, x: Array, output: Array, gradient: Array) -> Array:
    _, rows, columns = pool_windows(op, x.shape[1:])
    padding = (*op.padding[:2], *op.kernel)
    padded = _padded(x[0], padding, -np.inf)
    result = np.zeros_like(padded)
    left = gradient[0]
    if op.kind == "average":
        left = left / np.outer(rows[:, 2], columns[:, 2]).astype(np.float32)
    for window in _windows(op.kernel, op.stride, (1, 1), gradient.shape[2:]):
        if op.kind == "average":
            result[window] += left
        else:
            taken = left * (padded[window] == output[0])
            result[window] += taken
            left = left - taken
    return _unpadded(result, padding, x.shape)


def _region_gradient(
    op: ops.RoiPool, x: Array, regions: Array, output: Array, gradient: Array
) -> Array:
    pixels = np.ascontiguousarray(x[0].transpose(1, 2, 0))
    rows, columns = (region_bins(op, regions[0], axis, pixels.shape[axis]) for axis in range(2))
    shape = (len(rows), *op.size, -1)
    pooled, parts = (each[0, ..., 0].T.reshape(shape) for each in (output, gradient))
    result = np.zeros_like(pixels)
    for region, row, column in np.ndindex(shape[:3]):
        window = slice(*rows[region, row]), slice(*columns[region, column])
        result[window] += (pixels[window] == pooled[region, row, column]) * parts[
            region, row, column
        ]
    return result.transpose(2, 0, 1)[None]


def _move_gradients(
    graph: Graph, node: Node, inputs: Sequence[Array], gradient: Array
) -> list[Array]:
    """Move the positions' own numbers, to see where each output came from. Padding is 0."""
    ends = np.cumsum([1, *(x.size for x in inputs)])
    numbered = [
        np.arange(start, start + x.size).reshape(x.shape)
        for start, x in zip(ends, inputs, strict=False)
    ]
    origins = reference.evaluate(graph, node, numbered)
    totals = np.bincount(origins.ravel(), gradient.ravel(), ends[-1]).astype(np.float32)
    return [totals[numbers] for numbers in numbered]
