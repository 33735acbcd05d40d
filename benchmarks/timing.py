"""Time several calls in turn, so that a slow spell of the machine falls on all of them alike."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from time import perf_counter

# Long enough to outlast the last engine's spinning threads and to refill the caches.
TURN_SECONDS = 0.1


def race(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each call's time in milliseconds: the median over rounds of its median in a turn."""
    for call in calls:
        call()
    turns = [[_turn(call) for call in calls] for _ in range(rounds)]
    return [1000 * median(seconds) for seconds in zip(*turns, strict=True)]


def _turn(call: Callable[[], object]) -> float:
    stamps = [perf_counter()]
    while stamps[-1] - stamps[0] < TURN_SECONDS:
        call()
        stamps.append(perf_counter())
    return median(end - start for start, end in pairwise(stamps))
