"""LLVM IR for functions that C calls: they give a result, and may leave early."""

import ctypes
import hashlib
from collections.abc import Sequence

from falconet.compiler.code import BOOL, F32, I8, I32, I64, POINTER, VOID, Code, Type, Value
from falconet.compiler.memory import ALIGNMENT
from falconet.compiler.targets import Target

_FIELD_TYPES: dict[object, Type] = {ctypes.c_int32: I32, ctypes.c_float: F32}


class Function(Code):
    """Every path must end in `give`, unless the result is VOID."""

    def __init__(self, target: Target, result: Type, parameters: Sequence[Type]) -> None:
        super().__init__(parameters, dialect=target.dialect)
        self.result = result

    def definition(self, name: str, exported: bool = False) -> str:
        text = super().definition(name, exported)
        if self.result == VOID:
            return text
        return text.replace("void", str(self.result), 1).replace("ret void", "unreachable")

    def give(self, value: Value | int) -> None:
        if self.result == VOID:
            self.do(f"ret void\n{self._label()}:")
            return
        if not isinstance(value, Value):
            value = self.null if self.result == POINTER else self.constant(self.result, value)
        self.do(f"ret {value}\n{self._label()}:")

    def refuse(self, error: int, *conditions: Value) -> None:
        """Give `error`, a null pointer or nothing, if any of the conditions holds."""
        for condition in conditions:
            with self.when(condition):
                self.give(error)

    @property
    def null(self) -> Value:
        return Value(self, POINTER, "null")

    def is_null(self, pointer: Value) -> Value:
        return pointer.equals(self.null)

    def is_outside(self, value: Value, low: Value | int, high: Value | int) -> Value:
        return (value < low) | (value > high)

    def is_below(self, size: Value, least: Value | int) -> Value:
        """For a size_t, which may not fit a signed number."""
        wide = size.to(I64, unsigned=True)
        return self.emit(BOOL, f"icmp ult {wide}, {wide.like(least).name}")

    def address(self, pointer: Value) -> Value:
        return self.emit(I64, f"ptrtoint {pointer} to i64")

    def aligned(self, pointer: Value) -> Value:
        """Memory may start anywhere, so every size that callers are told has room for this."""
        return pointer + ((0 - self.address(pointer)) & ALIGNMENT - 1)

    def unsigned(self, pointer: Value) -> Value:
        """The uint32 at this address, as an int64."""
        return self.load(I32, pointer).to(I64, unsigned=True)

    def choose(self, index: Value, numbers: Sequence[int]) -> Value:
        """numbers[index], as an int64."""
        chosen = self.constant(I64, numbers[0])
        for position, number in enumerate(numbers):
            if number != numbers[0]:
                chosen = self.select(index.equals(position), chosen.like(number), chosen)
        return chosen

    def fields(self, structure: type[ctypes.Structure], pointer: Value) -> dict[str, Value]:
        """Load a C structure of pointers and 32-bit numbers, as the target lays it out."""
        values, offset = {}, 0
        for name, kind, *_ in structure._fields_:
            type = _FIELD_TYPES.get(kind, POINTER)
            size = self.dialect.index.bits // 8 if type == POINTER else 4
            offset += -offset % size
            value = self.load(type, pointer + offset)
            values[name], offset = value.to(I64) if type == I32 else value, offset + size
        return values

    def data(self, contents: bytes) -> Value:
        """The address of some constant bytes."""
        name = f"@data{hashlib.sha256(contents).hexdigest()[:16]}"
        text = "".join(f"\\{byte:02x}" for byte in contents)
        self.declarations.add(f'{name} = private constant [{len(contents)} x {I8}] c"{text}"')
        return Value(self, POINTER, name)

    def outside_data(self, name: str) -> Value:
        """The address of bytes that another object file of the library holds."""
        self.declarations.add(f"@{name} = external hidden constant {I8}")
        return Value(self, POINTER, f"@{name}")

    def outside_function(self, name: str, result: Type, *parameters: Type) -> Value:
        """The address of a function that another object file of the library holds."""
        self.declarations.add(f"declare hidden {result} @{name}({', '.join(map(str, parameters))})")
        return Value(self, POINTER, f"@{name}")

    def call_outside(self, result: Type, name: str, *arguments: Value) -> Value:
        function = self.outside_function(name, result, *(x.type for x in arguments))
        instruction = f"call {result} {function.name}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return Value(self, VOID, "")
