"""A graph as a float32 TFLite file, channels last and with activations fused as LiteRT likes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray

from falconet.graph import RELU, RELU6, Activation, Array, Graph, Node, ops

CHANNELS_LAST = (1, 2, 0)
FUSED: dict[Activation | None, int] = {
    None: schema.ActivationFunctionType.NONE,
    RELU: schema.ActivationFunctionType.RELU,
    RELU6: schema.ActivationFunctionType.RELU6,
}
BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
UNARY = {"hard_swish": "HARD_SWISH", "sigmoid": "LOGISTIC", "exp": "EXP"}


@dataclass(frozen=True)
class _Tensor:
    """`shape` is the graph's, and the file stores those axes in `order`, after the batch."""

    index: int
    shape: ops.Shape
    order: tuple[int, ...]

    def stored_axis(self, axis: int) -> int:
        return 1 + self.order.index(axis)


def tflite_bytes(graph: Graph) -> bytes:
    """`graph` has been through `for_inference`. The file's input is NHWC."""
    writer = _Writer()
    source = writer.tensor(graph.input_shape, CHANNELS_LAST)
    tensors = {graph.nodes[0].name: source}
    for node in graph.nodes[1:]:
        inputs = [tensors[name] for name in node.inputs]
        tensors[node.name] = writer.layer(node, inputs, graph.shapes[node.name])
    outputs = [writer.arrange(tensors[name]).index for name in graph.outputs]
    body = schema.SubGraphT(writer.tensors, [source.index], outputs, writer.operators)
    codes = [schema.OperatorCodeT(min(code, 127), builtinCode=code) for code in writer.codes]
    return bytes(convert_object_to_bytearray(schema.ModelT(3, codes, [body], "", writer.buffers)))


class _Writer:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[int] = []
        self.buffers = [schema.BufferT()]

    def declare(self, shape: Sequence[int], kind: int, buffer: int = 0) -> int:
        self.tensors.append(schema.TensorT(list(shape), kind, buffer, f"t{len(self.tensors)}"))
        return len(self.tensors) - 1

    def tensor(self, shape: ops.Shape, order: tuple[int, ...]) -> _Tensor:
        stored = [1, *(shape[axis] for axis in order)]
        return _Tensor(self.declare(stored, schema.TensorType.FLOAT32), shape, order)

    def constant(self, values: Any, dtype: str = "float32") -> int:
        array = np.ascontiguousarray(values, dtype)
        self.buffers.append(schema.BufferT(array.reshape(-1).view(np.uint8)))
        kind = getattr(schema.TensorType, dtype.upper())
        return self.declare(array.shape, kind, len(self.buffers) - 1)

    def add(
        self,
        kind: str,
        inputs: Sequence[_Tensor | int],
        shape: ops.Shape | None = None,
        order: tuple[int, ...] | None = None,
        options: Any = None,
    ) -> _Tensor:
        """Add an operator, whose output is by default laid out like its first input."""
        assert isinstance(inputs[0], _Tensor)
        output = self.tensor(shape or inputs[0].shape, order or inputs[0].order)
        code = getattr(schema.BuiltinOperator, kind)
        if code not in self.codes:
            self.codes.append(code)
        indices = [x.index if isinstance(x, _Tensor) else x for x in inputs]
        operator = schema.OperatorT(self.codes.index(code), indices, [output.index])
        if options is not None:
            name = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = options
        self.operators.append(operator)
        return output

    def layer(self, node: Node, inputs: list[_Tensor], shape: ops.Shape) -> _Tensor:
        activation = getattr(node.op, "activation", None)
        if isinstance(node.op, ops.Activate):
            return self.activate(inputs[0], activation)
        if activation in FUSED:
            return self.operation(node, inputs, shape, FUSED[activation])
        return self.activate(self.operation(node, inputs, shape, FUSED[None]), activation)

    def operation(self, node: Node, inputs: list[_Tensor], shape: ops.Shape, fused: int) -> _Tensor:
        plain = tuple(range(len(shape)))
        match node.op, inputs:
            case ops.Constant(), []:
                return _Tensor(self.constant(node.weights["value"][None]), shape, plain)
            case ops.Conv(), [x]:
                return self.conv(node, x, shape, fused)
            case ops.Conv(), [x, residual]:
                return self.binary("add", self.conv(node, x, shape, FUSED[None]), residual, fused)
            case ops.Linear(), [x]:
                weights = self.constant(node.weights["weight"]), self.constant(_bias(node))
                options = schema.FullyConnectedOptionsT(fused)
                return self.add("FULLY_CONNECTED", [x, *weights], shape, options=options)
            case ops.Binary(kind), [a, b]:
                return self.binary(kind, a, b, fused)
            case ops.Pool("max", kernel, stride, padding), [x]:
                x, mode = self.pad(x, kernel, stride, padding, shape)
                options = schema.Pool2DOptionsT(mode, *stride[::-1], *kernel[::-1])
                return self.add("MAX_POOL_2D", [x], shape, options=options)
            case ops.GlobalAveragePool(), [x]:
                axes = self.constant([x.stored_axis(1), x.stored_axis(2)], "int32")
                return self.add("MEAN", [x, axes], shape, options=schema.ReducerOptionsT(True))
            case ops.Concat(axis), [x, *_]:
                parts = [self.arrange(part, x.order) for part in inputs]
                options = schema.ConcatenationOptionsT(x.stored_axis(axis))
                return self.add("CONCATENATION", parts, shape, options=options)
            case ops.Softmax(axis), [x]:
                x = self.arrange(x, (*(other for other in plain if other != axis), axis))
                return self.add("SOFTMAX", [x], options=schema.SoftmaxOptionsT(1.0))
            case ops.Slice(axis, start, step=1), [x]:
                begin = [0, *(start * (stored == axis) for stored in x.order)]
                size = [1, *(shape[stored] for stored in x.order)]
                bounds = self.constant(begin, "int32"), self.constant(size, "int32")
                return self.add("SLICE", [x, *bounds], shape)
            case ops.Transpose(order), [x]:
                return _Tensor(x.index, shape, tuple(order.index(axis) for axis in x.order))
            case ops.Rows(width), _:
                maps = [self.arrange(x, CHANNELS_LAST) for x in inputs]
                sizes = [(math.prod(x.shape) // width, width) for x in maps]
                tables = [self.reshape(x, size) for x, size in zip(maps, sizes, strict=True)]
                return self.add(
                    "CONCATENATION", tables, shape, options=schema.ConcatenationOptionsT(1)
                )
            case ops.Reshape(), [x]:
                return self.reshape(x if x.shape[1:] == (1, 1) else self.arrange(x), shape)
        raise NotImplementedError(f"the benchmarks cannot write {node.op} as TFLite")

    def reshape(self, x: _Tensor, shape: ops.Shape) -> _Tensor:
        size = self.constant([1, *shape], "int32")
        return self.add("RESHAPE", [x, size], shape, tuple(range(len(shape))))

    def arrange(self, x: _Tensor, order: tuple[int, ...] | None = None) -> _Tensor:
        """`x` stored in `order`, which by default is the graph's own."""
        order = order or tuple(range(len(x.shape)))
        if x.order == order:
            return x
        permutation = self.constant([0, *map(x.stored_axis, order)], "int32")
        return self.add("TRANSPOSE", [x, permutation], order=order)

    def pad(
        self, x: _Tensor, window: ops.Pair, stride: ops.Pair, padding: ops.Padding, shape: ops.Shape
    ) -> tuple[_Tensor, int]:
        """The input and padding mode for a window. Zeros suit a max pool only after a ReLU."""
        x = self.arrange(x, CHANNELS_LAST)
        size, before = np.array(x.shape[1:]), np.array(padding[:2])
        total = np.maximum((np.array(shape[1:]) - 1) * stride + window - size, before)
        if not total.any():
            return x, schema.Padding.VALID
        if (before == total // 2).all() and (shape[1:] == -(-size // stride)).all():
            return x, schema.Padding.SAME
        # XNNPACK folds this into the convolution that follows.
        sides = self.constant([(0, 0), *zip(before, total - before, strict=True), (0, 0)], "int32")
        padded = (x.shape[0], *(size + total).tolist())
        return self.add("PAD", [x, sides], padded), schema.Padding.VALID

    def conv(self, node: Node, x: _Tensor, shape: ops.Shape, fused: int) -> _Tensor:
        op, weight = node.op, node.weights["weight"]
        assert isinstance(op, ops.Conv)
        x, mode = self.pad(x, op.extent(weight.shape[2:]), op.stride, op.padding, shape)
        stride, dilation = op.stride[::-1], op.dilation[::-1]
        if op.groups == x.shape[0] == shape[0]:
            kind, weight = "DEPTHWISE_CONV_2D", weight.transpose(1, 2, 3, 0)
            options = schema.DepthwiseConv2DOptionsT(mode, *stride, 1, fused, *dilation)
        else:
            kind, weight = "CONV_2D", weight.transpose(0, 2, 3, 1)
            options = schema.Conv2DOptionsT(mode, *stride, fused, *dilation)
        weights = self.constant(weight), self.constant(_bias(node))
        return self.add(kind, [x, *weights], shape, options=options)

    def binary(self, kind: str, a: _Tensor, b: _Tensor, fused: int = FUSED[None]) -> _Tensor:
        options = getattr(schema, f"{BINARY[kind]}OptionsT")(fused)
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.add(BINARY[kind].upper(), [a, self.arrange(b, a.order)], shape, options=options)

    def activate(self, x: _Tensor, activation: Activation | None) -> _Tensor:
        def number(value: float) -> _Tensor:
            ones = (1,) * len(x.shape)
            return _Tensor(self.constant(np.full((1, *ones), value)), ones, x.order)

        match activation:
            case Activation("clip") if activation in FUSED:
                return self.add("RELU" if activation == RELU else "RELU6", [x])
            case Activation("silu"):
                return self.binary("multiply", x, self.add("LOGISTIC", [x]))
            case Activation("hard_sigmoid", slope=slope, offset=offset):
                # TensorFlow's form, which holds for the usual slope of a sixth.
                clipped = self.binary("add", x, number(offset / slope), FUSED[RELU6])
                return self.binary("multiply", clipped, number(slope))
            case Activation(kind) if kind in UNARY:
                return self.add(UNARY[kind], [x])
        raise NotImplementedError(f"the benchmarks cannot write {activation} as TFLite")


def _bias(node: Node) -> Array:
    return node.weights.get("bias", np.zeros(len(node.weights["weight"]), np.float32))
