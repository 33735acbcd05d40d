"""The typed values that code.py writes LLVM IR with, and their arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from falconet.compiler.code import Code

_BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "float": 32, "double": 64}


class Type(NamedTuple):
    """A scalar, or with `lanes` a vector."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    def times(self, lanes: int) -> "Type":
        return Type(self.element, lanes)

    @property
    def bits(self) -> int:
        return _BITS[self.element]

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """How the type is spelled in the name of an overloaded intrinsic."""
        return (
            f"v{self.lanes}" if self.lanes else ""
        ) + f"{'f' if self.is_float else 'i'}{self.bits}"


VOID, BOOL, POINTER = Type("void"), Type("i1"), Type("ptr")
I8, I16, I32, I64 = Type("i8"), Type("i16"), Type("i32"), Type("i64")
F32, F64 = Type("float"), Type("double")


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """Integers are signed, except in // and %. Adding to a pointer counts bytes."""

    code: "Code"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Operand") -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def _binary(self, integer: str, floating: str, other: "Operand") -> "Value":
        operation = floating + self.code.float_flags if self.type.is_float else integer
        return self.code.dialect.combine(self.type, operation, self, self.like(other))

    def __add__(self, other: "Operand") -> "Value":
        if self.type != POINTER:
            return self._binary("add", "fadd", other)
        if other == 0:
            return self
        return self.code.dialect.offset(self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Operand") -> "Value":
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._binary("", "fdiv", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __floordiv__(self, other: "Operand") -> "Value":
        return self._binary("udiv", "", other)

    def __mod__(self, other: "Operand") -> "Value":
        return self._binary("urem", "", other)

    def __and__(self, other: "Operand") -> "Value":
        return self._binary("and", "", other)

    def __or__(self, other: "Operand") -> "Value":
        return self._binary("or", "", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self._binary("xor", "", other)

    def __lshift__(self, other: "Operand") -> "Value":
        return self._binary("shl", "", other)

    def __rshift__(self, other: "Operand") -> "Value":
        return self._binary("ashr", "", other)

    def shift_in_zeros(self, other: "Operand") -> "Value":
        return self._binary("lshr", "", other)

    def _compare(self, integer: str, floating: str, other: "Operand") -> "Value":
        test = f"fcmp {floating}" if self.type.is_float else f"icmp {integer}"
        return self.code.dialect.combine(BOOL.times(self.type.lanes), test, self, self.like(other))

    def __lt__(self, other: "Operand") -> "Value":
        return self._compare("slt", "olt", other)

    def __gt__(self, other: "Operand") -> "Value":
        return self._compare("sgt", "ogt", other)

    def equals(self, other: "Operand") -> "Value":
        return self._compare("eq", "oeq", other)

    def to(self, element: Type, unsigned: bool = False) -> "Value":
        """Convert each lane's number. Floats truncate on their way to integers."""
        source, result = self.type, element.times(self.type.lanes)
        if source == result:
            return self
        if source.is_float != result.is_float:
            operation = "fptosi" if source.is_float else "sitofp"
        elif source.is_float:
            operation = "fpext" if source.bits < result.bits else "fptrunc"
        else:
            operation = "trunc" if source.bits > result.bits else "zext" if unsigned else "sext"
        return self.code.dialect.convert(result, operation, self)

    def view(self, element: Type) -> "Value":
        """The same bits, as lanes of another type."""
        result = element.times(self.type.lanes * self.type.bits // element.bits)
        return (
            self if result == self.type else self.code.emit(result, f"bitcast {self} to {result}")
        )

    def lane(self, index: int) -> "Value":
        return self.code.emit(self.type.times(0), f"extractelement {self}, i32 {index}")

    def splat(self, lanes: int) -> "Value":
        one = self.type.times(1)
        return self.code.emit(one, f"insertelement {one} poison, {self}, i32 0").pick([0] * lanes)

    def pick(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """A vector of the given lanes, which count on into `other`. Lane -1 holds anything."""
        lanes = list(lanes)
        if lanes == list(range(self.type.lanes)):
            return self
        mask = ", ".join("i32 poison" if lane < 0 else f"i32 {lane}" for lane in lanes)
        second = other or f"{self.type} poison"
        result = self.type.times(len(lanes))
        return self.code.emit(
            result, f"shufflevector {self}, {second}, {I32.times(len(lanes))} <{mask}>"
        )

    def resized(self, lanes: int) -> "Value":
        """Cut to `lanes`, or extended with lanes that hold anything."""
        return self.pick(lane if lane < self.type.lanes else -1 for lane in range(lanes))

    def split(self, lanes: int) -> list["Value"]:
        return [
            self.pick(range(start, start + lanes)) for start in range(0, self.type.lanes, lanes)
        ]


Operand = Value | float


def join(vectors: Sequence[Value]) -> Value:
    """Vectors of one element type, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    left, right = join(vectors[:half]), join(vectors[half:])
    size = max(left.type.lanes, right.type.lanes)
    lanes = [*range(left.type.lanes), *range(size, size + right.type.lanes)]
    return left.resized(size).pick(lanes, right.resized(size))


@dataclass(frozen=True)
class Dialect:
    """How a CPU's arithmetic is written. `index` is the integer that is as wide as a pointer."""

    index: Type = I64

    def combine(self, result: Type, operation: str, a: Value, b: Value) -> Value:
        return a.code.emit(result, f"{operation} {a}, {b.name}")

    def convert(self, result: Type, operation: str, value: Value) -> Value:
        return value.code.emit(result, f"{operation} {value} to {result}")

    def offset(self, pointer: Value, amount: Operand) -> Value:
        typed = amount if isinstance(amount, Value) else f"i64 {amount}"
        return pointer.code.emit(POINTER, f"getelementptr i8, {pointer}, {typed}")

    def cursor(self, value: Value) -> Value:
        """A loop's cursor, as the body should use it."""
        return value
