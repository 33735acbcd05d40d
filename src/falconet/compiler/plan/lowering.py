"""Each node of the graph as one or more layers of kernels."""

import math
from collections.abc import Generator, Iterator, Sequence
from functools import partial, reduce
from operator import add, mul

import numpy as np

from falconet.compiler.code import Code, Value
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.elementwise import Formula, Operand, elementwise, fold_axis
from falconet.compiler.kernels.kernel import Machine
from falconet.compiler.kernels.planes import MOST_PLANES, interleave_planes
from falconet.compiler.kernels.pool import pool
from falconet.compiler.kernels.resize import resize
from falconet.compiler.kernels.roi_pool import roi_pool
from falconet.compiler.kernels.search import start_in_image
from falconet.compiler.memory import View
from falconet.compiler.plan.detection import proposal_search, search_layers
from falconet.compiler.plan.filters import filter_layers
from falconet.compiler.plan.layer import VECTOR_CYCLES, Layer, Window
from falconet.compiler.plan.movement import copies
from falconet.graph import ops
from falconet.graph.activations import activate, combine, exp
from falconet.graph.graph import Node
from falconet.graph.reference import batch_norm_affine
from falconet.graph.sampling import root_powers


class Lowering:
    """The layers that make one tensor. `name` labels them in a profile."""

    def __init__(self, machine: Machine, name: str) -> None:
        self.machine, self.name = machine, name

    def node(self, node: Node, inputs: Sequence[View], output: View) -> Iterator[Layer]:
        sources, result = [Operand.of(view) for view in inputs], Operand.of(output)
        match op := node.op:
            case ops.Input():
                yield self._input(inputs[0], output)
            case ops.Constant():
                yield self.map(result, [Operand.constant(node.weights["value"])])
            case ops.Conv() | ops.Linear():
                yield from filter_layers(Convolution(self.machine, node, inputs, output))
            case ops.Pool() | ops.GlobalAveragePool():
                yield self._pool(op, inputs[0], output)
            case ops.Activate():
                yield self.map(result, sources, lambda code, x: activate(code, op.activation, x))
            case ops.Binary():
                yield self.map(result, sources, partial(_binary, op))
            case ops.BatchNorm():
                affine = Operand.constant(np.stack(batch_norm_affine(node)))
                shape = (-1, *[1] * (len(output.shape) - 1))
                terms = [
                    affine.along(0, slice(term, term + 1)).reshaped(shape) for term in range(2)
                ]
                yield self.map(
                    result, sources + terms, lambda _, x, factor, shift: x * factor + shift
                )
            case ops.Softmax():
                yield from self.softmax(inputs[0], output, op.axis)
            case ops.LocalResponseNorm():
                yield from self._local_response_norm(op, sources[0], result)
            case ops.Resize():
                yield from self._resize(op, inputs[0], output)
            case ops.Proposals():
                yield from self._proposals(op, inputs, result)
            case ops.RoiPool():
                yield from self._roi_pool(op, inputs, output)
            case _:
                yield from self._move(op, sources, result)

    def map(
        self, result: Operand, sources: Sequence[Operand], formula: Formula | None = None
    ) -> Layer:
        part, rows = elementwise(self.machine, result, sources, formula)
        return Layer.of(self.name, [part], self._cycles(result.layout.size), rows)

    def _floats(self, source: View) -> Generator[Layer, None, View]:
        """The tensor as float32, after any layer that it takes to make that."""
        if source.quantization is None:
            return source
        yield self.map(Operand.of(floats := View.new(source.shape)), [Operand.of(source)])
        return floats

    def _cycles(self, values: int) -> float:
        return values / self.machine.target.lanes * VECTOR_CYCLES

    def _input(self, source: View, output: View) -> Layer:
        shape = source.shape
        if len(shape) != 3 or shape[0] > MOST_PLANES or shape[2] < self.machine.target.lanes:
            return self.map(Operand.of(output), [Operand.of(source)])
        parts = [interleave_planes(self.machine, source, output)]
        return Layer.of(
            self.name, parts, self._cycles(math.prod(shape)), shape[1], Window(source.buffer)
        )

    def _pool(self, op: ops.Pool | ops.GlobalAveragePool, source: View, output: View) -> Layer:
        window = (
            Window(source.buffer, op.kernel[0], op.stride[0], op.padding[0])
            if isinstance(op, ops.Pool)
            else None
        )
        work = self._cycles(math.prod(source.shape)) / 2
        return Layer.of(
            self.name, pool(self.machine, op, source, output), work, output.shape[1], window
        )

    def softmax(self, source: View, output: View, axis: int) -> Iterator[Layer]:
        shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
        powers, summary = (Operand.of(View.new(size)) for size in (source.shape, shape))
        scores = Operand.of((yield from self._floats(source)))
        work = math.prod(source.shape)
        yield Layer.of(
            self.name, [fold_axis(self.machine, summary, scores, axis, Code.maximum)], work
        )
        yield self.map(powers, [scores, summary], lambda code, x, highest: exp(code, x - highest))
        yield Layer.of(
            self.name, [fold_axis(self.machine, summary, powers, axis, lambda _, a, b: a + b)], work
        )
        yield self.map(Operand.of(output), [powers, summary], lambda _, power, total: power / total)

    def _local_response_norm(
        self, op: ops.LocalResponseNorm, source: Operand, result: Operand
    ) -> Iterator[Layer]:
        channels, height, width = source.layout.shape
        squares = Operand.of(View.new((channels + op.size - 1, height, width)))
        shifted = [squares.along(0, slice(start, start + channels)) for start in range(op.size)]

        def normalise(code: Code, x: Value, *neighbours: Value) -> Value:
            base = reduce(add, neighbours) * (op.alpha / op.size) + op.bias
            return x / reduce(mul, root_powers(base, op.beta, code.square_root))

        yield self.map(squares, [Operand.constant(np.zeros(1))])
        yield self.map(shifted[(op.size - 1) // 2], [source], lambda _, x: x * x)
        yield self.map(result, [source, *shifted], normalise)

    def _resize(self, op: ops.Resize, source: View, output: View) -> Iterator[Layer]:
        stored = source.quantization if op.mode == "nearest" else None
        if stored is None:
            source = yield from self._floats(source)
        resized = output if output.quantization == stored else View.new(output.shape, stored)
        work = self._cycles(math.prod(output.shape))
        yield Layer.of(self.name, [resize(self.machine, op, source, resized)], work, op.size[0])
        if resized is not output:
            yield self.map(Operand.of(output), [Operand.of(resized)])

    def _proposals(
        self, op: ops.Proposals, inputs: Sequence[View], result: Operand
    ) -> Iterator[Layer]:
        search = proposal_search(op, (yield from self._floats(inputs[0])))
        offsets = yield from self._floats(inputs[1])
        start = start_in_image(self.machine, search, op.image)
        yield from search_layers(self.machine, self.name, search, start, offsets)
        yield self.map(result, [Operand.of(search.view("xyxy"))])

    def _roi_pool(self, op: ops.RoiPool, inputs: Sequence[View], output: View) -> Iterator[Layer]:
        features, regions = inputs[0], (yield from self._floats(inputs[1]))
        stored = features.quantization
        if stored is not None:
            stored = stored[np.arange(output.channels) % features.channels]
        pooled = output if output.quantization == stored else View.new(output.shape, stored)
        part = roi_pool(self.machine, op, features, regions, pooled)
        work = self._cycles(math.prod(output.shape)) * features.item_bytes
        yield Layer.of(self.name, [part], work, regions.shape[0])
        if pooled is not output:
            yield self.map(Operand.of(output), [Operand.of(pooled)])

    def _move(self, op: ops.Op, sources: list[Operand], result: Operand) -> Iterator[Layer]:
        for destination, source in copies(op, sources, result):
            if not destination.coincides(source):
                yield self.map(destination, [source])


def _binary(op: ops.Binary, code: Code, a: Value, b: Value) -> Value:
    result: Value = activate(code, op.activation, combine(code, op.kind, a, b))
    return result
