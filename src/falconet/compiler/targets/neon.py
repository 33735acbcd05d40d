"""What 32-bit and 64-bit NEON share: multiplies by one lane, and widening multiplies of bytes."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from operator import add

import numpy as np

from falconet.compiler.code import F32, I8, I16, I32, Value
from falconet.compiler.targets.base import Dot, Pieces, Target, fits_shorts
from falconet.compiler.targets.sweep import Read, Step, Sum, Sweep
from falconet.graph.graph import Array
from falconet.graph.headroom import in_words, longest_chain

YIELD_HINT = 1
# Words in one 16-bit sum. Other lengths would need too long a turn of the loop.
_CHAINS = (8, 6, 4, 3, 2)
_PIECE = 2**16


@dataclass(frozen=True)
class Neon(Target):
    vector_constraint = "w"
    register_prefix = "q"
    byte_offset = 128
    shifts_with_saturation = True
    issues_in_order = True

    @property
    def widens_products(self) -> bool:
        return True

    def byte_dot(self, runs: Array) -> Dot:
        # A longer chain's weights would not stay in registers. Signed bytes are half the size, so
        # one pair of products always fits 16 bits.
        return _Chained(self, max(longest_chain(runs, self.registers // 8), 1))

    def byte_sweep(self, runs: Callable[[], Array], pixels: int) -> Sweep:
        return _Widening(read_words=4, spare=2, target=self, chain=_longest_safe_chain(runs()))

    @abstractmethod
    def add_pairs(self, sums: Value, shorts: Value) -> Value:
        """Add two neighbouring int16 lanes to each int32 lane."""

    @abstractmethod
    def join_pairs(self, low: Value, high: Value) -> Value:
        """The sums of neighbouring int16 lanes, of two vectors in turn."""


@dataclass(frozen=True)
class _Chained(Dot):
    """Sums a chain of products in 16 bits, then adds neighbouring lanes twice."""

    target: Neon
    temporaries = 3

    def prepare(self, pixels: Value) -> Pieces:
        # Knowing that both halves are equal, LLVM would copy each weight's high half down.
        return (self.target.settle(pixels),)

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        products = [
            map(self.target.multiply_bytes, pixel.view(I8).split(8), weight.view(I8).split(8))
            for (pixel,), (weight,) in zip(pixels, weights, strict=True)
        ]
        halves = [reduce(add, half) for half in zip(*products, strict=True)]
        return self.target.settle(self.target.add_pairs(sums, self.target.join_pairs(*halves)))


@dataclass(frozen=True)
class ByLane(Sweep):
    """Each multiply names one word of a pixel's vector. `multiply` is (sums, weights, word)."""

    multiply: Callable[[Value, Value, Value], Value]

    def steps(self, pixels: int, columns: int, words: int) -> Iterator[Step]:
        for word, column, pixel in product(range(words), range(columns), range(pixels)):
            number, lane = divmod(word, self.read_words)
            total = Sum(pixel, column)
            reads = Read(word * columns + column), Read(number, (pixel,))
            yield Step(total, partial(self._add, lane), (total, *reads))

    def _add(self, lane: int, sums: Value, weights: Value, words: Value) -> Value:
        return self.multiply(sums, weights, words.view(sums.type).pick([lane] * sums.type.lanes))


def add_products(sums: Value, weights: Value, word: Value) -> Value:
    return sums + weights.view(F32) * word


def _views(words: int) -> Array:
    """(words, halves, channels): which pair of a run's bytes each lane holds, view by view.

    Swapping neighbours shows every channel all eight pairs of a vector in four views. Half a vector
    at the end of a run is first copied to the other half, and takes two.
    """
    whole = np.arange(8) ^ np.array([[0], [1], [3], [2]])
    half = np.array([0, 1, 2, 3, 2, 3, 0, 1]) ^ np.array([[0], [1]])
    views = [(whole if word + 4 <= words else half) + 2 * word for word in range(0, words, 4)]
    return np.concatenate(views).reshape(words, 2, -1)


def _longest_safe_chain(runs: Array) -> int:
    pairs = in_words(runs, 2, axis=2).reshape(*runs.shape[:2], -1, 2)
    # Any channel may come to lie in any lane.
    orders = _views(pairs.shape[2] // 2).reshape(-1, 4).T
    # In pieces, a chain that is too long is soon found out, and a huge layer needs little memory.
    pieces = np.array_split(pairs, min(-(-pairs.size // _PIECE), len(pairs)))

    def is_safe(chain: int) -> bool:
        # Where chains end with a vector or its half, all lanes sum the same products.
        distinct = orders[:1] if chain in (2, 4, 8) else orders
        ordered = (piece.take(order, axis=2) for piece in pieces for order in distinct)
        return all(fits_shorts(in_words(x, 2 * chain, axis=2), axis=3) for x in ordered)

    return next(filter(is_safe, _CHAINS), 1)


@dataclass(frozen=True)
class _Widening(Sweep):
    """Half of a pixel's vector is four pairs of bytes, which go to a column's four channels.

    The pixel is shuffled rather than broadcast, and the weights are packed to match. Each channel
    sums `chain` words in two 16-bit lanes, and one instruction then adds both to its 32-bit sum.
    """

    target: Neon
    chain: int
    word_group = registers_per_sum = multiplies_per_word = 2
    pixel_cost = 1

    @property
    def period(self) -> int:
        return math.lcm(self.read_words, self.chain)

    def pack(self, weights: Array) -> Array:
        runs, words, columns, lanes, _ = weights.shape
        pairs = in_words(weights, 2).transpose(0, 2, 1, 4, 3, 5)
        pairs = pairs.reshape(runs, columns, -1, lanes, 2)
        owners = np.array(
            [[self._column(x, half, columns) for half in range(2)] for x in range(columns)]
        )
        return np.asarray(pairs[:, owners[..., None], _views(words)[:, None], np.arange(lanes)])

    def _column(self, vector: int, half: int, columns: int) -> int:
        """A vector's halves serve different columns, so that neither waits for the other."""
        return (vector + half * (columns // 2)) % columns

    def steps(self, pixels: int, columns: int, words: int) -> Iterator[Step]:
        views = _views(words).reshape(words, -1)
        products: Counter[Sum] = Counter()
        for word, vector, pixel in product(range(words), range(columns), range(pixels)):
            read = Read(word // self.read_words, (pixel,))
            if vector == 0 and word % self.read_words == 0 and word + self.read_words > words:
                yield Step(read, partial(_shuffled, views[word] % 8), (read,))
            for half in range(2):
                shorts = Sum(pixel, self._column(vector, half, columns), partial=True)
                if products[shorts] == 2 * self.chain:
                    yield self._widen(shorts)
                    products[shorts] = 0
                weights, so_far = Read(word * columns + vector), [shorts] * (products[shorts] > 0)
                yield Step(shorts, partial(self._multiply, half), (weights, read, *so_far))
                products[shorts] = products.pop(shorts, 0) + 1
            if vector == columns - 1 and (word + 1) % self.read_words and word + 1 < words:
                swap = views[word, 0] ^ views[word + 1, 0]
                yield Step(read, partial(_shuffled, np.arange(8) ^ swap), (read,))
        # The counter lists them from the first finished to the last.
        yield from map(self._widen, products)

    def _widen(self, shorts: Sum) -> Step:
        total = replace(shorts, partial=False)
        return Step(total, self.target.add_pairs, (total, shorts))

    def _multiply(self, half: int, weights: Value, pixel: Value, *so_far: Value) -> Value:
        halves = (x.view(I8).pick(range(8 * half, 8 * half + 8)) for x in (weights, pixel))
        return reduce(add, so_far, self.target.multiply_bytes(*halves))


def _shuffled(pairs: Array, pixel: Value) -> Value:
    if pairs[0] % 2 == 0:
        # Whole words move, which on 32-bit Arm LLVM would not notice.
        return pixel.pick((pairs[::2] // 2).tolist())
    return pixel.view(I16).pick(pairs.tolist()).view(I32)
