"""Gives every call's buffers their addresses, and lays out the schedule and the weights."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from falconet.compiler.code import Code
from falconet.compiler.driver import CALL_FIELDS, REGION_BITS, Tables, driver
from falconet.compiler.kernels.kernel import Kernel, Machine
from falconet.compiler.memory import Buffer, Region, round_up
from falconet.compiler.plan.schedule import Address, Task
from falconet.compiler.program import Matrix, allocate
from falconet.graph.graph import Array


def link(
    machine: Machine, stages: Sequence[Sequence[Task]], workspace: Mapping[Buffer, int]
) -> tuple[dict[str, Code], Array, dict[str, int], list[Matrix]]:
    """The program's functions by name, its constants, where in those each pointer is due, and
    where the packed weights lie."""
    tasks = [task for stage in stages for task in stage]
    calls = [call for task in tasks for call in task]
    head = [*accumulate(map(len, stages), initial=0), *accumulate(map(len, tasks), initial=0)]
    tables = Tables(stages=0, tasks=8 * (len(stages) + 1), calls=8 * len(head))

    # Constants lie in the order of their use, so that reading ahead fetches what comes next.
    offsets: dict[Buffer | Kernel, int] = {}
    size = round_up(tables.calls + 8 * CALL_FIELDS * len(calls))
    numbers: dict[Kernel, int] = {}
    distinct: dict[str, tuple[int, Kernel]] = {}
    for call in calls:
        for buffer, _ in call.sources:
            if buffer.contents is not None and buffer not in offsets:
                offsets[buffer], size = size, size + round_up(buffer.size)
        if (kernel := call.kernel) not in numbers:
            numbers[kernel], _ = distinct.setdefault(kernel.definition(""), (len(distinct), kernel))
            offsets[kernel], size = size, size + kernel.records.blocks * kernel.records.stride

    def encoded(address: Address) -> int:
        buffer, offset = address
        return (
            workspace.get(buffer, offsets.get(buffer, 0)) + offset
        ) << REGION_BITS | buffer.region

    for call in calls:
        source, other = (*call.sources, *call.sources)[:2]
        record = offsets[call.kernel] + call.blocks.start * call.kernel.records.stride
        pointers = [
            *map(encoded, (source, other, call.destination)),
            record << REGION_BITS | Region.CONSTANTS,
        ]
        head += [numbers[call.kernel], *pointers, call.rows.start, len(call.rows), len(call.blocks)]

    constants = allocate(size)
    constants[: 8 * len(head)].view(np.int64)[:] = head
    matrices: list[Matrix] = []
    for owner, offset in offsets.items():
        if isinstance(owner, Kernel):
            owner.records.write(constants[offset:])
            matrices += owner.records.matrices(offset)
        elif owner.contents is not None:
            constants[offset:][: owner.size] = owner.contents
    pointers_due = {
        x.points_to: at
        for x, at in offsets.items()
        if isinstance(x, Buffer) and x.points_to is not None
    }
    kernels: dict[str, Code] = {f"kernel{number}": kernel for number, kernel in distinct.values()}
    return kernels | driver(machine, tables, list(kernels)), constants, pointers_due, matrices
