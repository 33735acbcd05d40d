"""From a TFLite file to a model."""

from pathlib import Path

import numpy as np

from falconet.formats.importing import arithmetic
from falconet.formats.importing.model import (
    ImageSize,
    finish,
    input_geometry,
    reading,
    rearranges_input,
    resized,
)
from falconet.formats.importing.network import NHWC, Network, supported
from falconet.formats.importing.program import Call, Program, Rule, Value
from falconet.formats.importing.views import Operand, View
from falconet.formats.tflite_file import elementwise, layers, shapes
from falconet.formats.tflite_file.parsing import Grid, Parser
from falconet.graph import ModelSpec


def _stored(net: Network, x: Operand, grid: Grid | None) -> Operand:
    if grid is None or not isinstance(x, View):
        return x
    low, high = np.iinfo(grid.dtype).min, np.iinfo(grid.dtype).max
    if grid.dtype.itemsize == 1:
        return net.quantize(x, grid.scale, grid.zero_point - low, grid.axis)
    # Sixteen bits or more are kept as float32, but the range may stand for a clip.
    scale, zero = grid.scale.item(), grid.zero_point.item()
    return arithmetic.clip(net, x, (low - zero) * scale, (high - zero) * scale)


def _finished(rule: Rule) -> Rule:
    """Any operation may end in an activation, and its outputs carry their quantisation."""

    def finishing(call: Call) -> tuple[Value, ...]:
        result = rule(call)
        results = list(result) if isinstance(result, tuple) else [result]
        if code := call.option("FusedActivationFunction"):
            supported(code in elementwise.FUSED_ACTIVATIONS, f"with the fused activation {code}")
            activation = elementwise.FUSED_ACTIVATIONS[code]
            results[0] = arithmetic.apply(call.net, activation, call.with_inputs(*results)[0])
        return tuple(
            _stored(call.net, value, grid) if isinstance(value, View) else value
            for value, grid in zip(results, call.option("grids"), strict=True)
        )

    return finishing


RULES = {
    kind: _finished(rule)
    for kind, rule in (shapes.RULES | elementwise.RULES | layers.RULES).items()
}
FOLDS = shapes.FOLDS | elementwise.FOLDS


def read(path: Path, imgsz: ImageSize) -> ModelSpec:
    with reading(path):
        parser = Parser(path.read_bytes())
        index = parser.input()
        declared = parser.declared_shape(index)
        operations = layers.join_dilated_convolutions(parser.operations())
        rearranged = rearranges_input(operations, str(index))
        shape, layout = input_geometry(declared, imgsz, NHWC, rearranged)
        net = Network(shape, layout, len(parser.data))
        values = parser.constants(net) | {str(index): _stored(net, net.input, parser.grid(index))}
        program = Program(RULES, FOLDS, ("SHAPE", "RANK"), net, values, batch=declared[0] or 1)
        with resized(declared, shape):
            outputs = program.run(operations, parser.outputs())
        return finish(path, net, outputs)
