"""Runs a Sweep over one run of words, with each load a little ahead of its first use.

The first loads of a turn are made at the end of the turn before, so that a CPU that issues in order
never waits for them. After the last turn they read a few vectors past the run, and are dropped.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from falconet.compiler.code import F64, I32, Value, Variable
from falconet.compiler.kernels.kernel import Kernel
from falconet.compiler.kernels.tiles import Tile
from falconet.compiler.targets.sweep import Read, Step, Sum, Sweep
from falconet.graph.headroom import WORD

# A load is due this many steps before its first use.
_LEAD = 8


def _opaque(value: Value) -> Value:
    """The same pointer or offset, which LLVM cannot work out afresh from an earlier one."""
    return value.code.emit(value.type, f'call {value.type} asm "", "=r,0"({value})')


@dataclass
class _Cursor:
    """A pointer or an index, and the bytes that have been read since it last moved."""

    place: Value
    offset: int = 0

    def moved(self) -> Value:
        if self.offset:
            self.place, self.offset = _opaque(self.place + self.offset), 0
        return self.place


def _uses(steps: Sequence[Step]) -> dict[Read, list[int]]:
    """The steps that use each Read, in the order of first use."""
    uses: dict[Read, list[int]] = {}
    for index, step in enumerate(steps):
        for read in step.inputs:
            if isinstance(read, Read):
                uses.setdefault(read, []).append(index)
    return uses


class Sweeper:
    """`sums` are the tile's registers. `each_turn` is called once in every turn, with its words."""

    def __init__(
        self,
        code: Kernel,
        sweep: Sweep,
        tile: Tile,
        sums: Sequence[Sequence[Variable]],
        each_turn: Callable[[int], None],
    ) -> None:
        self.code, self.sweep, self.tile, self.each_turn = code, sweep, tile, each_turn
        self.sums = {Sum(y, x): total for y, row in enumerate(sums) for x, total in enumerate(row)}
        # LLVM needs a register or two to shuffle with, and more amid bursts of loads.
        slack = code.target.registers // (8 if sweep.in_bursts else 16)
        self.free = code.target.registers - slack - len(self.sums) * sweep.registers_per_sum
        self.carried: dict[Read, int] = {}
        for read, (first, *_) in _uses(self._steps(sweep.word_group)).items():
            if not self._has_room([*self.carried, read]):
                break
            self.carried[read] = first
        self.sources: Sequence[Value] = ()
        # The weights' pointer, then one index for all the pixels or else a pointer for each.
        self.cursors: list[_Cursor] = []

    def run(self, sources: Sequence[Value], weights: Value, words: int) -> None:
        code, self.sources = self.code, sources
        turns, rest = divmod(words, self.tile.step)
        if code.target.loads_from_offsets:
            self.sources = [*map(_opaque, sources)] if turns > 1 else sources
            sources = [code.constant(code.dialect.index, 0)]
        self.cursors = [_Cursor(place) for place in (weights, *sources)]
        loaded = {read: self._load(read) for read in self.carried}
        if turns < 2:
            self._turn(loaded, words, is_last=True)
            return
        state = [*loaded.values(), *(cursor.moved() for cursor in self.cursors)]
        variables = [code.variable(value) for value in state]

        def resume() -> dict[Read, Value]:
            values = [variable.get() for variable in variables]
            self.cursors = [_Cursor(place) for place in values[len(loaded) :]]
            return dict(zip(loaded, values, strict=False))

        with code.loop(turns):
            following = self._turn(resume(), self.tile.step, is_last=False)
            state = [*following, *(cursor.moved() for cursor in self.cursors)]
            for variable, value in zip(variables, state, strict=True):
                variable.set(value)
        if rest:
            self._turn(resume(), rest, is_last=True)

    def _steps(self, words: int) -> list[Step]:
        return list(self.sweep.steps(self.tile.pixels, self.tile.columns, words))

    def _has_room(self, held: Iterable[Sum | Read]) -> bool:
        reads = (read for read in held if isinstance(read, Read))
        each_pixel = self.sweep.read_words / self.code.target.lanes
        return sum(len(read.pixels) * each_pixel or 1 for read in reads) <= self.free

    def _load(self, read: Read) -> Value:
        target = self.code.target
        if not read.pixels:
            return self._take(self.cursors[0], target.lanes)
        words = self.sweep.read_words
        if not target.loads_from_offsets:
            return self.sweep.prepare([self._take(self.cursors[1 + x], words) for x in read.pixels])
        index = self.cursors[1]
        pointers = [self.sources[pixel] + index.moved() for pixel in read.pixels]
        index.offset += words * WORD * (self.tile.pixels - 1 in read.pixels)
        return self.sweep.prepare(
            [self.code.load(I32.times(words), x, again=True) for x in pointers]
        )

    def _take(self, cursor: _Cursor, words: int) -> Value:
        code, place = self.code, cursor.place + cursor.offset
        cursor.offset += words * WORD
        if words < code.target.lanes:
            # Two floats. Loaded as one double, they can come from an offset on any CPU.
            return code.vector_of([code.load(F64, place, align=WORD)]).view(I32)
        # In a burst, LLVM may pair the loads.
        value = code.load(I32.times(words), place, again=not self.sweep.in_bursts)
        if not code.target.loads_from_offsets:
            cursor.moved()
        return value

    def _settle(self, name: Sum | Read, value: Value) -> Value:
        """Each sum has a register of its own. Left to place them, LLVM sometimes runs out."""
        target = self.code.target
        if isinstance(name, Sum):
            number = name.partial * len(self.sums) + name.pixel * self.tile.columns + name.column
            return target.settle_in(value, target.registers - 1 - number)
        return target.settle(value)

    def _turn(self, loaded: dict[Read, Value], words: int, is_last: bool) -> list[Value]:
        """Gives the next turn's carried loads."""
        steps = self._steps(words)
        uses = _uses(steps)
        held: dict[Sum | Read, Value] = {place: total.get() for place, total in self.sums.items()}
        held.update(loaded.items())
        following: dict[Sum | Read, Value] = {}
        waiting = deque((read, at[0], held) for read, at in uses.items() if read not in held)
        if not is_last:
            waiting += ((read, len(steps) + at, following) for read, at in self.carried.items())

        def can_load() -> bool:
            # A carried load waits for its own register, to spare a copy.
            due = [read for read, _, _ in islice(waiting, 1) if read not in held]
            return bool(due) and self._has_room([*held, *following, *due])

        def load_next() -> None:
            read, _, home = waiting.popleft()
            home[read] = self._load(read)

        for index, step in enumerate(steps):
            while waiting and waiting[0][1] == index:
                load_next()
            if can_load() and waiting[0][1] - index <= _LEAD:
                load_next()
                while self.sweep.in_bursts and can_load():
                    load_next()
            # Settled both before and after, the instruction stays exactly where it is put.
            pinned = step.result if step.result in step.inputs else step.inputs[0]
            held[pinned] = self._settle(pinned, held[pinned])
            result = step.make(*(held[x] for x in step.inputs))
            held[step.result] = self._settle(step.result, result)
            for read in step.inputs:
                if isinstance(read, Read) and uses[read][-1] == index:
                    del held[read]
        while waiting:
            load_next()
        self.each_turn(words)
        for place, total in self.sums.items():
            total.set(held[place])
        return list(following.values())
