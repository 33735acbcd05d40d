"""What all kernels share: one calling convention, and one way to carry constants."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from falconet.compiler.code import F32, I8, I16, I32, I64, POINTER, Code, Type, Value
from falconet.compiler.memory import Access, round_up
from falconet.compiler.program import Matrix
from falconet.compiler.targets import Target
from falconet.graph.graph import Array

KERNEL_PARAMETERS = (POINTER, POINTER, POINTER, POINTER, I64, I64, I64)
_DTYPES = {I8: np.uint8, I16: np.int16, I32: np.int32, F32: np.float32}


@dataclass(frozen=True)
class Machine:
    """`fused` lets a float multiply and add round once, which not every target can do.

    With `any_weights`, no value that training or calibration gives may shape the code.
    """

    target: Target
    fused: bool
    any_weights: bool = False


class Records:
    """A kernel's constants: a record for each block, in which all have the same fields.

    Fields are filled in only when the program is laid out, so weights are copied just once.
    """

    def __init__(self, blocks: int, any_weights: bool = False) -> None:
        self.blocks, self.any_weights = blocks, any_weights
        self.record_bytes = 0
        self._fields: list[tuple[int, Callable[[int], Array]]] = []
        self._offsets: dict[Hashable, int] = {}
        self._matrices: list[Matrix] = []

    def add(self, make: Callable[[int], Array]) -> int:
        """Add a field, given as a function of the block, and return its offset."""
        offset, first = self.record_bytes, make(0)
        self._fields.append((offset, make))
        if first.ndim > 2:
            self._matrices.append(Matrix(offset, len(first), first[0].size, first.itemsize))
        self.record_bytes = round_up(offset + first.nbytes, 16)
        return offset

    def add_array(self, values: Array, role: Hashable = None) -> int:
        """Add a field whose first axis is the blocks, unless an equal one is there.

        Fields that are equal by chance may differ for other weights. Those of one `role` never do.
        """
        key: Hashable = values.tobytes()
        if self.any_weights:
            key = object() if role is None else (role, key)
        if key not in self._offsets:
            self._offsets[key] = self.add(values.__getitem__)
        return self._offsets[key]

    @property
    def stride(self) -> int:
        return round_up(self.record_bytes)

    def matrices(self, start: int) -> Iterator[Matrix]:
        """The packed weights of records that are written at `start`."""
        for block in range(self.blocks):
            for matrix in self._matrices:
                yield matrix._replace(offset=start + block * self.stride + matrix.offset)

    def write(self, memory: Array) -> None:
        for block in range(self.blocks):
            for offset, make in self._fields:
                values = np.ascontiguousarray(make(block)).reshape(-1).view(np.uint8)
                memory[block * self.stride + offset :][: values.size] = values


class Kernel(Code):
    """A function of (source, other, destination, constants, first_row, rows, blocks).

    It computes `rows` rows of its output for `blocks` blocks of channels. The pointers are already
    at the first of those, so threads and bands of rows need nothing of the kernel.
    """

    def __init__(self, machine: Machine, first_channels: Sequence[int] = (0,)) -> None:
        super().__init__(KERNEL_PARAMETERS, machine.fused, machine.target.dialect)
        self.target = machine.target
        self.source, self.other, self.destination, self.record = self.parameters[:4]
        self.first_row, self.rows, self.blocks = self.parameters[4:]
        self.first_channels = np.array(first_channels)
        self.records = Records(len(first_channels), machine.any_weights)
        self._held: dict[tuple[int, Type], Value] | None = None

    @contextmanager
    def each_block(self, *cursors: tuple[Value, int]) -> Iterator[list[Value]]:
        """Loop over the blocks, with `record` and each (start, step) cursor at the block."""
        record = self.variable(self.parameters[3])
        with self.walk(1 if self.records.blocks == 1 else self.blocks, *cursors) as pointers:
            self.record = record.get()
            yield pointers
            # Only now is the record's size known.
            record.add(self.records.stride)

    def per_channel(self, element: Type, values: Array, channels: Array, role: str = "") -> Value:
        """A vector of `values`, one for each of `channels`, which count from the block's first.

        `role` names values that the kernel asks for more than once.
        """
        chosen = values.take(self.first_channels[:, None] + channels, mode="clip")
        key = (role, channels.tobytes()) if role else None
        offset = self.records.add_array(chosen.astype(_DTYPES[element]), key)
        held, vector = {} if self._held is None else self._held, element.times(len(channels))
        if (offset, vector) not in held:
            held[offset, vector] = self.load(vector, self.record + offset, again=True)
        return held[offset, vector]

    @contextmanager
    def holding_constants(self) -> Iterator[None]:
        """Load each `per_channel` vector once for the straight code inside, if there is room."""
        self._held = {} if self.target.registers > 16 or self.target.loads_early else None
        yield
        self._held = None

    @contextmanager
    def ignoring_denormals(self) -> Iterator[None]:
        """For code whose results do not depend on them. Some CPUs are faster without."""
        before, self.needs_denormals = self.needs_denormals, False
        yield
        self.needs_denormals = before

    def part(
        self, destination: Access, *sources: Access, share: float = 1.0, blocks: range | None = None
    ) -> "Part":
        return Part(self, destination, sources, share, blocks or range(self.records.blocks))


@dataclass(frozen=True, eq=False)
class Part:
    """Some of a kernel's blocks, bound to buffers. `share` is one block's part of the work."""

    kernel: Kernel
    destination: Access
    sources: tuple[Access, ...]
    share: float
    blocks: range


def channel_blocks(channels: int, width: int) -> list[range]:
    """The first channel of each whole block, then of a narrower last one. A step is a width."""
    whole = channels // width * width
    return [x for x in (range(0, whole, width), range(whole, channels, channels - whole or 1)) if x]
