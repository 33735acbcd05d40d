"""AArch64 NEON: plain, with the dot product, and with the int8 matrix multiply."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from falconet.compiler.code import I8, I16, I32, VOID, Code, Type, Value, join
from falconet.compiler.targets.base import Dot, Pieces
from falconet.compiler.targets.neon import YIELD_HINT, ByLane, Neon, add_products
from falconet.compiler.targets.sweep import Read, Step, Sum, Sums, Sweep
from falconet.graph.graph import Array

# The first halves of two vectors of words, and their second halves.
_ZIPPED = ([0, 1, 4, 5], [2, 3, 6, 7])
# Where each feature is reported: Linux's getauxval key and bit, and the name of Apple's sysctl.
LINUX_FEATURE_BITS = {"dotprod": (16, 20), "i8mm": (26, 13)}
APPLE_FEATURE_NAMES = {
    "dotprod": "hw.optional.arm.FEAT_DotProd",
    "i8mm": "hw.optional.arm.FEAT_I8MM",
}


def _host_has(feature: str) -> bool:
    """LLVM reports neither feature on Linux, so the system is asked."""
    if sys.platform == "darwin":
        found, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        name = APPLE_FEATURE_NAMES[feature].encode()
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(found), ctypes.byref(size), None, None)
        return bool(found.value)
    key, bit = LINUX_FEATURE_BITS[feature]
    return sys.platform != "win32" and bool(ctypes.CDLL(None).getauxval(key) >> bit & 1)


def _neon(name: str, result: Type, *arguments: Value) -> Value:
    return arguments[0].code.call(result, f"llvm.aarch64.neon.{name}", *arguments)


def _sdot(sums: Value, weights: Value, pixels: Value) -> Value:
    return _neon("sdot.v4i32.v16i8", sums.type, sums, weights.view(I8), pixels.view(I8))


def _smmla(half: int, sums: Value, pixels: Value, weights: Value) -> Value:
    pixels = pixels.pick(range(4 * half, 4 * half + 4))
    return _neon("smmla.v4i32.v16i8", sums.type, sums, pixels.view(I8), weights.view(I8))


@dataclass(frozen=True)
class AArch64(Neon):
    architecture = "aarch64"

    def host_has_features(self) -> bool:
        return all(map(_host_has, self.features))

    @property
    def widens_products(self) -> bool:
        return "dotprod" not in self.features

    def byte_dot(self, runs: Array) -> Dot:
        return super().byte_dot(runs) if self.widens_products else _Sdot(self)

    def byte_sweep(self, runs: Callable[[], Array], pixels: int) -> Sweep:
        if self.widens_products:
            return super().byte_sweep(runs, pixels)
        if "i8mm" in self.features and pixels > 1 and runs().shape[2] > 1:
            return _Matrices(read_words=4, spare=4, target=self)
        return ByLane(read_words=4, spare=6, multiply=_sdot)

    def float_sweep(self) -> Sweep:
        if self.features:
            return ByLane(read_words=4, spare=6, multiply=add_products)
        # The Cortex-A53 wants its loads in long bursts, even at the price of a smaller tile.
        return ByLane(read_words=4, spare=11, multiply=add_products, in_bursts=True)

    def multiply_bytes(self, a: Value, b: Value) -> Value:
        return _neon("smull.v8i16", I16.times(8), a, b)

    def add_pairs(self, sums: Value, shorts: Value) -> Value:
        return sums + _neon("saddlp.v4i32.v8i16", sums.type, shorts)

    def join_pairs(self, low: Value, high: Value) -> Value:
        return _neon("addp.v8i16", low.type, low, high)

    def shift_left(self, values: Value, counts: Value) -> Value:
        return _neon("sqshl.v4i32", values.type, values, counts)

    def narrow(self, low: Value, high: Value) -> Value:
        name, result = ("sqxtn", I16.times(4)) if low.type.bits == 32 else ("sqxtun", I8.times(8))
        return join([_neon(f"{name}.{result.suffix}", result, half) for half in (low, high)])

    def round(self, floats: Value) -> Value:
        return _neon("fcvtns.v4i32.v4f32", I32.times(4), floats)

    def pause(self, code: Code) -> None:
        code.call(VOID, "llvm.aarch64.hint", code.constant(I32, YIELD_HINT))

    def _multiply_high(self, a: Value, b: Value) -> Value:
        return _neon("sqrdmulh.v8i16", a.type, a, b)


class _Sdot(Dot):
    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        for (pixel,), (weight,) in zip(pixels, weights, strict=True):
            sums = _sdot(sums, weight, pixel)
        return sums


@dataclass(frozen=True)
class _Matrices(Sweep):
    """Two words of two pixels times two channels, in one instruction.

    Of a pair of pixels' two registers for a column, each holds two of its channels for both pixels.
    """

    target: Neon
    word_group = pixel_group = 2
    multiplies_per_word = pixel_cost = 0.5

    def pack(self, weights: Array) -> Array:
        return weights.reshape(-1, 2, *weights.shape[2:]).transpose(0, 2, 3, 1, 4)

    def prepare(self, pixels: Sequence[Value]) -> Value:
        first, second = pixels
        # LLVM makes the first halves in place, so that must come last.
        later = self.target.settle(first.pick(_ZIPPED[1], second))
        return join([self.target.settle(first).pick(_ZIPPED[0], second), later])

    def start(self, columns: Sequence[Value], pixels: int) -> Sums:
        halves = [[x.pick([first, first + 1] * 2) for x in columns] for first in (0, 2)]
        return halves * (pixels // 2)

    def steps(self, pixels: int, columns: int, words: int) -> Iterator[Step]:
        weights = product(range(words // 2), range(columns), range(2))
        for number, (group, column, half) in enumerate(weights):
            for pixel in range(0, pixels, 2):
                total = Sum(pixel + half, column)
                yield Step(
                    total,
                    partial(_smmla, group % 2),
                    (total, Read(group // 2, (pixel, pixel + 1)), Read(number)),
                )

    def finish(self, registers: Sums) -> Sums:
        return [
            [a.pick(lanes, b) for a, b in zip(low, high, strict=True)]
            for low, high in zip(registers[::2], registers[1::2], strict=True)
            for lanes in _ZIPPED
        ]


ARM_TARGETS = (
    AArch64("neon-i8mm", "generic", ("dotprod", "i8mm"), vector_bytes=16, registers=32),
    AArch64("neon-dot", "generic", ("dotprod",), vector_bytes=16, registers=32),
    AArch64("neon", "generic", (), vector_bytes=16, registers=32),
)
