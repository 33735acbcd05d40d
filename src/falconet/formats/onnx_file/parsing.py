"""ONNX's protobuf messages as operations and arrays."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from falconet.formats.importing.program import Operation
from falconet.graph import Array
from falconet.graph.ops import require


@dataclass(frozen=True)
class Subgraph:
    operations: list[Operation]
    constants: dict[str, Array]
    outputs: list[str]

    def outer_inputs(self) -> list[str]:
        made = {name for operation in self.operations for name in operation.outputs}
        read = [name for operation in self.operations for name in operation.inputs] + self.outputs
        return [name for name in read if name not in made and name not in self.constants]


def numpy_type(element_type: int) -> np.dtype[Any]:
    """Every kind of float is computed as float32, and the narrowest integers as bytes."""
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    if "float" in dtype.name:
        return np.dtype(np.float32)
    require("int" in dtype.name or dtype.kind == "b", f"it holds a tensor of type {dtype}")
    return dtype


@dataclass(frozen=True)
class Parser:
    folder: Path
    opset: int

    def graph(self, graph: onnx.GraphProto) -> Subgraph:
        require(not graph.sparse_initializer, "it holds sparse weights, which are not supported")
        return Subgraph(
            [self._operation(node) for node in graph.node],
            {tensor.name: self._array(tensor) for tensor in graph.initializer},
            [output.name for output in graph.output],
        )

    def _operation(self, node: onnx.NodeProto) -> Operation:
        kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        options = {each.name: self._option(each) for each in node.attribute}
        options["opset"], inputs, outputs = self.opset, list(node.input), tuple(node.output)
        for value in options.values():
            if isinstance(value, Subgraph):
                inputs += value.outer_inputs()
        name = node.name or "".join(outputs[:1]) or kind
        require(isinstance(name, str) and isinstance(kind, str), "a node's name is not text")
        return Operation(name, kind, tuple(inputs), outputs, options, _problem(kind, options))

    def _option(self, attribute: onnx.AttributeProto) -> Any:
        match value := onnx.helper.get_attribute_value(attribute):
            case bytes():
                return value.decode(errors="replace")
            case onnx.TensorProto():
                return self._array(value)
            case onnx.GraphProto():
                return self.graph(value)
        return value

    def _array(self, tensor: onnx.TensorProto) -> Array:
        dtype = numpy_type(tensor.data_type)
        require(min(tensor.dims, default=0) >= 0, f"the tensor {tensor.name!r} has a negative size")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            stored = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            stored.raw_data = self._external_bytes(tensor)
            tensor = stored
        return onnx.numpy_helper.to_array(tensor).astype(dtype, copy=False)

    def _external_bytes(self, tensor: onnx.TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, folder = str(entries["location"]), self.folder.resolve()
        try:
            file = (folder / location).resolve()
        except RuntimeError:  # a loop of links
            file = folder
        require(
            file.is_relative_to(folder),
            f"its weights are in {location!r}, which leads outside the model's folder; "
            "copy the model and its weights into one folder",
        )
        require(file.is_file(), f"its weights are in {location!r}, which is not beside it")
        item_bytes = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or math.prod(tensor.dims) * item_bytes
        require(
            0 <= offset <= offset + length <= file.stat().st_size,
            f"its weight file {location!r} is cut short",
        )
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)


def _problem(kind: str, options: dict[str, Any]) -> str:
    """The unsupported form of a supported operation, where its attributes alone show it."""
    if len(options.get("kernel_shape", ())) > 2:
        return "in three dimensions"
    if kind.endswith("Pool") and set(options.get("dilations", ())) - {1}:
        return "with dilation"
    if options.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "with a crop"
    return "with scales in blocks" if options.get("block_size") else ""
