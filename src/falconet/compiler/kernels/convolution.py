"""What every kernel for a Conv or Linear layer needs to know of it."""

from collections.abc import Callable, Sequence

import numpy as np

from falconet.compiler.code import Value
from falconet.compiler.kernels.epilogue import Epilogue
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, View
from falconet.compiler.targets.base import Dot
from falconet.graph.graph import Array, Node
from falconet.graph.headroom import WORD
from falconet.graph.ops import Conv, Linear

# A first channel, and how many channels on each later block starts.
Stride = tuple[int, int]


class Convolution:
    def __init__(self, machine: Machine, node: Node, inputs: Sequence[View], output: View) -> None:
        self.machine, self.target, self.node = machine, machine.target, node
        assert isinstance(node.op, Conv | Linear)
        self.op = node.op if isinstance(node.op, Conv) else Conv(activation=node.op.activation)
        weight = node.weights["weight"]
        self.weight = weight if weight.ndim == 4 else weight[:, :, None, None]
        self.word = WORD if node.is_integer else 1
        self.source, self.output = inputs[0], output
        self.epilogue = Epilogue(machine.target, node, inputs, output)
        self.width = output.buffer.width
        # Channels of source, and of output, from one group to the next.
        self.group_steps = self.weight.shape[1], len(weight) // self.op.groups
        # Bytes of source from one output row or pixel to the next, and from one tap to the next.
        buffer, (top, left, _, _) = self.source.buffer, self.op.padding
        self.row_step = self.op.stride[0] * buffer.row_bytes
        self.pixel_step = self.op.stride[1] * buffer.pitch
        self.tap_row_step = self.op.dilation[0] * buffer.row_bytes
        self.tap_step = self.op.dilation[1] * buffer.pitch
        # Where the first output's window starts.
        self.corner = self.source.offset - top * buffer.row_bytes - left * buffer.pitch

    @property
    def is_plain_float(self) -> bool:
        """Whether the layer has one group, and its sums may be made in any order."""
        return self.machine.fused and self.op.groups == 1

    def filters(self, outputs: Array) -> Array:
        """The weights of some output channels of one group."""
        return np.asarray(self.weight[outputs])

    def to_allow_for(self, weights: Array) -> Array:
        """These int8 weights, or where others may replace them, the largest that there can be."""
        return np.full_like(weights, 127) if self.machine.any_weights else weights

    def choose_dot(self, runs: Callable[[], Array]) -> Dot:
        """`runs` gives the weights as graph.headroom wants them; floats have no need of that."""
        if self.node.is_integer:
            return self.target.byte_dot(self.to_allow_for(runs()))
        return self.target.float_dot(self.machine.fused)

    def accesses(self, reads: Stride = (0, 0), writes: Stride = (0, 0)) -> list[Access]:
        """The source, the destination and any residual."""
        first, step = (channels * self.source.item_bytes for channels in reads)
        source = Access(self.source.buffer, self.corner + first, self.row_step, step)
        return [source, *(view.access(*writes) for view in self.epilogue.views)]

    def part(
        self, code: Kernel, accesses: Sequence[Access], channels: int, blocks: range | None = None
    ) -> Part:
        source, destination, *residual = accesses
        return code.part(
            destination, source, *residual, share=channels / len(self.weight), blocks=blocks
        )

    def pointers(self, code: Kernel) -> list[Value]:
        """The kernel's pointers, in the order of `accesses`."""
        return [code.source, code.destination, code.other][: 1 + len(self.epilogue.views)]

    @property
    def pixel_steps(self) -> list[int]:
        return [self.pixel_step, *(view.buffer.pitch for view in self.epilogue.views)]
