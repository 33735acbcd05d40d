"""A large float32 layer on one vector, which skips the weights of every input that is zero.

Such a layer waits on memory, and after a ReLU most of its inputs are zero. Its weights are not
packed: the kernel reads the graph's own, as (inputs, outputs), so they are in memory only once.
"""

from collections.abc import Callable

import numpy as np

from falconet.compiler.code import F32, I64, POINTER, Type, Value
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.kernel import Kernel, Part, channel_blocks
from falconet.compiler.memory import Access, Buffer
from falconet.graph.activations import activate

# One input's weights for a block fill a page, which the hardware prefetches well.
_BLOCK_CHANNELS = 1024
# Rows of weights that are read side by side.
_STREAMS = 4


def sparse_input(layer: Convolution) -> list[Part]:
    outputs = len(layer.weight)
    weights = Access(Buffer.pointer_to(layer.node.name))
    return [
        layer.part(
            _SparseKernel(layer, blocks),
            [*layer.accesses(writes=(blocks.start, blocks.step)), weights],
            blocks.step,
        )
        for blocks in channel_blocks(outputs, min(_BLOCK_CHANNELS, -(-outputs // 2)))
    ]


class _SparseKernel(Kernel):
    def __init__(self, layer: Convolution, blocks: range) -> None:
        super().__init__(layer.machine, blocks)
        self.count, (self.outputs, depth) = blocks.step, layer.weight.shape[:2]
        self.records.add_array(4 * np.array(blocks, np.int64))
        bias = layer.node.weights.get("bias", np.zeros(self.outputs, np.float32))
        biases = self.records.add_array(bias[blocks.start : blocks.stop].reshape(len(blocks), -1))
        waiting = self.stack(I64, _STREAMS)
        with self.each_block((self.destination, 4 * self.count)) as (sums,):
            weights = self.load(POINTER, self.other) + self.load(I64, self.record)
            self._update(
                sums, lambda vector, offset: self.load(vector, self.record + offset + biases)
            )
            found = self.variable(self.constant(I64, 0))
            with self.loop(depth) as index:
                self.store(index, waiting + found.get() * 8)
                is_zero = self.load(F32, self.source + index * 4).equals(0)
                found.add(1 - is_zero.to(I64, unsigned=True))
                with self.when(found.get().equals(_STREAMS)):
                    self._add_rows(sums, weights, waiting, _STREAMS)
                    found.set(index.like(0))
            with self.when(found.get() > 0), self.walk(found.get(), (waiting, 8)) as (last,):
                self._add_rows(sums, weights, last, 1)
            activation = layer.op.activation
            self._update(
                sums,
                lambda vector, offset: activate(self, activation, self.load(vector, sums + offset)),
            )

    def _update(self, sums: Value, compute: Callable[[Type, Value], Value]) -> None:
        """Store compute(vector type, byte offset) over the block, reading nothing past its end."""
        for channels in channel_blocks(self.count, self.target.lanes):
            start = self.constant(I64, 4 * channels.start)
            with self.walk(len(channels), (start, 4 * channels.step)) as (offset,):
                self.store(compute(F32.times(channels.step), offset), sums + offset)

    def _add_rows(self, sums: Value, weights: Value, indices: Value, count: int) -> None:
        inputs = [self.load(I64, indices + 8 * stream) for stream in range(count)]
        rows = [
            (self.load(F32, self.source + x * 4), weights + x * (4 * self.outputs)) for x in inputs
        ]

        def added(vector: Type, offset: Value) -> Value:
            products = (
                factor.splat(vector.lanes) * self.load(vector, row + offset) for factor, row in rows
            )
            return sum(products, self.load(vector, sums + offset))

        self._update(sums, added)
