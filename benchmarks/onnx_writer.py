"""The ONNX files that the peers read."""

from pathlib import Path

import onnx
from onnx import helper, version_converter

from falconet.formats.onnx_export.model import NETWORK_OPSET, bare_network
from falconet.graph import Graph, ModelSpec


def write_modern(source: Path, path: Path) -> None:
    """Update an old file, which peers could otherwise neither fold nor quantise by channel."""
    model = onnx.load(source)
    if max(imported.version for imported in model.opset_import) < NETWORK_OPSET:
        weights = {weight.name for weight in model.graph.initializer}
        for value in list(model.graph.input):
            if value.name in weights:
                model.graph.input.remove(value)
        model = version_converter.convert_version(model, NETWORK_OPSET)
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    onnx.save(model, path)


def write_onnx(graph: Graph, path: Path) -> None:
    onnx.save(bare_network(ModelSpec("network", graph)).model, path)
