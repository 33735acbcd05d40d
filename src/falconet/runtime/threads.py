"""How many threads to use, and the workers that help with one inference."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue


def default_threads() -> int:
    """As many as this process's affinity and its container's CPU quota allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(math.floor(min(cores, cpu_quota())), 1)


def cpu_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest limit, in cores, of the control groups that hold this process."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups |= {group, *group.parents}
    limits = [math.inf]
    for group in groups:
        version_2 = [root / group / "cpu.max"]
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in (version_2, version_1):
            # No limit is spelled "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in file.read_text().split())
                limits += [quota / period] * (quota > 0)
    return min(limits)


class Worker:
    """A thread that sleeps until it is woken, and then calls `work`, which returns once idle."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._asleep = True
        self._signals: SimpleQueue[bool] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._serve, args=(work,), name="falconet", daemon=True
        )
        self._thread.start()

    def _serve(self, work: Callable[[], None]) -> None:
        while self._signals.get():
            work()
            self._asleep = True

    def wake(self) -> None:
        if self._asleep:
            self._asleep = False
            self._signals.put(True)

    def stop(self) -> None:
        self._signals.put(False)
        if self._thread is not threading.current_thread():
            self._thread.join()
