"""The ONNX files that the peers read."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from falconet.graph import RELU, Activation, Array, Graph, Node, ops

OPSET = 17


def write_modern(source: Path, path: Path) -> None:
    """Update an old file, which peers could otherwise neither fold nor quantise by channel."""
    model = onnx.load(source)
    if max(imported.version for imported in model.opset_import) < OPSET:
        weights = {weight.name for weight in model.graph.initializer}
        for value in list(model.graph.input):
            if value.name in weights:
                model.graph.input.remove(value)
        model = version_converter.convert_version(model, OPSET)
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    onnx.save(model, path)


def write_onnx(graph: Graph, path: Path) -> None:
    """A zoo classifier after `for_inference`, in the operations that PyTorch would export."""
    writer = _Writer()
    tensors = {graph.nodes[0].name: "input"}
    for node in graph.nodes[1:]:
        x = writer.layer(node, [tensors[name] for name in node.inputs])
        tensors[node.name] = writer.activate(x, getattr(node.op, "activation", None))

    def declare(name: str) -> onnx.ValueInfoProto:
        shape = (1, *graph.shapes[name])
        return helper.make_tensor_value_info(tensors[name], onnx.TensorProto.FLOAT, shape)

    inputs, outputs = [declare(graph.nodes[0].name)], [declare(name) for name in graph.outputs]
    body = helper.make_graph(writer.nodes, "network", inputs, outputs, writer.weights)
    onnx.save(
        helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", OPSET)]), path
    )


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, value: Array) -> str:
        self.weights.append(numpy_helper.from_array(value, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def layer(self, node: Node, inputs: list[str]) -> str:
        x = inputs[0]
        weights = [
            self.constant(node.weights[role]) for role in ("weight", "bias") if role in node.weights
        ]
        match op := node.op:
            case ops.Conv():
                x = self.add(
                    "Conv",
                    x,
                    *weights,
                    kernel_shape=node.weights["weight"].shape[2:],
                    strides=op.stride,
                    pads=op.padding,
                    dilations=op.dilation,
                    group=op.groups,
                )
                return self.add("Add", x, inputs[1]) if inputs[1:] else x
            case ops.Linear():
                return self.add("Gemm", x, *weights, transB=1)
            case ops.Activate():
                return x
            case ops.Binary(kind="add"):
                return self.add("Add", *inputs)
            case ops.Binary(kind="multiply"):
                return self.add("Mul", *inputs)
            case ops.Pool(kind="max"):
                return self.add(
                    "MaxPool",
                    x,
                    kernel_shape=op.kernel,
                    strides=op.stride,
                    pads=op.padding,
                    ceil_mode=op.ceil_mode,
                )
            case ops.GlobalAveragePool():
                return self.add("GlobalAveragePool", x)
            case ops.Concat():
                return self.add("Concat", *inputs, axis=op.axis + 1)
            case ops.Reshape(shape=(_,)):
                return self.add("Flatten", x)
        raise NotImplementedError(f"the benchmarks cannot write {op} as ONNX")

    def activate(self, x: str, activation: Activation | None) -> str:
        match activation:
            case None:
                return x
            case _ if activation == RELU:
                return self.add("Relu", x)
            case Activation("clip", low=float(low), high=float(high)):
                bounds = (self.constant(np.array(bound, np.float32)) for bound in (low, high))
                return self.add("Clip", x, *bounds)
            case Activation("hard_swish"):
                return self.add("HardSwish", x)
            case Activation("hard_sigmoid"):
                return self.add("HardSigmoid", x, alpha=activation.slope, beta=activation.offset)
        raise NotImplementedError(f"the benchmarks cannot write {activation} as ONNX")
