"""AArch64 NEON: plain, with the dot product, and with the int8 matrix multiply."""

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from falconet.compiler.code import I8, I16, I32, VOID, Code, Type, Value, join
from falconet.compiler.targets.base import Dot, Pieces, Target
from falconet.graph.graph import Array
from falconet.graph.headroom import longest_chain

_YIELD_HINT = 1
# A longer chain's weights would not stay in registers.
_LONGEST_CHAIN = 4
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


@dataclass(frozen=True)
class Neon(Target):
    architecture = "aarch64"
    vector_constraint = "w"
    byte_offset = 128

    def host_has_features(self) -> bool:
        return all(map(_host_has, self.features))

    def byte_dot(self, runs: Array) -> Dot:
        if "dotprod" in self.features:
            return _Sdot(self)
        # Signed bytes are half the size, so one pair of products always fits 16 bits.
        return _Chained(self, max(longest_chain(runs, _LONGEST_CHAIN), 1))

    def narrow(self, low: Value, high: Value) -> Value:
        name, result = ("sqxtn", I16.times(4)) if low.type.bits == 32 else ("sqxtun", I8.times(8))
        return join([_neon(f"{name}.{result.suffix}", result, half) for half in (low, high)])

    def round(self, floats: Value) -> Value:
        return _neon("fcvtns.v4i32.v4f32", I32.times(4), floats)

    def pause(self, code: Code) -> None:
        code.call(VOID, "llvm.aarch64.hint", code.constant(I32, _YIELD_HINT))

    def _multiply_high(self, a: Value, b: Value) -> Value:
        return _neon("sqrdmulh.v8i16", a.type, a, b)


class _Sdot(Dot):
    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        for (pixel,), (weight,) in zip(pixels, weights, strict=True):
            sums = _neon("sdot.v4i32.v16i8", sums.type, sums, weight.view(I8), pixel.view(I8))
        return sums


class _Chained(Dot):
    """Sums a chain of products in 16 bits, then adds neighbouring lanes twice."""

    temporaries = 3

    def prepare(self, pixels: Value) -> Pieces:
        # Knowing that both halves are equal, LLVM would copy each weight's high half down.
        return (self.target.settle(pixels),)

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        products = [
            [
                _neon("smull.v8i16", I16.times(8), *half)
                for half in zip(pixel.view(I8).split(8), weight.view(I8).split(8), strict=True)
            ]
            for (pixel,), (weight,) in zip(pixels, weights, strict=True)
        ]
        halves = [reduce(add, half) for half in zip(*products, strict=True)]
        pairs = _neon("addp.v8i16", I16.times(8), *halves)
        return self.target.settle(sums + _neon("saddlp.v4i32.v8i16", sums.type, pairs))


ARM_TARGETS = (
    Neon("neon-i8mm", "generic", ("dotprod", "i8mm"), vector_bytes=16, registers=32),
    Neon("neon-dot", "generic", ("dotprod",), vector_bytes=16, registers=32),
    Neon("neon", "generic", (), vector_bytes=16, registers=32),
)
