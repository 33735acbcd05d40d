"""A kernel's machine code as loops, each with the number of times that it runs."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from falconet.compiler.code import Code

_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": operator.floordiv,
}
_STACK = r".*\b(sp|x29)\b"
_BRANCH = re.compile(r"(?:b\.?\w*|cbn?z|tbn?z)\s.*?(\.LBB\w+)$")


@dataclass(frozen=True)
class Loop:
    """`lines` are its own instructions, without those of the loops inside it."""

    lines: tuple[str, ...]
    runs: int
    is_innermost: bool

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, line)) for line in self.lines)

    def is_inner(self, multiply: str) -> bool:
        """Whether this sums over a filter. A short filter is written out, and has no such loop."""
        return (
            self.is_innermost
            and self.count(multiply) > 0
            and self.count(r"v?st") == self.count(r"v?st" + _STACK)
        )

    @property
    def spills(self) -> int:
        return self.count(_STACK)


def trip_counts(code: Code, arguments: Sequence[int]) -> list[int]:
    """For each loop in the order of their ends, its turns, given the last few arguments."""
    text = code.definition("kernel")
    instructions = dict(re.findall(r"^(%v\d+) = (.*)$", text, re.MULTILINE))
    known = dict(zip((x.name for x in code.parameters[-len(arguments) :]), arguments, strict=True))

    def value(name: str) -> int:
        if name not in instructions:
            return known[name] if name in known else int(name)
        operation, _, first, *others = instructions[name].replace(",", "").split()
        if operation in _ARITHMETIC:
            return int(_ARITHMETIC[operation](value(first), value(others[0])))
        assert operation in ("trunc", "zext"), instructions[name]
        return value(first)

    ends = re.findall(r"^br i1 (%v\d+), label %(\w+), label %\w+\n\2:", text, re.MULTILINE)
    return [value(instructions[test].split()[-1]) for test, _ in ends]


def loops(assembly: str, trips: Sequence[int]) -> list[Loop]:
    """Every loop of one function, and last the code outside them all."""
    lines: list[str] = []
    labels: dict[str, int] = {}
    spans = []
    for line in (re.split(r"//|@", line)[0].strip() for line in assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(lines)
        elif line and not line.startswith("."):
            lines.append(line)
            if (branch := _BRANCH.match(line)) and branch[1] in labels:
                spans.append(range(labels[branch[1]], len(lines)))
    counted = [*zip(spans, trips, strict=True), (range(len(lines)), 1)]
    found, taken = [], set[int]()
    for span, _ in counted:
        runs = 1
        for outer, turns in counted:
            runs *= turns if span[0] in outer and span[-1] in outer else 1
        own = tuple(lines[index] for index in span if index not in taken)
        found.append(Loop(own, runs, taken.isdisjoint(span)))
        taken.update(span)
    return found
