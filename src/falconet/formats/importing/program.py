"""A file's operations, and the loop that applies a format's rules to them."""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from falconet.errors import GraphError
from falconet.formats.importing import arithmetic
from falconet.formats.importing.network import Network, UnsupportedError, supported
from falconet.formats.importing.views import Operand, View
from falconet.graph import Activation, Array
from falconet.graph.activations import BinaryKind
from falconet.graph.ops import Shape, require

# What Python and NumPy raise when a damaged file's indices, types or sizes make no sense.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Operation:
    """An absent optional input is "". `problem` names a form of `kind` that has no rule."""

    name: str
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""


@dataclass(frozen=True)
class Stepped:
    """A constant that the file stores as integers: its real values, and the step of each."""

    values: Array
    steps: Array

    @staticmethod
    def of(codes: Array, scale: Array, zero_point: Array, axis: int) -> "Stepped":
        scale, zero_point = (
            along(each, axis, codes.shape).astype(np.float32) for each in (scale, zero_point)
        )
        values = np.asarray(codes.astype(np.float32) - zero_point)
        values *= scale
        # A channel of zeros may have a scale of zero.
        return Stepped(values, np.broadcast_to(np.where(scale, abs(scale), 1e-12), codes.shape))


@dataclass(frozen=True)
class Coded:
    """A tensor of integer codes in the file, held here as the real values that they stand for."""

    real: Operand
    scale: Array
    zero_point: Array


Value = Operand | Stepped | Coded | list[Operand]


def along(values: Array, axis: int, shape: Shape) -> Array:
    """One value, or one for each position on `axis`, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    require(values.size == shape[axis], f"its {values.size} scales do not fit {shape}, axis {axis}")
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


@dataclass(frozen=True)
class Call:
    """One operation with its inputs. Indexing gives an input's real values."""

    program: "Program"
    net: Network
    operation: Operation
    values: Sequence[Value | None]

    def option(self, name: str, default: Any = None) -> Any:
        return self.operation.options.get(name, default)

    def has(self, index: int) -> bool:
        return index < len(self.values) and self.values[index] is not None

    def value(self, index: int) -> Value:
        if index >= len(self.values) or (value := self.values[index]) is None:
            raise GraphError(f"its input {index + 1} is missing")
        return value

    def shape(self, index: int) -> Shape:
        value = self.value(index)
        return (value.real if isinstance(value, Coded) else self[index]).shape

    def __getitem__(self, index: int) -> Operand:
        value = self.value(index)
        if isinstance(value, Stepped):
            return value.values
        if not isinstance(value, View | np.ndarray):
            raise UnsupportedError(
                "on raw integer codes" if isinstance(value, Coded) else "on a list"
            )
        return value

    @property
    def operands(self) -> list[Operand]:
        return [self[index] for index in range(len(self.values))]

    def constant(self, index: int) -> Array:
        value = self[index]
        if isinstance(value, View):
            raise UnsupportedError(f"with input {index + 1} computed from the image")
        return value

    def optional(self, index: int) -> Array | None:
        return self.constant(index) if self.has(index) else None

    def integers(self, index: int) -> list[int]:
        values = self.constant(index)
        require(values.size <= 4096, f"its input {index + 1} is too long for sizes or axes")
        return [int(value) for value in values.flat]

    def number(self, index: int) -> float:
        return float(self.constant(index).item())

    def step(self, index: int, axis: int) -> Array | None:
        """A quantised constant's step at each position of `axis`, if that alone decides it."""
        value = self.values[index]
        if not isinstance(value, Stepped):
            return None
        steps = np.moveaxis(value.steps, axis, 0)
        others = tuple(range(1, steps.ndim))
        least: Array = steps.min(others)
        return least if np.array_equal(least, steps.max(others)) else None

    def with_inputs(self, *values: Value | None) -> "Call":
        return replace(self, values=values)


Rule = Callable[[Call], Value | tuple[Value, ...]]


def moves(rule: Callable[[Call], Operand]) -> Rule:
    """Mark a rule that only moves its first input's values, so that their quantisation follows."""

    def carrying(call: Call) -> Value:
        first, *rest = call.values
        if isinstance(first, Coded):
            supported(first.scale.size == 1, "on raw integer codes")
            return replace(first, real=rule(call.with_inputs(first.real, *rest)))
        result = rule(call)
        if isinstance(first, Stepped) and not isinstance(result, View):
            return Stepped(result, np.asarray(rule(call.with_inputs(first.steps, *rest))))
        return result

    return carrying


def one_line(error: Exception) -> str:
    if isinstance(error, GraphError):
        return str(error)
    first = str(error).strip().partition("\n")[0][:200]
    return f"it is malformed ({first if first.isprintable() else repr(first)})"


@contextmanager
def _blaming(operation: Operation) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise _unsupported([replace(operation, problem=str(error))]) from None
    except MALFORMED as error:
        raise GraphError(f"node {operation.name!r} ({operation.kind}): {one_line(error)}") from None


def _unsupported(operations: Sequence[Operation]) -> GraphError:
    names = defaultdict(list)
    for operation in operations:
        names[f"{operation.kind} {operation.problem}".strip()].append(repr(operation.name))
    parts = []
    for form, nodes in names.items():
        more = f" and {len(nodes) - _NAMES_SHOWN} more" if len(nodes) > _NAMES_SHOWN else ""
        label = form if form.isprintable() else repr(form)
        parts.append(f"{label} (at {', '.join(nodes[:_NAMES_SHOWN])}{more})")
    return GraphError(f"unsupported operations: {'; '.join(parts)}")


@dataclass
class Program:
    """A format's rules, and the value of every tensor met so far.

    `folds` are rules for constants only. The results of `shape_readers` are always constant.
    `batch` and `input_type` are those that the file declares for its input.
    """

    rules: Mapping[str, Rule]
    folds: Mapping[str, Rule]
    shape_readers: Collection[str]
    net: Network
    values: dict[str, Value]
    batch: int = 1
    input_type: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.uint8))

    def for_one_image(self, x: Operand, shape: Sequence[int]) -> list[int]:
        """A shape for `x` from a file that was exported with a fixed batch of several."""
        is_batched = isinstance(x, View) and x.shape[:1] == (1,) and shape[:1] == [self.batch]
        return [1, *shape[1:]] if is_batched else list(shape)

    def run(self, operations: Sequence[Operation], outputs: Sequence[str]) -> list[Value]:
        """Import the operations that `outputs` need, and give the outputs' values."""
        needed, kept = set(outputs), []
        for operation in reversed(operations):
            if needed.intersection(operation.outputs):
                needed.update(filter(None, operation.inputs))
                kept.append(operation)
        kept.reverse()
        self._check_support(kept)
        for operation in kept:
            with _blaming(operation), np.errstate(all="ignore"):
                self._apply(operation)
        return [self._value(name) for name in outputs]

    def _check_support(self, operations: Sequence[Operation]) -> None:
        computed = {name for name, value in self.values.items() if isinstance(value, View)}
        refused = []
        for operation in operations:
            kind, varies = operation.kind, not computed.isdisjoint(operation.inputs)
            if varies and kind not in self.shape_readers:
                computed.update(filter(None, operation.outputs))
            if operation.problem or not (kind in self.rules or (kind in self.folds and not varies)):
                refused.append(operation)
        if refused:
            raise _unsupported(refused)

    def _value(self, name: str) -> Value:
        require(name in self.values, f"no earlier node makes the tensor {name!r}")
        return self.values[name]

    def _apply(self, operation: Operation) -> None:
        inputs = [self._value(name) if name else None for name in operation.inputs]
        self.net.name = operation.name
        rule = self.rules.get(operation.kind) or self.folds[operation.kind]
        result = rule(Call(self, self.net, operation, inputs))
        results = result if isinstance(result, tuple) else (result,)
        for name, value in zip(operation.outputs, results, strict=False):
            constant = value.values if isinstance(value, Stepped) else value
            if isinstance(constant, np.ndarray):
                self.net.charge(constant)
            self.values[name] = value


def folding(function: Callable[..., Any]) -> Rule:
    """A rule that applies an elementwise NumPy function to constants."""

    def rule(call: Call) -> Array:
        arrays = [call.constant(index) for index in range(len(call.values))]
        call.net.afford(np.broadcast_shapes(*(array.shape for array in arrays)))
        return np.asarray(function(*arrays[: getattr(function, "nin", None)]))

    return rule


def activating(activation: Activation) -> Rule:
    return lambda call: arithmetic.apply(call.net, activation, call[0])


def unary(function: Callable[[Network, Operand], Operand]) -> Rule:
    return lambda call: function(call.net, call[0])


def combining(kind: BinaryKind) -> Rule:
    return lambda call: arithmetic.chain(call.net, kind, *call.operands)
