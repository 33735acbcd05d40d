"""What each operation means, in NumPy. Compiled kernels are tested against this.

An operation dequantises its inputs, works in float32, and quantises its output; only int8
convolutions, and pools of bytes, sum integers. In a quantised graph the order of every float32
operation is part of the definition, so that compiled code gives these very bits on every target.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from falconet.graph import ops
from falconet.graph.activations import NUMPY, activate, combine, exp
from falconet.graph.detection import pool_regions, propose
from falconet.graph.fixed_point import fixed_point, integer_bias
from falconet.graph.graph import Array, Graph, Node, Quantization, channel_axis
from falconet.graph.sampling import pool_windows, resize_taps, root_powers


def _by_channel(values: Array, batch: Array) -> Array:
    return values.reshape(-1, *[1] * (batch.ndim - 2 - channel_axis(batch.shape[1:])))


def quantize(values: Array, stored: Quantization | None) -> Array:
    """A batch of float32 tensors, as they are stored."""
    if stored is None:
        return values
    steps = values * _by_channel(1 / stored.scale, values) + _by_channel(stored.zero_point, values)
    rounded: Array = np.rint(np.fmax(np.fmin(steps, 255), 0)).astype(np.uint8)
    return rounded


def dequantize(values: Array, stored: Quantization | None) -> Array:
    """A batch of stored tensors, as float32."""
    if stored is None:
        return values
    return _centred(values, stored, np.float32) * _by_channel(stored.scale, values)


def _centred(values: Array, stored: Quantization, dtype: type[np.floating[Any]]) -> Array:
    return values.astype(dtype) - _by_channel(stored.zero_point, values)


def run(graph: Graph, batch: Array) -> list[Array]:
    """The float32 outputs for a float32 batch of inputs."""
    outputs = {
        node.name: value for node, value in trace(graph, batch) if node.name in graph.outputs
    }
    return [dequantize(outputs[name], graph[name].quantization) for name in graph.outputs]


def trace(graph: Graph, batch: Array) -> Iterator[tuple[Node, Array]]:
    """Each node with its batch of outputs, as stored: bytes where the node is quantised."""
    live: dict[str, Array] = {}
    for node in graph.nodes:
        inputs = [live[name] for name in node.inputs] or [batch]
        live[node.name] = evaluate(graph, node, inputs)
        yield node, live[node.name]
        for name in set(node.inputs):
            if graph.readers[name][-1] is node:
                del live[name]


def evaluate(graph: Graph, node: Node, inputs: Sequence[Array]) -> Array:
    """One node's stored output from its stored inputs. A node without inputs takes the batch."""
    formats = [graph[name].quantization for name in node.inputs] or [None]
    with np.errstate(all="ignore"):
        if node.is_integer:
            return _integer_layer(node, inputs, formats)
        if isinstance(node.op, ops.Pool | ops.GlobalAveragePool):
            return quantize(_pool(node.op, inputs[0], formats[0]), node.quantization)
        floats = [dequantize(*pair) for pair in zip(inputs, formats, strict=True)]
        return quantize(_float_layer(node, floats, graph.is_quantized), node.quantization)


def _float_layer(node: Node, inputs: Sequence[Array], ordered: bool) -> Array:
    x, weights = inputs[0], node.weights
    result: Array
    match op := node.op:
        case ops.Input() | ops.Dropout():
            result = x
        case ops.Constant():
            result = np.broadcast_to(weights["value"], (len(x), *weights["value"].shape))
        case ops.Conv() | ops.Linear():
            result = _finish(
                op, _filter(op, x, weights["weight"], weights.get("bias"), ordered), inputs[1:]
            )
        case ops.BatchNorm():
            factor, shift = (
                part.reshape(-1, *[1] * (x.ndim - 2)) for part in batch_norm_affine(node)
            )
            result = x * factor + shift
        case ops.Activate():
            result = activate(NUMPY, op.activation, x)
        case ops.Binary():
            result = activate(NUMPY, op.activation, combine(NUMPY, op.kind, x, inputs[1]))
        case ops.LocalResponseNorm():
            result = _local_response_norm(op, x)
        case ops.Softmax():
            powers = exp(NUMPY, x - x.max(axis=op.axis + 1, keepdims=True))
            result = powers / np.cumsum(powers, axis=op.axis + 1).take([-1], axis=op.axis + 1)
        case ops.Resize():
            result = _resize(op, x)
        case ops.Proposals():
            result = np.stack([propose(op, *image) for image in zip(*inputs, strict=True)])
        case ops.RoiPool():
            result = np.stack([pool_regions(op, *image) for image in zip(*inputs, strict=True)])
        case _:
            result = rearrange(op, inputs)
    return result


def batch_norm_affine(node: Node) -> tuple[Array, Array]:
    """The factor and the shift that a BatchNorm comes to."""
    assert isinstance(node.op, ops.BatchNorm)
    factor = node.weights["weight"] / np.sqrt(
        node.weights["variance"].astype(np.float64) + node.op.epsilon
    )
    shift = node.weights["bias"] - node.weights["mean"] * factor
    return factor.astype(np.float32), shift.astype(np.float32)


def rearrange(op: ops.Op, inputs: Sequence[Array]) -> Array:
    x = inputs[0]
    match op:
        case ops.Concat():
            return np.concatenate(inputs, axis=op.axis + 1)
        case ops.Slice():
            return x.take(range(op.start, op.stop, op.step), axis=op.axis + 1)
        case ops.Reshape():
            return x.reshape(len(x), *op.shape)
        case ops.Transpose():
            return x.transpose(0, *(axis + 1 for axis in op.order))
        case ops.ChannelShuffle():
            return x.reshape(len(x), op.groups, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
        case ops.Rows():
            tables = [part.transpose(0, 2, 3, 1).reshape(len(x), -1, op.width) for part in inputs]
            return np.concatenate(tables, axis=1)
        case ops.Pad():
            return np.pad(
                x, [(0, 0), *zip(op.before, op.after, strict=True)], constant_values=op.value
            )
    raise AssertionError(op)


def _finish(op: ops.Conv | ops.Linear, sums: Array, residuals: Sequence[Array]) -> Array:
    result: Array = activate(NUMPY, op.activation, sum(residuals, start=sums))
    return result


def _integer_layer(
    node: Node, inputs: Sequence[Array], formats: Sequence[Quantization | None]
) -> Array:
    assert isinstance(node.op, ops.Conv | ops.Linear)
    assert formats[0] is not None
    # float64 holds these sums exactly, and has fast matrix products.
    weight = node.weights["weight"].astype(np.float64)
    sums = _filter(
        node.op, _centred(inputs[0], formats[0], np.float64), weight, None, ordered=False
    )
    if (recipe := fixed_point(node)) is not None:
        return np.moveaxis(recipe.apply(np.moveaxis(sums, 1, -1).astype(np.int64)), -1, 1)
    sums = (sums + _by_channel(integer_bias(node), sums)).astype(np.float32)
    residuals = [dequantize(*pair) for pair in zip(inputs[1:], formats[1:], strict=True)]
    return quantize(
        _finish(node.op, sums * _by_channel(node.weights["scale"], sums), residuals),
        node.quantization,
    )


def _filter(
    op: ops.Conv | ops.Linear, x: Array, weight: Array, bias: Array | None, ordered: bool
) -> Array:
    """The sums of a layer. `ordered` adds one product at a time, in the kernels' order."""
    if isinstance(op, ops.Linear):
        return _filter(ops.Conv(), x[:, :, None, None], weight[:, :, None, None], bias, ordered)[
            :, :, 0, 0
        ]
    top, left, bottom, right = op.padding
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    outputs, depth, *kernel = weight.shape
    windows = np.lib.stride_tricks.sliding_window_view(x, op.extent(kernel), axis=(2, 3))
    windows = windows[:, :, :: op.stride[0], :: op.stride[1], :: op.dilation[0], :: op.dilation[1]]
    size = windows.shape[2:4]
    sums = np.zeros((len(x), op.groups, outputs // op.groups, size[0] * size[1]), x.dtype)
    if bias is not None:
        sums += bias.reshape(op.groups, -1, 1)
    for row, column in np.ndindex(*kernel):
        pixels = windows[..., row, column].reshape(len(x), op.groups, depth, -1)
        factors = weight[..., row, column].reshape(op.groups, -1, depth)
        factors = factors if kernel == [1, 1] else np.ascontiguousarray(factors)
        if ordered or depth == 1:
            for channel in range(depth):
                sums += factors[:, :, channel, None] * pixels[:, :, channel, None]
        else:
            sums += factors @ pixels
    return sums.reshape(len(x), outputs, *size)


def _pool(op: ops.Pool | ops.GlobalAveragePool, x: Array, stored: Quantization | None) -> Array:
    op, rows, columns = pool_windows(op, x.shape[1:])
    values = x if stored is None else _centred(x, stored, np.float64)
    top, left, _, _ = op.padding
    padding = [(0, 0), (0, 0), (top, op.kernel[0]), (left, op.kernel[1])]
    values = np.pad(values, padding, constant_values=-np.inf if op.kind == "max" else 0)
    taps = (
        values[:, :, row :: op.stride[0], column :: op.stride[1]][:, :, : len(rows), : len(columns)]
        for row, column in np.ndindex(*op.kernel)
    )
    result: Array = reduce(np.fmax if op.kind == "max" else np.add, taps).astype(np.float32)
    if stored is not None:
        result = result * _by_channel(stored.scale, x)
    if op.kind == "average":
        result = result * (1 / np.outer(rows[:, 2], columns[:, 2]).astype(np.float32))
    return result


def _local_response_norm(op: ops.LocalResponseNorm, x: Array) -> Array:
    squares = np.pad(x * x, [(0, 0), ((op.size - 1) // 2, op.size // 2), (0, 0), (0, 0)])
    total = reduce(np.add, (squares[:, start : start + x.shape[1]] for start in range(op.size)))
    base = total * (op.alpha / op.size) + op.bias
    result: Array = x / reduce(np.multiply, root_powers(base, op.beta, np.sqrt))
    return result


def _resize(op: ops.Resize, x: Array) -> Array:
    for axis in (1, 0):
        first, second, blend = resize_taps(op, axis, x.shape[axis + 2])
        near, far = x.take(first, axis + 2), x.take(second, axis + 2)
        x = (
            near
            if op.mode == "nearest"
            else near + (far - near) * blend.reshape(-1, *[1] * (1 - axis))
        )
    return x
