"""A small writer of LLVM IR: typed values with Python's operators, loops and variables.

It writes text directly. llvmlite's own builder would take longer than LLVM takes to compile it.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from falconet.compiler.values import (
    BOOL,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    POINTER,
    VOID,
    Dialect,
    Operand,
    Type,
    Value,
    join,
)

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "POINTER",
    "VOID",
    "Code",
    "Dialect",
    "Operand",
    "Type",
    "Value",
    "Variable",
    "join",
]


@dataclass(frozen=True, slots=True)
class Variable:
    """A value that changes in a loop. It ends up in a register."""

    slot: Value
    type: Type

    def get(self) -> Value:
        return self.slot.code.emit(self.type, f"load {self.type}, {self.slot}")

    def set(self, value: Value) -> None:
        self.slot.code.do(f"store {value}, {self.slot}")

    def add(self, amount: Operand) -> None:
        self.set(self.get() + amount)


class Code:
    """The body of one function. With `fused`, a float multiply and add may be rounded once."""

    def __init__(
        self, parameters: Sequence[Type], fused: bool = False, dialect: Dialect | None = None
    ) -> None:
        self.dialect = dialect or Dialect()
        self.parameters = [Value(self, type, f"%p{index}") for index, type in enumerate(parameters)]
        self.float_flags = " contract" if fused else ""
        self.needs_denormals = not fused
        self.declarations: set[str] = set()
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def definition(self, name: str, exported: bool = False) -> str:
        linkage = "" if exported else "internal "
        header = f"define {linkage}void @{name}({_listed(self.parameters)}) #0 {{"
        return "\n".join([header, *self._slots, *self._lines, "ret void\n}\n"])

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def constant(self, type: Type, number: float) -> Value:
        if type.is_float:
            (rounded,) = (
                struct.unpack("f", struct.pack("f", number)) if type.bits == 32 else (number,)
            )
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            text = str(int(number))
        return Value(self, type, f"splat ({type.element} {text})" if type.lanes else text)

    def constants(self, element: Type, numbers: Iterable[float]) -> Value:
        lanes = [self.constant(element, number) for number in numbers]
        return Value(self, element.times(len(lanes)), f"<{_listed(lanes)}>")

    def vector_of(self, lanes: Sequence[Value]) -> Value:
        vector = Value(self, lanes[0].type.times(len(lanes)), "poison")
        for index, lane in enumerate(lanes):
            vector = self.emit(vector.type, f"insertelement {vector}, {lane}, i32 {index}")
        return vector

    def call(self, result: Type, name: str, *arguments: Value) -> Value:
        """Call an LLVM intrinsic."""
        self.declarations.add(f"declare {result} @{name}({_listed(x.type for x in arguments)})")
        instruction = f"call {result} @{name}({_listed(arguments)})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return Value(self, VOID, "")

    def call_own(self, function: str, *arguments: Value) -> None:
        """Call a function of the same module."""
        self.do(f"call void @{function}({_listed(arguments)})")

    def call_one_of(self, functions: Sequence[str], index: Value, *arguments: Value) -> None:
        labels, after = [self._label() for _ in functions], self._label()
        cases = " ".join(f"{index.like(case)}, label %{label}" for case, label in enumerate(labels))
        self.do(f"switch {index}, label %{after} [{cases}]")
        for label, function in zip(labels, functions, strict=True):
            self.do(f"{label}:")
            self.call_own(function, *arguments)
            self.do(f"br label %{after}")
        self.do(f"{after}:")

    def lanewise(self, name: str, first: Value, *others: Operand) -> Value:
        """Call an intrinsic of one type throughout, such as "sqrt" or "umax"."""
        return self.call(
            first.type, f"llvm.{name}.{first.type.suffix}", first, *map(first.like, others)
        )

    def load(self, type: Type, pointer: Value, again: bool = False, align: int = 1) -> Value:
        """`again` keeps LLVM from holding an earlier load of this address in a scarce register."""
        return self.emit(type, f"load {'volatile ' * again}{type}, {pointer}, align {align}")

    def store(self, value: Value, pointer: Value) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    def prefetch(self, pointer: Value) -> None:
        read, second_level, data = (self.constant(I32, flag) for flag in (0, 2, 1))
        self.call(VOID, "llvm.prefetch.p0", pointer, read, second_level, data)

    def select(self, condition: Value, chosen: Value, otherwise: Operand) -> Value:
        return self.emit(chosen.type, f"select {condition}, {chosen}, {chosen.like(otherwise)}")

    def maximum(self, a: Value, b: Operand) -> Value:
        return self.select(a > b, a, b) if a.type.is_float else self.lanewise("smax", a, b)

    def minimum(self, a: Value, b: Operand) -> Value:
        return self.select(a < b, a, b) if a.type.is_float else self.lanewise("smin", a, b)

    def clamp(self, value: Value, low: Operand, high: Operand) -> Value:
        return self.minimum(self.maximum(value, low), high)

    def power_of_two(self, exponent: Value) -> Value:
        return ((exponent.to(I32) + 127) << 23).view(F32)

    def exponent(self, x: Value) -> Value:
        return ((x.view(I32) >> 23) - 127).to(F32)

    def square_root(self, x: Value) -> Value:
        return self.lanewise("sqrt", x)

    def stack(self, type: Type, count: int = 1) -> Value:
        """The address of room for `count` values."""
        slot = Value(self, POINTER, f"%v{next(self._numbers)}")
        self._slots.append(
            f"{slot.name} = alloca {type}" + f", i32 {count}, align 64" * (count > 1)
        )
        return slot

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self.stack(initial.type), initial.type)
        variable.set(initial)
        return variable

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def narrowed(self, number: Value) -> Value:
        """A count or an offset as wide as a pointer, which is quicker on a 32-bit CPU."""
        return number.to(self.dialect.index)

    @contextmanager
    def loop(self, count: Value | int) -> Iterator[Value]:
        """Run the body `count` times, which must be at least once, with an int64 index from 0."""
        if count == 1:
            yield self.constant(I64, 0)
            return
        count = self.narrowed(count) if isinstance(count, Value) else count
        counter = self.variable(self.constant(self.dialect.index, 0))
        top, after = self._label(), self._label()
        self.do(f"br label %{top}\n{top}:")
        index = counter.get()
        yield index.to(I64, unsigned=True)
        counter.set(following := index + 1)
        self.do(f"br {following.equals(count)}, label %{after}, label %{top}\n{after}:")

    @contextmanager
    def walk(
        self, count: Value | int, *cursors: tuple[Value, Value | int]
    ) -> Iterator[list[Value]]:
        """A loop in which each (start, step) cursor moves on by its step."""
        variables = [self.variable(start) for start, _ in cursors]
        with self.loop(count):
            yield [self.dialect.cursor(variable.get()) for variable in variables]
            for variable, (_, step) in zip(variables, cursors, strict=True):
                variable.add(step)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._label(), self._label()
        self.do(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that ends at `leave` with the label that this gives."""
        top, after = self._label(), self._label()
        self.do(f"br label %{top}\n{top}:")
        yield after
        self.do(f"br label %{top}\n{after}:")

    def leave(self, label: str, condition: Value) -> None:
        onward = self._label()
        self.do(f"br {condition}, label %{label}, label %{onward}\n{onward}:")


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
