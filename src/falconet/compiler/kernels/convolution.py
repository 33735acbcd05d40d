"""What the dense and depthwise kernels both need to know of a Conv or Linear layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from falconet.compiler.code import Value
from falconet.compiler.kernels.epilogue import Epilogue
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, View
from falconet.compiler.targets.base import Dot, FloatDot
from falconet.graph.graph import Array, Node
from falconet.graph.headroom import WORD, longest_chain
from falconet.graph.ops import Conv


@dataclass(frozen=True)
class Blocks:
    """`count` equal blocks of `channels` output channels each, which one kernel computes."""

    first: int
    channels: int
    count: int
    step: int
    source_first: int
    source_step: int

    @property
    def first_channels(self) -> list[int]:
        return [self.first + block * self.step for block in range(self.count)]


class Convolution:
    def __init__(self, machine: Machine, node: Node, inputs: Sequence[View], output: View) -> None:
        self.machine, self.target = machine, machine.target
        self.op = node.op if isinstance(node.op, Conv) else Conv()
        weight = node.weights["weight"]
        self.weight = weight if weight.ndim == 4 else weight[:, :, None, None]
        self.is_integer = node.is_integer
        self.word = WORD if node.is_integer else 1
        self.source, self.output = inputs[0], output
        self.epilogue = Epilogue(machine.target, node, inputs, output)
        buffer = self.source.buffer
        self.width = output.buffer.width
        # Bytes of source from one output row or pixel to the next, and from one tap to the next.
        self.row_step = self.op.stride[0] * buffer.row_bytes
        self.pixel_step = self.op.stride[1] * buffer.pitch
        self.tap_row_step = self.op.dilation[0] * buffer.row_bytes
        self.tap_step = self.op.dilation[1] * buffer.pitch

    def choose_dot(self, runs: Array) -> Dot:
        return (
            self.target.byte_dot(longest_chain(runs)) if self.is_integer else FloatDot(self.target)
        )

    def accesses(self, blocks: Blocks) -> list[Access]:
        """The source, the destination and any residual."""
        source, (top, left, _, _) = self.source, self.op.padding
        corner = source.offset - top * source.buffer.row_bytes - left * source.buffer.pitch
        first, step = (
            blocks.source_first * source.item_bytes,
            blocks.source_step * source.item_bytes,
        )
        places = (view.access(blocks.first, blocks.step) for view in self.epilogue.views)
        return [Access(source.buffer, corner + first, self.row_step, step), *places]

    def pointers(self, code: Kernel) -> list[Value]:
        """The kernel's pointers, in the order of `accesses`."""
        return [code.source, code.destination, code.other][: 1 + len(self.epilogue.views)]

    @property
    def pixel_steps(self) -> list[int]:
        return [self.pixel_step, *(view.buffer.pitch for view in self.epilogue.views)]

    def part(self, code: Kernel, blocks: Blocks, share: float) -> Part:
        source, destination, *residual = self.accesses(blocks)
        return code.part(destination, source, *residual, share=share)
