"""x86-64: AVX-512 and AVX2 with VNNI, AVX2 without it, and the SSE2 baseline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from falconet.compiler.code import I8, I16, I32, VOID, Code, Type, Value
from falconet.compiler.targets.base import Dot, Pieces, Target, WidenedDot, portable_multiply_high
from falconet.graph.graph import Array
from falconet.graph.headroom import longest_chain

# LLVM's name for each instruction, at 16, 32 and 64 bytes.
_INTRINSICS = {
    "packssdw": ("sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"),
    "packuswb": ("sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"),
    "pmaddwd": ("sse2.pmadd.wd", "avx2.pmadd.wd", ""),
    "pmaddubsw": ("", "avx2.pmadd.ub.sw", ""),
    "pmulhrsw": ("", "avx2.pmul.hr.sw", "avx512.pmul.hr.sw.512"),
    "pdpbusd": ("", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"),
    "cvtps2dq": ("sse2.cvtps2dq", "avx.cvt.ps2dq.256", "avx512.mask.cvtps2dq.512"),
}
_CURRENT_ROUNDING = 4
# MXCSR's flush-to-zero and denormals-are-zero bits.
_NO_DENORMALS = 0x8040


@dataclass(frozen=True)
class X86(Target):
    architecture = "x86_64"
    vector_constraint = "v"
    broadcasts_from_offsets = True

    @property
    def multiplies_from_memory(self) -> bool:
        return "avx2" in self.features

    def instruction(self, name: str, element: Type, *arguments: Value) -> Value:
        result = element.times(self.vector_bytes * 8 // element.bits)
        intrinsic = _INTRINSICS[name][self.vector_bytes // 32]
        return arguments[0].code.call(result, f"llvm.x86.{intrinsic}", *arguments)

    def float_dot(self, fused: bool) -> Dot:
        return super().float_dot(fused and "fma" in self.features)

    def byte_dot(self, runs: Array) -> Dot:
        if any(feature.endswith("vnni") for feature in self.features):
            return _Vnni(self)
        chain = longest_chain(runs) if "avx2" in self.features else 0
        return _Chained(self, chain) if chain else WidenedDot(self)

    def multiply_pairs(self, a: Value, b: Value) -> Value:
        return self.instruction("pmaddwd", I32, a, b)

    def narrow(self, low: Value, high: Value) -> Value:
        name, element = ("packssdw", I16) if low.type.bits == 32 else ("packuswb", I8)
        return self.instruction(name, element, low, high)

    def round(self, floats: Value) -> Value:
        if self.vector_bytes < 64:
            return self.instruction("cvtps2dq", I32, floats)
        constant = floats.code.constant
        unmasked = constant(I32.times(self.lanes), 0), constant(I16, -1)
        return self.instruction(
            "cvtps2dq", I32, floats, *unmasked, constant(I32, _CURRENT_ROUNDING)
        )

    def pause(self, code: Code) -> None:
        code.call(VOID, "llvm.x86.sse2.pause")

    @contextmanager
    def flushing_denormals(self, code: Code) -> Iterator[None]:
        before, inside = code.stack(I32), code.stack(I32)
        code.call(VOID, "llvm.x86.sse.stmxcsr", before)
        code.store(code.load(I32, before) | _NO_DENORMALS, inside)
        code.call(VOID, "llvm.x86.sse.ldmxcsr", inside)
        yield
        code.call(VOID, "llvm.x86.sse.ldmxcsr", before)

    def _multiply_high(self, a: Value, b: Value) -> Value:
        if "avx2" not in self.features:
            return portable_multiply_high(a, b)
        return self.instruction("pmulhrsw", I16, a, b)


@dataclass(frozen=True)
class _Vnni(Dot):
    target: X86

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        for (pixel,), (weight,) in zip(pixels, weights, strict=True):
            sums = self.target.instruction("pdpbusd", I32, sums, pixel.view(I8), weight.view(I8))
        return sums


@dataclass(frozen=True)
class _Chained(Dot):
    """Sums a chain of products in 16 bits. The weights must keep pmaddubsw from saturating."""

    target: X86
    temporaries = 3

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        products = (
            self.target.instruction("pmaddubsw", I16, pixel.view(I8), weight.view(I8))
            for (pixel,), (weight,) in zip(pixels, weights, strict=True)
        )
        # Added in turn, not as a tree, the products need only two registers.
        pairs = reduce(lambda total, product: self.target.settle(total + product), products)
        return self.target.settle(
            sums + self.target.instruction("pmaddwd", I32, pairs, pairs.like(1))
        )


_AVX2 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni")

X86_TARGETS = (
    X86("avx512-vnni", "x86-64-v4", _AVX512, vector_bytes=64, registers=32),
    X86("avx2-vnni", "x86-64-v3", (*_AVX2, "avxvnni"), vector_bytes=32, registers=16),
    X86("avx2", "x86-64-v3", _AVX2, vector_bytes=32, registers=16),
    X86("sse2", "x86-64", (), vector_bytes=16, registers=16),
)
