"""Latencies that can be compared, even on a machine that is busy with other work."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from falconet.graph import Graph, ModelSpec
from falconet.quantization import quantize_graph, synthetic_calibration
from falconet.runtime.engine import Engine

_SECONDS = 0.25
_LEAST_ROUNDS = 4
_CALLS_IN_A_ROUND = 3
_CLOSE_ENOUGH = 1.03
_MOST_TRIES = 6


def least_times(networks: Sequence[Graph | Engine], threads: int = 1) -> list[float]:
    """Each network's shortest call in milliseconds. They take turns, so all meet the same load."""
    engines = [x if isinstance(x, Engine) else Engine(x, threads=threads) for x in networks]
    random = np.random.default_rng(0)
    inputs = [random.standard_normal((1, *x.input_shape), np.float32) for x in engines]
    least, rounds = [math.inf] * len(engines), 0
    # A thread's own clock stands still while others have its core, but may tick too coarsely.
    is_fine = len({time.thread_time() for _ in range(8)}) > 2
    clock = (
        time.thread_time if is_fine and all(x.threads == 1 for x in engines) else time.perf_counter
    )
    deadline = time.thread_time() + _SECONDS * len(engines)
    while rounds < _LEAST_ROUNDS or time.thread_time() < deadline:
        rounds += 1
        for index, (engine, batch) in enumerate(zip(engines, inputs, strict=True)):
            for _ in range(_CALLS_IN_A_ROUND):
                start = clock()
                engine.run(batch)
                least[index] = min(least[index], (clock() - start) * 1e3)
    return least


def for_timing(spec: ModelSpec, chains: Mapping[str, int] | None = None) -> Graph:
    """An int8 graph that gives no answers, but is as fast as one with these chains that does."""
    calibration = replace(synthetic_calibration(spec.graph), chains=chains or {})
    return quantize_graph(spec.graph, calibration, spec.preprocessing)


def first_within(
    expected: Sequence[float], measure: Callable[[int], float], goal: float
) -> tuple[int, float]:
    """About the first place where `measure` is within the goal, or else the last, and its measure.

    Both fall from place to place. Each measurement corrects what is `expected` of the next guess.
    """
    seen: dict[int, float] = {}
    slow, fast, aim = -1, len(expected), goal
    while len(seen) < _MOST_TRIES and fast - slow > 1:
        at = min(max(sum(each > aim for each in expected), slow + 1), fast - 1)
        seen[at] = measure(at)
        slow, fast = (slow, at) if seen[at] <= goal else (at, fast)
        if goal / _CLOSE_ENOUGH <= seen[at] <= goal:
            break
        # Until one is fast enough, each miss aims further.
        reach = len(seen) if fast == len(expected) else 1
        aim = expected[at] * (goal / _CLOSE_ENOUGH**0.5 / seen[at]) ** reach
    at = min(fast, len(expected) - 1)
    return at, seen[at] if at in seen else measure(at)
