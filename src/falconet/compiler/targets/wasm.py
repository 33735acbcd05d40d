"""WebAssembly's standard SIMD. Relaxed SIMD is left out, since its results vary by machine."""

from dataclasses import dataclass

import numpy as np

from falconet.compiler.code import I8, I16, I32, I64, POINTER, Code, Dialect, Operand, Type, Value
from falconet.compiler.targets.base import Dot, Target, WidenedDot
from falconet.graph.graph import Array

# For the linker. Placed first, a stack that overflows traps instead of spoiling the data.
STACK_FLAGS = ("--stack-first", "-z", f"stack-size={2**20}")
# Floats near this one are whole numbers, and count up in their low bits.
_ROUNDER = np.float32(1.5 * 2**23)


def _simd(name: str, result: Type, *arguments: Value) -> Value:
    return arguments[0].code.call(result, f"llvm.wasm.{name}", *arguments)


@dataclass(frozen=True, slots=True, eq=False)
class _Displaced(Value):
    """A pointer that is a constant `distance` past `base`."""

    base: Value
    distance: int


class _Addressing(Dialect):
    """A load adds its constant offset for free, but only if LLVM knows that the sum cannot wrap."""

    def offset(self, pointer: Value, amount: Operand) -> Value:
        if isinstance(amount, Value) and isinstance(pointer, _Displaced):
            return pointer.base + amount + pointer.distance
        if isinstance(amount, Value) or amount < 0:
            return self.cursor(super().offset(pointer, amount))
        base, distance = pointer, int(amount)
        if isinstance(pointer, _Displaced):
            base, distance = pointer.base, distance + pointer.distance
        moved = base.code.emit(POINTER, f"getelementptr inbounds i8, {base}, i32 {distance}")
        return _Displaced(base.code, POINTER, moved.name, base, distance)

    def cursor(self, value: Value) -> Value:
        # Seeing through a pointer, LLVM would rewrite the loop's addresses and forget that.
        if value.type != POINTER:
            return value
        return value.code.emit(POINTER, f'call ptr asm "", "=r,0"({value})')


@dataclass(frozen=True)
class Wasm(Target):
    architecture = "wasm32"
    dialect = _Addressing(I32)
    vector_constraint = "r"
    broadcasts_from_offsets = True
    multiplies_bytes = False
    shifts_each_lane = False
    loads_early = True

    @property
    def triple(self) -> str:
        return "wasm32-unknown-unknown"

    def float_dot(self, fused: bool) -> Dot:
        return super().float_dot(False)

    def byte_dot(self, runs: Array) -> Dot:
        return WidenedDot(self)

    def multiply_pairs(self, a: Value, b: Value) -> Value:
        return _simd("dot", I32.times(4), a, b)

    def narrow(self, low: Value, high: Value) -> Value:
        if low.type.bits == 32:
            return _simd("narrow.signed.v8i16.v4i32", I16.times(8), low, high)
        return _simd("narrow.unsigned.v16i8.v8i16", I8.times(16), low, high)

    def round(self, floats: Value) -> Value:
        # On x86, engines spend eight instructions on a rounding and a saturating conversion.
        shifted = floats.code.maximum((floats + float(_ROUNDER)).view(I32), 0)
        return shifted - int(_ROUNDER.view(np.int32))

    def pause(self, code: Code) -> None:
        """There is only one thread."""

    def settle(self, vector: Value) -> Value:
        # The engine, not LLVM, orders the instructions and allocates the registers.
        return vector

    def extract(self, vector: Value, lanes: range) -> Value:
        # Engines store a half in one instruction, but take five to shuffle it down first.
        half = 64 // vector.type.bits
        if len(lanes) == half and lanes.start % half == vector.type.lanes % half == 0:
            return vector.view(I64).lane(lanes.start // half)
        return super().extract(vector, lanes)

    def _multiply_high(self, a: Value, b: Value) -> Value:
        return _simd("q15mulr.sat.signed", a.type, a, b)


_FEATURES = ("simd128", "bulk-memory", "nontrapping-fptoint", "sign-ext")
# The registers are those that V8 hands out on x86-64.
WASM = Wasm("wasm", "mvp", _FEATURES, vector_bytes=16, registers=15)
