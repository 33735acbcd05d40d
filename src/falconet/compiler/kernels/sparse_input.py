"""A large float32 layer on one vector, which skips the weights of every input that is zero.

Such a layer waits on memory, and after a ReLU most of its inputs are zero.
"""

from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from falconet.compiler.code import F32, I64, Value
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.memory import round_up
from falconet.graph.activations import activate
from falconet.graph.graph import Array

# One input's weights for a block fill a page, which the hardware prefetches well.
_BLOCK_CHANNELS = 1024
# Rows of weights that are read side by side.
_STREAMS = 4
# Inputs whose weights are packed at a time, which bounds the memory that packing takes.
_PACKED_INPUTS = 256


def sparse_input(layer: Convolution) -> list[Part]:
    outputs = len(layer.weight)
    width = round_up(-(-outputs // -(-outputs // _BLOCK_CHANNELS)), layer.target.lanes)
    return [
        layer.part(
            _SparseKernel(layer, blocks),
            layer.accesses(writes=(blocks.start, blocks.step)),
            blocks.step,
        )
        for blocks in channel_blocks(outputs, width)
    ]


class _SparseKernel(Kernel):
    def __init__(self, layer: Convolution, blocks: range) -> None:
        super().__init__(layer.machine, blocks)
        self.layer, self.count = layer, blocks.step
        self.vector, self.width = (
            F32.times(self.target.lanes),
            round_up(self.count, self.target.lanes),
        )
        depth = layer.weight.shape[1]
        for first in range(0, depth, _PACKED_INPUTS):
            self.records.add(
                partial(self._columns, layer.weight[:, first : first + _PACKED_INPUTS, 0, 0])
            )
        bias = layer.node.weights.get("bias", np.zeros(len(layer.weight), np.float32))
        biases = self.records.add(partial(self._columns, bias[:, None]))
        sums, waiting = self.stack(F32, self.width), self.stack(I64, _STREAMS)
        with self.each_block(
            (self.destination, 4 * self.count), (self.other, 4 * self.count)
        ) as places:
            with self._each_vector(sums, self.record + biases) as (total, start):
                self.store(self.load(self.vector, start), total)
            found = self.variable(self.constant(I64, 0))
            with self.loop(depth) as index:
                self.store(index, waiting + found.get() * 8)
                found.add(
                    (self.load(F32, self.source + index * 4).equals(0) ^ 1).to(I64, unsigned=True)
                )
                with self.when(found.get().equals(_STREAMS)):
                    self._add_rows(sums, waiting, _STREAMS)
                    found.set(index.like(0))
            with self.when(found.get() > 0), self.walk(found.get(), (waiting, 8)) as (last,):
                self._add_rows(sums, last, 1)
            self._finish(sums, places)

    def _columns(self, matrix: Array, block: int) -> Array:
        rows = matrix[self.first_channels[block] :][: self.count]
        return np.pad(rows, [(0, self.width - self.count), (0, 0)]).T

    def _each_vector(self, *starts: Value) -> AbstractContextManager[list[Value]]:
        return self.walk(
            self.width // self.target.lanes, *((x, self.target.vector_bytes) for x in starts)
        )

    def _add_rows(self, sums: Value, indices: Value, count: int) -> None:
        inputs = [self.load(I64, indices + 8 * stream) for stream in range(count)]
        factors = [
            self.load(F32, self.source + index * 4).splat(self.target.lanes) for index in inputs
        ]
        with self._each_vector(
            sums, *(self.record + index * (4 * self.width) for index in inputs)
        ) as (place, *rows):
            total = self.load(self.vector, place)
            for factor, row in zip(factors, rows, strict=True):
                total = total + factor * self.load(self.vector, row)
            self.store(total, place)

    def _finish(self, sums: Value, places: list[Value]) -> None:
        with self.walk(self.count, (sums, 4), *((place, 4) for place in places)) as (
            total,
            destination,
            residual,
        ):
            value = self.load(F32, total)
            if len(self.layer.epilogue.views) > 1:
                value = value + self.load(F32, residual)
            self.store(activate(self, self.layer.op.activation, value), destination)
