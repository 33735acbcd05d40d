"""32-bit Arm with NEON and hard floats, from the Cortex-A8 on.

The oldest of these cores have no fused multiply-add and no integer division, and the code must not
need a compiler's run-time library in their place.
"""

from dataclasses import dataclass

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
from falconet.compiler.targets.neon import YIELD_HINT, ByLane, Neon, add_products
from falconet.compiler.targets.sweep import Sweep

# Adding this leaves a float's nearest whole number in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# An int64 is converted in two parts, of which the lower has this many bits.
_LOW_BITS = 31


def _neon(name: str, result: Type, *arguments: Value) -> Value:
    return arguments[0].code.call(result, f"llvm.arm.neon.{name}.{result.suffix}", *arguments)


class _Armv7Dialect(Dialect):
    def combine(self, result: Type, operation: str, a: Value, b: Value) -> Value:
        if a.type.lanes and a.type.element == F32.element and a.code.needs_denormals:
            # NEON counts denormals as zero, so exact arithmetic takes the scalar unit.
            lanes = [
                self.combine(result.times(0), operation, a.lane(lane), b.lane(lane))
                for lane in range(a.type.lanes)
            ]
            return a.code.vector_of(lanes)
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
        return code.vector_of([x for x, _ in pairs]), code.vector_of([x for _, x in pairs])
    zeros = code.call(a.type, f"llvm.ctlz.{a.type.suffix}", a | 1, code.constant(BOOL, 0))
    quotient, rest = code.variable(a.like(0)), code.variable(a)
    with code.walk(a.type.bits - zeros, (a.type.bits - 1 - zeros, -1)) as (place,):
        fits = code.emit(BOOL, f"icmp uge {rest.get().shift_in_zeros(place)}, {b.name}")
        rest.set(code.select(fits, rest.get() - (b << place), rest.get()))
        quotient.set(quotient.get() << 1 | fits.to(a.type, unsigned=True))
    return quotient.get(), rest.get()


@dataclass(frozen=True)
class Armv7(Neon):
    architecture = "armv7"
    dialect = _Armv7Dialect(I32)
    loads_from_offsets = False

    @property
    def triple(self) -> str:
        return "armv7-unknown-linux-gnueabihf"

    @property
    def is_host_architecture(self) -> bool:
        # Python's runtime passes 64-bit pointers, so this target is for export alone.
        return False

    def float_sweep(self) -> Sweep:
        # A lane is taken from a register of half the size.
        return ByLane(read_words=2, spare=3, multiply=add_products)

    def multiply_bytes(self, a: Value, b: Value) -> Value:
        return _neon("vmulls", I16.times(8), a, b)

    def add_pairs(self, sums: Value, shorts: Value) -> Value:
        return sums.code.call(sums.type, "llvm.arm.neon.vpadals.v4i32.v8i16", sums, shorts)

    def join_pairs(self, low: Value, high: Value) -> Value:
        return join([_neon("vpadd", I16.times(4), *half.split(4)) for half in (low, high)])

    def shift_left(self, values: Value, counts: Value) -> Value:
        return _neon("vqshifts", values.type, values, counts)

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
        code.call(VOID, "llvm.arm.hint", code.constant(I32, YIELD_HINT))

    def _multiply_high(self, a: Value, b: Value) -> Value:
        return _neon("vqrdmulh", a.type, a, b)


ARMV7 = Armv7("armv7", "generic", ("neon",), vector_bytes=16, registers=16)
