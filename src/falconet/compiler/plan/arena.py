"""One workspace for all activations, where buffers that are never needed at once share memory."""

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
                    lives[buffer] = range(
                        lives[buffer].start if buffer in lives else index, index + 1
                    )
    lives |= {buffer: range(count) for buffer, count in extended.items()}
    for buffer in kept:
        lives[buffer] = range(lives[buffer].start if buffer in lives else 0, len(stages))

    offsets: dict[Buffer, int] = {}
    # The buffers already placed that are alive in each stage.
    alive: list[list[Buffer]] = [[] for _ in stages]
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        offset = 0
        for other in sorted(
            {other for stage in lives[buffer] for other in alive[stage]}, key=offsets.__getitem__
        ):
            if offset + buffer.size <= offsets[other]:
                break
            offset = max(offset, round_up(offsets[other] + other.size))
        offsets[buffer] = offset
        for stage in lives[buffer]:
            alive[stage].append(buffer)
    return offsets, round_up(
        max(offset + buffer.size for buffer, offset in offsets.items())
    ) + 4 * ALIGNMENT
