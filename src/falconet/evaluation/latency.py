"""How long a call takes."""

import time
from collections.abc import Callable

_MIN_RUNS = 5
_WARM_UP_SHARE = 0.2


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Milliseconds for each call over about `seconds`, after caches and clocks have warmed up."""
    _repeat(call, seconds * _WARM_UP_SHARE, at_least=1)
    return _repeat(call, seconds, at_least=_MIN_RUNS)


def _repeat(call: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < at_least:
        call()
        times.append((time.perf_counter() - start) * 1e3)
    return times
