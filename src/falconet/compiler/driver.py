"""The code that walks the schedule, alone or with a team of threads.

The schedule is three tables of 64-bit numbers: stages list tasks, tasks list calls, and a call
holds a kernel's number and its arguments. The caller offers each task after the first through a
mailbox, and takes back any that no worker has started. A slow, absent or sleeping worker therefore
stalls nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from falconet.compiler.code import BOOL, I64, POINTER, Code, Type, Value
from falconet.compiler.kernels.kernel import Machine
from falconet.compiler.memory import Region
from falconet.compiler.targets import Target

RUN, WORK, CALLS = "falconet_run", "falconet_work", "falconet_calls"
CALL_FIELDS = 8
REGION_BITS = 2

# A team's memory: a pointer for each Region, these fields, then a mailbox every MAILBOX_BYTES.
BUSY, STOP, YIELD = (8 * (len(Region) + field) for field in range(3))
MAILBOX_BYTES = 128
# A mailbox holds one of these, or the number of the task on offer, which is never 0.
_EMPTY, _TAKEN = 0, -1
# A waiting thread gives up its core after so many pauses, and an idle one returns after so many
# turns.
_PAUSES = 32
_IDLE_TURNS = 200


@dataclass(frozen=True)
class Tables:
    """Offsets into the constants. Stages and tasks each end with one entry more."""

    stages: int
    tasks: int
    calls: int


def driver(machine: Machine, tables: Tables, kernels: Sequence[str]) -> dict[str, Code]:
    target = machine.target
    return {
        CALLS: _calls(machine, tables, kernels),
        RUN: _run(target, tables),
        WORK: _work(target, tables),
    }


def _calls(machine: Machine, tables: Tables, kernels: Sequence[str]) -> Code:
    """(regions, first, count): make calls of the schedule."""
    code = Code([POINTER, I64, I64], dialect=machine.target.dialect)
    regions, first, count = code.parameters
    start = _constants(code, regions) + (first * (8 * CALL_FIELDS) + tables.calls)
    flushing = machine.target.flushing_denormals(code) if machine.fused else nullcontext()
    with code.when(count > 0), flushing, code.walk(count, (start, 8 * CALL_FIELDS)) as (call,):
        kernel, *arguments = (code.load(I64, call + 8 * field) for field in range(CALL_FIELDS))
        pointers = [
            code.load(POINTER, regions + (address & (2**REGION_BITS - 1)) * 8)
            + (address >> REGION_BITS)
            for address in arguments[:4]
        ]
        code.call_one_of(kernels, kernel, *pointers, *arguments[4:])
    return code


def _constants(code: Code, regions: Value) -> Value:
    return code.load(POINTER, regions + 8 * Region.CONSTANTS)


def _entry(code: Code, regions: Value, table: int, index: Value) -> tuple[Value, Value]:
    """The first item and the count that one entry of the stages or tasks lists."""
    entry = _constants(code, regions) + (index * 8 + table)
    first = code.load(I64, entry)
    return first, code.load(I64, entry + 8) - first


def _run_task(code: Code, tables: Tables, regions: Value, task: Value) -> None:
    code.call_own(CALLS, regions, *_entry(code, regions, tables.tasks, task))


def _read(code: Code, pointer: Value) -> Value:
    return code.emit(I64, f"load atomic i64, {pointer} acquire, align 8")


def _write(code: Code, pointer: Value, value: Value | int) -> None:
    number = value if isinstance(value, Value) else code.constant(I64, value)
    code.do(f"store atomic {number}, {pointer} release, align 8")


def _take(code: Code, tables: Tables, team: Value, mailbox: Value) -> Value:
    """Run the task on offer, if there is one and no other thread wins it. Gives what was there."""
    offer = _read(code, mailbox)
    with code.when(offer > _EMPTY):
        swap = code.emit(
            Type("{i64, i1}"), f"cmpxchg {mailbox}, {offer}, i64 {_TAKEN} acquire monotonic"
        )
        with code.when(code.emit(BOOL, f"extractvalue {swap}, 1")):
            _run_task(code, tables, team, offer)
            _write(code, mailbox, _EMPTY)
    return offer


@contextmanager
def _spinning(code: Code, target: Target, team: Value) -> Iterator[tuple[str, Value]]:
    """A loop that waits politely. Gives its label, and whether this turn will yield the core."""
    turns = code.variable(code.constant(I64, 0))
    with code.forever() as done:
        turns.add(1)
        yielding = (turns.get() % _PAUSES).equals(0)
        yield done, yielding
        target.pause(code)
        with code.when(yielding):
            code.do(f"call i32 {code.load(POINTER, team + YIELD).name}()")


def _run(target: Target, tables: Tables) -> Code:
    """(team, input, first, count): run stages. The team's other pointers are already set."""
    code = Code([POINTER, POINTER, I64, I64], dialect=target.dialect)
    team, source, first, count = code.parameters
    code.store(source, team + 8 * Region.INPUT)
    _write(code, team + BUSY, 1)
    with code.loop(count) as index:
        task, tasks = _entry(code, team, tables.stages, first + index)
        mailboxes = (team + MAILBOX_BYTES, MAILBOX_BYTES)
        with (
            code.when(tasks > 1),
            code.walk(tasks - 1, mailboxes, (task + 1, 1)) as (mailbox, other),
        ):
            _write(code, mailbox, other)
        _run_task(code, tables, team, task)
        with code.when(tasks > 1):
            with code.walk(tasks - 1, mailboxes) as (mailbox,):
                _take(code, tables, team, mailbox)
            with (
                code.walk(tasks - 1, mailboxes) as (mailbox,),
                _spinning(code, target, team) as (done, _),
            ):
                code.leave(done, _read(code, mailbox).equals(_EMPTY))
    _write(code, team + BUSY, 0)
    return code


def _work(target: Target, tables: Tables) -> Code:
    """(team, worker): take tasks from one mailbox until the team has been idle for a moment."""
    code = Code([POINTER, I64], dialect=target.dialect)
    team, worker = code.parameters
    idle = code.variable(code.constant(I64, 0))
    with _spinning(code, target, team) as (done, yielding):
        with code.when(_take(code, tables, team, team + worker * MAILBOX_BYTES) > _EMPTY):
            idle.set(idle.get().like(0))
        with code.when(yielding):
            idle.add(1 - _read(code, team + BUSY))
            code.leave(done, (idle.get() > _IDLE_TURNS) | (_read(code, team + STOP) > 0))
    return code
