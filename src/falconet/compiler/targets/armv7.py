"""32-bit Arm with NEON and hard floats, from the Cortex-A8 on.

The oldest of these cores have no fused multiply-add and no integer division, and the code must not
need a compiler's run-time library in their place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from falconet.compiler.code import (
    BOOL,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    VOID,
    Code,
    Dialect,
    Type,
    Value,
    join,
)
from falconet.compiler.targets.base import Dot, Pieces, Target
from falconet.graph.graph import Array
from falconet.graph.headroom import longest_chain

_YIELD_HINT = 1
_LONGEST_CHAIN = 3
# Adding this leaves a float's nearest whole number in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# An int64 is converted in two parts, of which the lower has this many bits.
_LOW_BITS = 31


def _neon(name: str, result: Type, *arguments: Value) -> Value:
    return arguments[0].code.call(result, f"llvm.arm.neon.{name}.{result.suffix}", *arguments)


class _Armv7Dialect(Dialect):
    def combine(self, result: Type, operation: str, a: Value, b: Value) -> Value:
        if a.type.lanes and a.type.element == F32.element and not a.code.float_flags:
            # NEON counts denormals as zero, so exact arithmetic takes the scalar unit.
            lanes = [
                self.combine(result.times(0), operation, a.lane(lane), b.lane(lane))
                for lane in range(a.type.lanes)
            ]
            return _vector(lanes)
        if operation in ("udiv", "urem") and not _is_easy_divisor(b):
            return _divide(a, b)[operation == "urem"]
        return super().combine(result, operation, a, b)

    def convert(self, result: Type, operation: str, value: Value) -> Value:
        if operation == "sitofp" and value.type.bits == 64:
            high, low = (x.to(I32).to(F64) for x in (value >> _LOW_BITS, value & 2**_LOW_BITS - 1))
            return (high * 2.0**_LOW_BITS + low).to(result)
        if operation == "fptosi" and result.bits == 64:
            high = (value.to(F64) * 0.5**_LOW_BITS).to(I32)
            low = (value.to(F64) - high.to(F64) * 2.0**_LOW_BITS).to(I32)
            return (high.to(I64) << _LOW_BITS) + low.to(I64)
        return super().convert(result, operation, value)


def _vector(lanes: Sequence[Value]) -> Value:
    code, type = lanes[0].code, lanes[0].type.times(len(lanes))
    vector = Value(code, type, "poison")
    for index, lane in enumerate(lanes):
        vector = code.emit(type, f"insertelement {vector}, {lane}, i32 {index}")
    return vector


def _is_easy_divisor(divisor: Value) -> bool:
    """Whether LLVM divides by this with a multiply or a shift."""
    if divisor.name.startswith("%"):
        return False
    return divisor.type != I64 or int(divisor.name).bit_count() == 1


def _divide(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient and the remainder, by long division."""
    code = a.code
    if a.type.lanes:
        pairs = [_divide(a.lane(lane), b.lane(lane)) for lane in range(a.type.lanes)]
        return _vector([x for x, _ in pairs]), _vector([x for _, x in pairs])
    zeros = code.call(a.type, f"llvm.ctlz.{a.type.suffix}", a | 1, code.constant(BOOL, 0))
    quotient, rest = code.variable(a.like(0)), code.variable(a)
    with code.walk(a.type.bits - zeros, (a.type.bits - 1 - zeros, -1)) as (place,):
        fits = code.emit(BOOL, f"icmp uge {rest.get().shift_in_zeros(place)}, {b.name}")
        rest.set(code.select(fits, rest.get() - (b << place), rest.get()))
        quotient.set(quotient.get() << 1 | fits.to(a.type, unsigned=True))
    return quotient.get(), rest.get()


@dataclass(frozen=True)
class Armv7(Target):
    architecture = "armv7"
    dialect = _Armv7Dialect(I32)
    vector_constraint = "w"
    byte_offset = 128

    @property
    def triple(self) -> str:
        return "armv7-unknown-linux-gnueabihf"

    @property
    def is_host_architecture(self) -> bool:
        # Python's runtime passes 64-bit pointers, so this target is for export alone.
        return False

    def byte_dot(self, runs: Array) -> Dot:
        return _Chained(self, max(longest_chain(runs, _LONGEST_CHAIN), 1))

    def narrow(self, low: Value, high: Value) -> Value:
        name, result = (
            ("vqmovns", I16.times(4)) if low.type.bits == 32 else ("vqmovnsu", I8.times(8))
        )
        return join([_neon(name, result, half) for half in (low, high)])

    def round(self, floats: Value) -> Value:
        # A denormal rounds to zero anyway, so NEON may add.
        rounder = floats.like(_ROUNDER)
        total = Dialect().combine(floats.type, "fadd", floats, rounder)
        return floats.code.lanewise("ssub.sat", total.view(I32), rounder.view(I32))

    def pause(self, code: Code) -> None:
        code.call(VOID, "llvm.arm.hint", code.constant(I32, _YIELD_HINT))

    def _multiply_high(self, a: Value, b: Value) -> Value:
        return _neon("vqrdmulh", a.type, a, b)


class _Chained(Dot):
    temporaries = 3

    def accumulate(self, sums: Value, pixels: Sequence[Pieces], weights: Sequence[Pieces]) -> Value:
        products = [
            [
                _neon("vmulls", I16.times(8), *half)
                for half in zip(pixel.view(I8).split(8), weight.view(I8).split(8), strict=True)
            ]
            for (pixel,), (weight,) in zip(pixels, weights, strict=True)
        ]
        halves = [reduce(add, half) for half in zip(*products, strict=True)]
        pairs = join([_neon("vpadd", I16.times(4), *half.split(4)) for half in halves])
        return self.target.settle(
            sums.code.call(sums.type, "llvm.arm.neon.vpadals.v4i32.v8i16", sums, pairs)
        )


ARMV7 = Armv7("armv7", "generic", ("neon",), vector_bytes=16, registers=16)
