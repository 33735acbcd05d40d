"""What a kernel may ask of an instruction set.

A word is 32 bits: one float, or four bytes. Kernels multiply vectors of words, through a Dot.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import llvmlite.binding as llvm
import numpy as np

from falconet.compiler.code import F32, I8, I16, I32, Code, Dialect, Value, join
from falconet.compiler.targets.sweep import Sweep
from falconet.graph.graph import Array

Pieces = tuple[Value, ...]
# Packing and interleaving work within groups of this many bytes, however wide the vector.
GROUP_BYTES = 16


@dataclass(frozen=True)
class Dot(ABC):
    """One way to add the products of pixel words and weight words to a vector of sums."""

    target: "Target"
    # How many words `accumulate` should be given at once.
    chain: int = 1
    # The vectors that one vector of words takes once it is prepared or packed.
    pieces: ClassVar[int] = 1
    # The registers that `accumulate` needs for its own use.
    temporaries: ClassVar[int] = 0

    def pack(self, weights: Array) -> Array:
        """Weights of shape (..., lanes, values in a word), in the order that memory holds them."""
        return weights

    def load(self, packed: Value, index: int, again: bool = False) -> Pieces:
        """The packed vector of weight words at `index`."""
        vector, size = I32.times(self.target.lanes), self.target.vector_bytes
        pieces = range(index * self.pieces, (index + 1) * self.pieces)
        return tuple(packed.code.load(vector, packed + piece * size, again) for piece in pieces)

    def prepare(self, pixels: Value) -> Pieces:
        return (pixels,)

    @abstractmethod
    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        """`pixels` are prepared and `weights` are loaded as packed, all as vectors of int32."""


class FloatDot(Dot):
    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        for (pixel,), (weight,) in zip(pixels, weights, strict=True):
            sums = sums + pixel.view(F32) * weight.view(F32)
        return sums


class UnfusedFloatDot(FloatDot):
    temporaries = 2

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        return self.target.settle(super().accumulate(sums, pixels, weights))


class WidenedDot(Dot):
    """Exact for any weights: the even and the odd bytes are multiplied apart, as 16-bit values."""

    pieces = 2
    temporaries = 3

    def pack(self, weights: Array) -> Array:
        return np.stack([weights[..., 0::2], weights[..., 1::2]], axis=-3).astype(np.int16)

    def prepare(self, pixels: Value) -> Pieces:
        pairs = pixels.view(I16)
        return (pairs & 255).view(I32), pairs.shift_in_zeros(8).view(I32)

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        for word in zip(pixels, weights, strict=True):
            for pixel, weight in zip(*word, strict=True):
                product = self.target.multiply_pairs(pixel.view(I16), weight.view(I16))
                sums = self.target.settle(sums + product)
        return sums


@dataclass(frozen=True)
class Target(ABC):
    """An instruction set. `features` are LLVM's names for all that a CPU needs to run it."""

    name: str
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    architecture: ClassVar[str]
    dialect: ClassVar[Dialect] = Dialect()
    # Where the byte multiplies are signed on both sides, memory holds each byte less 128.
    byte_offset: ClassVar[int] = 0
    # How inline assembly asks for any vector register, and for one by its number.
    vector_constraint: ClassVar[str]
    register_prefix: ClassVar[str]
    # Whether a broadcast can add an offset to its address, so that pixels share one register.
    broadcasts_from_offsets: ClassVar[bool] = False
    # Without these, int8 layers are multiplied as 16-bit values, and shifted by multiplying.
    multiplies_bytes: ClassVar[bool] = True
    shifts_each_lane: ClassVar[bool] = True
    # Whether all the loads of a loop may come before its arithmetic, each in a register.
    loads_early: ClassVar[bool] = False
    # Whether `shift_left` exists, which makes shifting and narrowing cheaper together.
    shifts_with_saturation: ClassVar[bool] = False
    # Whether some of its CPUs issue instructions in order, and pay for each copy of a register.
    issues_in_order: ClassVar[bool] = False
    # Whether a vector load can add an offset to its address. If not, it can move its pointer on.
    loads_from_offsets: ClassVar[bool] = True

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def triple(self) -> str:
        """LLVM's name for this architecture where no system is asked for."""
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def llvm_features(self) -> str:
        """With `cpu`, what LLVM is told: the features, and any that only guide its choices."""
        return ",".join(f"+{feature}" for feature in self.features)

    @property
    def is_host_architecture(self) -> bool:
        triple: str = llvm.get_process_triple()
        return triple.replace("arm64", "aarch64").startswith(self.architecture)

    def host_has_features(self) -> bool:
        return all(map(llvm.get_host_cpu_features().get, self.features))

    @property
    def multiplies_from_memory(self) -> bool:
        """Whether a multiply can take its weights straight from memory, with no register."""
        return False

    @property
    def widens_products(self) -> bool:
        """Whether `multiply_bytes` is the best way to multiply bytes."""
        return False

    def float_sweep(self) -> Sweep | None:
        """A faster way than a Dot through a dense tile, where sums may be fused."""
        return None

    def byte_sweep(self, runs: Callable[[], Array], pixels: int) -> Sweep | None:
        """The same for the int8 weights that `runs` gives, in tiles of so many pixels at most."""
        return None

    def float_dot(self, fused: bool) -> Dot:
        return FloatDot(self) if fused else UnfusedFloatDot(self)

    @abstractmethod
    def byte_dot(self, runs: Array) -> Dot:
        """The fastest Dot that is exact for these int8 weights; see graph.headroom."""

    @abstractmethod
    def narrow(self, low: Value, high: Value) -> Value:
        """Two vectors of int32 to int16, or of int16 to uint8, saturating; see `narrowed_order`."""

    @abstractmethod
    def round(self, floats: Value) -> Value:
        """To the nearest int32, ties to even, up to 2**22. Below -2**22, no more than that."""

    @abstractmethod
    def pause(self, code: Code) -> None:
        """Tell the CPU that this thread is waiting in a loop."""

    @contextmanager
    def flushing_denormals(self, code: Code) -> Iterator[None]:
        """Count tiny floats as zero inside, on CPUs that are many times slower with them."""
        yield

    def settle(self, vector: Value) -> Value:
        """Finish this value before any later load that is made `again`.

        Left alone, LLVM starts every product of a tile early, and spills the sums to make room.
        """
        return _through_assembly(vector, self.vector_constraint)

    def settle_in(self, vector: Value, register: int) -> Value:
        """`settle`, in the vector register of this number."""
        return _through_assembly(vector, f"{{{self.register_prefix}{register}}}")

    def multiply_bytes(self, a: Value, b: Value) -> Value:
        """The products of two vectors of int8, as int16."""
        return a.to(I16) * b.to(I16)

    def shift_left(self, values: Value, counts: Value) -> Value:
        """Each int32 by its own count, saturating. A negative count shifts right."""
        raise NotImplementedError

    def multiply_pairs(self, a: Value, b: Value) -> Value:
        """The products of two vectors of int16, with neighbours added, as int32."""
        products = a.to(I32) * b.to(I32)
        even, odd = (products.pick(range(first, a.type.lanes, 2)) for first in range(2))
        return even + odd

    def multiply_high(self, a: Value, b: Value) -> Value:
        """(a * b + 2**14) >> 15 on int16 lanes, where `b` is never -2**15."""
        size = self.vector_bytes // 2
        if a.type.lanes % size:
            return portable_multiply_high(a, b)
        return join(
            [self._multiply_high(*pair) for pair in zip(a.split(size), b.split(size), strict=True)]
        )

    @abstractmethod
    def _multiply_high(self, a: Value, b: Value) -> Value: ...

    def extract(self, vector: Value, lanes: range) -> Value:
        """Some lanes of a vector, in the form that is quickest to store."""
        return vector.pick(lanes)

    def narrowed_order(self, low: Array, high: Array) -> Array:
        """Where `narrow` puts lanes: given a label for each lane, the labels of the result."""
        groups = self.vector_bytes // GROUP_BYTES
        return np.hstack([low.reshape(groups, -1), high.reshape(groups, -1)]).ravel()

    def interleave(self, rows: Sequence[Value]) -> list[Value]:
        """Up to four vectors of bytes to four vectors of words, with a byte of each row in a word.

        Narrowing those four vectors twice restores the bytes' order.
        """
        first, second, third, fourth = (rows[index % len(rows)].view(I8) for index in range(4))
        if len(rows) == 3:
            fourth = third
        upper = unpack(first, second)
        lower = unpack(third, fourth) if len(rows) > 2 else upper
        pairs = zip(upper, lower, strict=True)
        return [words.view(I32) for a, b in pairs for words in unpack(a.view(I16), b.view(I16))]


def _through_assembly(vector: Value, constraint: str) -> Value:
    call = f'call {vector.type} asm sideeffect "", "={constraint},0"({vector})'
    return vector.code.emit(vector.type, call)


def fits_shorts(weights: Array, axis: int) -> bool:
    """Whether int16 holds every sum along this axis of these weights times any signed bytes."""
    # The furthest sum is 128 times the weights of one sign and 127 times those of the other.
    size, total = np.abs(weights).sum(axis, np.int32), weights.sum(axis, np.int32)
    return bool((255 * size + np.abs(total)).max() // 2 < 2**15)


def portable_multiply_high(a: Value, b: Value) -> Value:
    return ((a.to(I32) * b.to(I32) + 2**14) >> 15).to(I16)


def unpack(a: Value, b: Value) -> list[Value]:
    """The lanes of `a` and `b` in turn: of each group's low half, then of its high half."""
    lanes = a.type.lanes
    halves = np.arange(lanes).reshape(-1, 2, GROUP_BYTES * 4 // a.type.bits)
    return [a.pick(np.add.outer(halves[:, half], [0, lanes]).flat, b) for half in range(2)]
