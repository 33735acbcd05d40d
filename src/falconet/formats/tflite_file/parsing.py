"""TFLite's flatbuffer as operations and arrays. A tensor's name here is its index."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from falconet.formats.importing.network import Network
from falconet.formats.importing.program import Operation, Stepped, Value
from falconet.graph import Array
from falconet.graph.ops import require
from falconet.graph.verifier import MAX_LAYERS


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = {
    code: np.dtype(name.lower())
    for code, name in _names(tflite.TensorType).items()
    if name.lower() in np.sctypeDict and name.startswith(("FLOAT", "INT", "UINT", "BOOL"))
}
_MAX_TENSORS = 8 * MAX_LAYERS
_MAX_LIST = 4096


def numpy_type(code: int) -> np.dtype[Any]:
    name = _names(tflite.TensorType).get(code, code)
    require(code in _TYPES, f"it holds a tensor of type {name}, which is not supported")
    return _TYPES[code]


def _list(vector: Array | int) -> list[int]:
    """The schema's accessors give 0 for a vector that is absent."""
    require(np.size(vector) <= _MAX_LIST, "it holds a list of sizes or tensors that is too long")
    return [] if isinstance(vector, int) else list(vector.tolist())


def _text(name: bytes | None) -> str:
    return (name or b"")[:200].decode(errors="replace")


@dataclass(frozen=True)
class Grid:
    """A tensor's quantisation, with one scale and zero point or one at each position of `axis`."""

    scale: Array
    zero_point: Array
    axis: int
    dtype: np.dtype[Any]


class Parser:
    def __init__(self, data: bytes) -> None:
        require(data[4:8] == b"TFL3", "this is not a TFLite file")
        self.data = data
        self._model = tflite.Model.GetRootAs(data)
        require(self._model.SubgraphsLength(), "it holds no network")
        self._graph = self._model.Subgraphs(0)
        require(
            self._graph.OperatorsLength() <= MAX_LAYERS
            and self._graph.TensorsLength() <= _MAX_TENSORS,
            f"the network has over {MAX_LAYERS:,} layers",
        )

    def _tensor(self, index: int) -> Any:
        require(0 <= index < self._graph.TensorsLength(), f"it has no tensor {index}")
        return self._graph.Tensors(index)

    def input(self) -> int:
        inputs = _list(self._graph.InputsAsNumpy())
        names = [_text(self._tensor(index).Name()) for index in inputs[:8]]
        require(len(inputs) == 1, f"a network needs one input, but this has {len(inputs)}: {names}")
        return inputs[0]

    def outputs(self) -> list[str]:
        return [str(index) for index in _list(self._graph.OutputsAsNumpy())]

    def declared_shape(self, index: int) -> list[int | None]:
        """A dynamic size is None, unless the file suggests one. Converters write 1 for none."""
        tensor = self._tensor(index)
        shape = _list(tensor.ShapeAsNumpy())
        signature = _list(tensor.ShapeSignatureAsNumpy()) or shape
        return [
            None if fixed < 0 and size <= 1 else size
            for size, fixed in zip(shape, signature, strict=True)
        ]

    def grid(self, index: int) -> Grid | None:
        tensor = self._tensor(index)
        stored, dtype = tensor.Quantization(), numpy_type(tensor.Type())
        if dtype.kind not in "iu" or stored is None or not stored.ScaleLength():
            return None
        scale = stored.ScaleAsNumpy()
        if not scale.any():
            return None
        zero_point = np.asarray(stored.ZeroPointAsNumpy(), np.int64)
        # Some converters give a bias the axis of its filter.
        axis = stored.QuantizedDimension() if tensor.ShapeLength() > 1 else 0
        return Grid(scale, zero_point, axis, dtype)

    def constants(self, net: Network) -> dict[str, Value]:
        constants: dict[str, Value] = {}
        for index in range(self._graph.TensorsLength()):
            tensor = self._tensor(index)
            data, shape = self._buffer(tensor.Buffer()), _list(tensor.ShapeAsNumpy())
            if not (len(data) or 0 in shape):
                continue
            require(tensor.Sparsity() is None, "it holds sparse weights, which are not supported")
            values = np.frombuffer(data, numpy_type(tensor.Type())).reshape(shape)
            # Any number of tensors may share one buffer.
            net.charge(values)
            if grid := self.grid(index):
                constants[str(index)] = Stepped.of(values, grid.scale, grid.zero_point, grid.axis)
            else:
                is_float = values.dtype.kind == "f"
                constants[str(index)] = values.astype(np.float32 if is_float else values.dtype)
        return constants

    def _buffer(self, index: int) -> memoryview:
        require(index < max(self._model.BuffersLength(), 1), f"it has no buffer {index}")
        if (buffer := self._model.Buffers(index)) is None:
            return memoryview(b"")
        if buffer.Offset() > 1:  # large models keep their weights after the flatbuffer
            return memoryview(self.data)[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")

    def operations(self) -> list[Operation]:
        return [self._operation(index) for index in range(self._graph.OperatorsLength())]

    def _operation(self, index: int) -> Operation:
        operator = self._graph.Operators(index)
        require(
            operator.OpcodeIndex() < self._model.OperatorCodesLength(),
            f"its node {index} is of no known kind",
        )
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        kind = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        if kind == "CUSTOM":
            kind = f"custom {_text(code.CustomCode())}"
        inputs, outputs = _list(operator.InputsAsNumpy()), _list(operator.OutputsAsNumpy())
        require(outputs, f"its node {index} has no output")
        first = self._tensor(outputs[0])
        options = _options(operator) | {
            "grids": [self.grid(output) for output in outputs],
            "output_type": numpy_type(first.Type()),
        }
        # The converter joins the names of all the operations that it fused.
        name = _text(first.Name()).partition(";")[0] or f"{kind.lower()}_{index}"
        sources = tuple("" if tensor < 0 else str(tensor) for tensor in inputs)
        return Operation(name, kind, sources, tuple(map(str, outputs)), options)


def _options(operator: Any) -> dict[str, Any]:
    """Every field of an operator's options, under the name of its accessor in the schema."""
    table, name = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or name == "NONE":
        return {}
    options = getattr(tflite, name)()
    options.Init(table.Bytes, table.Pos)
    return {
        field.removesuffix("AsNumpy"): _list(get(options)) if "AsNumpy" in field else get(options)
        for field, get in vars(type(options)).items()
        if hasattr(get, "__code__") and get.__code__.co_argcount == 1
    }
