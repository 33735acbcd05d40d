"""From an ONNX file to a model."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from falconet.errors import GraphError
from falconet.formats.importing.model import (
    ImageSize,
    finish,
    input_geometry,
    reading,
    rearranges_input,
    resized,
)
from falconet.formats.importing.network import NCHW, Network
from falconet.formats.importing.program import Program, Value
from falconet.formats.onnx_file import elementwise, layers, quantized, shapes
from falconet.formats.onnx_file.parsing import Parser, Subgraph
from falconet.graph import ModelSpec
from falconet.graph.ops import require

RULES = shapes.RULES | elementwise.RULES | layers.RULES | quantized.RULES
FOLDS = shapes.FOLDS | elementwise.FOLDS
_OLDEST_OPSET = 7


def read(path: Path, imgsz: ImageSize) -> ModelSpec:
    with reading(path):
        graph, name, declared, dtype = _parse(path)
        shape, layout = input_geometry(
            declared, imgsz, NCHW, rearranges_input(graph.operations, name)
        )
        stored_bytes = sum(values.nbytes for values in graph.constants.values())
        net = Network(shape, layout, stored_bytes)
        values: dict[str, Value] = {**graph.constants, name: net.input}
        program = Program(RULES, FOLDS, ("Shape", "Size"), net, values, declared[0] or 1, dtype)
        with resized(declared, shape):
            outputs = program.run(graph.operations, graph.outputs)
        return finish(path, net, outputs)


def _parse(path: Path) -> tuple[Subgraph, str, list[int | None], np.dtype[Any]]:
    """The graph, with its input's name, shape and type. The parsed file is freed on return."""
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise GraphError("this is not an ONNX file, or it is cut short") from None
    opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    require(opsets and model.graph.output, "this is not an ONNX file, or it is cut short")
    require(
        opsets[0] >= _OLDEST_OPSET,
        f"it uses opset {opsets[0]}; export it again with opset {_OLDEST_OPSET} or later",
    )
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError):
            raise GraphError("its local functions are malformed") from None
    graph = Parser(path.parent, opsets[0]).graph(model.graph)
    inputs = [each for each in model.graph.input if each.name not in graph.constants]
    require(
        len(inputs) == 1,
        f"a network needs one input, but this has {len(inputs)}: {[each.name for each in inputs]}",
    )
    tensor = inputs[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    require(
        dtype.kind == "f" or dtype in (np.uint8, np.int8) or dtype.name == "bfloat16",
        f"its input is {dtype}, not floats or bytes",
    )
    declared = [size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim]
    return graph, inputs[0].name, declared or [None] * 4, dtype
