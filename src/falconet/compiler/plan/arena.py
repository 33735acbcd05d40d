"""One workspace for all activations, where buffers that are never needed at once share memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from falconet.compiler.memory import ALIGNMENT, Buffer, Region, round_up
from falconet.compiler.plan.schedule import Task


def place_buffers(
    stages: Sequence[Sequence[Task]], kept: Sequence[Buffer], extended: Mapping[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the workspace's size.

    `kept` buffers last to the end, and each `extended` one through so many stages from the start.
    """
    lives: dict[Buffer, range] = {}
    for index, tasks in enumerate(stages):
        for call in (call for task in tasks for call in task):
            for buffer, _ in (call.destination, *call.sources):
                if buffer.region is Region.WORKSPACE:
                    lives[buffer] = range(lives.get(buffer, range(index, 0)).start, index + 1)
    lives |= {buffer: range(count) for buffer, count in extended.items()}
    for buffer in kept:
        lives[buffer] = range(lives.get(buffer, range(0)).start, len(stages))

    # Each thread's own buffers keep to one area, so that its cache lines stay on its core.
    areas: dict[int | None, dict[Buffer, range]] = defaultdict(dict)
    for buffer, life in lives.items():
        areas[buffer.thread][buffer] = life
    offsets: dict[Buffer, int] = {}
    size = 0
    for area in areas.values():
        offsets |= _first_fit(area, size)
        size = round_up(max(offsets[buffer] + buffer.size for buffer in area))
    return offsets, size + 4 * ALIGNMENT


def widest_gap(taken: Mapping[Buffer, int], size: int) -> tuple[int, int]:
    """The offset and the length of the most room that these buffers leave in a workspace."""
    starts = sorted(round_up(offset + buffer.size) for buffer, offset in taken.items())
    gaps = zip([0, *starts], [*sorted(taken.values()), size], strict=True)
    return max(((start, end - start) for start, end in gaps), key=lambda gap: gap[1])


def _first_fit(lives: Mapping[Buffer, range], start: int) -> dict[Buffer, int]:
    """Largest first, each buffer takes the lowest place that is free for its whole life."""
    offsets: dict[Buffer, int] = {}
    alive: dict[int, list[Buffer]] = defaultdict(list)
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        offset, others = start, {other for stage in lives[buffer] for other in alive[stage]}
        for other in sorted(others, key=offsets.__getitem__):
            if offset + buffer.size <= offsets[other]:
                break
            offset = max(offset, round_up(offsets[other] + other.size))
        offsets[buffer] = offset
        for stage in lives[buffer]:
            alive[stage].append(buffer)
    return offsets
