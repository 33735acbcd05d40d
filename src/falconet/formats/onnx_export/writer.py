"""An ONNX graph under construction."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from falconet.errors import FalconetError

Operand = str | ArrayLike  # A tensor's name, or the values of a constant.
Declared = tuple[type[np.generic], Sequence[int | str]]  # A type, and a shape with named unknowns.

_MAX_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes.


class Writer:
    def __init__(self) -> None:
        self._model = onnx.ModelProto()
        self._graph = self._model.graph
        self._bytes = 0

    def constant(self, values: Operand, name: str = "") -> str:
        """Floats become float32, and Python's whole numbers int64."""
        if isinstance(values, str):
            return values
        array = np.asarray(values)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        self._bytes += array.nbytes
        if self._bytes > _MAX_BYTES:
            raise FalconetError("the weights pass the 2 GB that an ONNX file holds: export int8")
        name = name or f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_many(kind, 1, *inputs, **attributes)[0]

    def add_many(self, kind: str, outputs: int, *inputs: Operand, **attributes: Any) -> list[str]:
        name = f"{kind}_{len(self._graph.node)}"
        results = [name, *(f"{name}_{number}" for number in range(1, outputs))]
        operands = [self.constant(operand) for operand in inputs]
        self._graph.node.append(helper.make_node(kind, operands, results, name, **attributes))
        return results

    def cast(self, x: str, dtype: type[np.generic]) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def slice(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.add("Slice", x, [start], [stop], [axis])

    def affine(self, x: str, factor: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> str:
        """x * factor + shift, without the steps that would change nothing."""
        if np.not_equal(factor, 1).any():
            x = self.add("Mul", x, np.asarray(factor, np.float32))
        return self.add("Add", x, np.asarray(shift, np.float32)) if np.any(shift) else x

    def input(self, name: str, declared: Declared) -> str:
        self._graph.input.append(_declare(name, declared))
        return name

    def output(self, name: str, x: str, declared: Declared) -> None:
        self._graph.node.append(helper.make_node("Identity", [x], [name], name))
        self._graph.output.append(_declare(name, declared))

    def finish(self, opset: int, metadata: Mapping[str, str]) -> onnx.ModelProto:
        model = self._model
        model.opset_import.append(helper.make_opsetid("", opset))
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
        model.producer_name, model.graph.name = "Falconet", "model"
        helper.set_model_props(model, dict(metadata))
        return model


def _declare(name: str, declared: Declared) -> onnx.ValueInfoProto:
    dtype, shape = declared
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
