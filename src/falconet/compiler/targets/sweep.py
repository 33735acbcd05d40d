"""A dense tile's multiplies, listed in the order that they should issue.

A Dot broadcasts each pixel word from memory, and leaves the order to the CPU. A Sweep loads whole
vectors of each pixel, and suits CPUs that issue in order too. kernels/sweeping.py runs it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from falconet.compiler.code import Value
from falconet.graph.graph import Array

Sums = list[list[Value]]


@dataclass(frozen=True)
class Sum:
    """One of the tile's registers. A `partial` sum lasts no longer than a turn of the loop."""

    pixel: int
    column: int
    partial: bool = False


@dataclass(frozen=True)
class Read:
    """The turn's load of this number from some pixels, or with no pixels from the weights.

    Each pixel's loads, and the weights', must first be needed in the order of their numbers.
    """

    number: int
    pixels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Step:
    """One instruction."""

    result: Sum | Read
    make: Callable[..., Value]
    inputs: tuple[Sum | Read, ...]


@dataclass(frozen=True)
class Sweep(ABC):
    """A Read takes `read_words` of each pixel. `spare` registers are kept for the weights."""

    read_words: int
    spare: int
    # Whether loads come many together, for a CPU that stalls at each change from multiplies.
    in_bursts: bool = field(default=False, kw_only=True)
    # Runs of words are padded to, and tiles of pixels are, whole numbers of these.
    word_group: ClassVar[int] = 1
    pixel_group: ClassVar[int] = 1
    registers_per_sum: ClassVar[int] = 1
    multiplies_per_word: ClassVar[float] = 1
    # The instructions that load and shuffle one word of one pixel.
    pixel_cost: ClassVar[float] = 0.25

    @property
    def period(self) -> int:
        """A turn of the loop has a multiple of this many words."""
        return self.read_words

    def pack(self, weights: Array) -> Array:
        """Weights of shape (runs, words, columns, lanes, word), in the order that they are read."""
        return weights

    def prepare(self, pixels: Sequence[Value]) -> Value:
        """What a Read holds, given a vector of int32 from each of its pixels."""
        return pixels[0]

    def start(self, columns: Sequence[Value], pixels: int) -> Sums:
        """The tile's registers, where each pixel's sums start as `columns`."""
        return [list(columns) for _ in range(pixels)]

    @abstractmethod
    def steps(self, pixels: int, columns: int, words: int) -> Iterator[Step]: ...

    def finish(self, registers: Sums) -> Sums:
        """For each pixel, a vector of sums for each column."""
        return registers
