"""What every suite is given, and what it gives back."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from unittest.mock import patch

from benchmarks.networks import Network, network
from benchmarks.results import Row, Timing

Findings = Iterator[Row | Timing]


@dataclass(frozen=True)
class Settings:
    suite: str
    threads: int
    rounds: int


@dataclass(frozen=True)
class Suite:
    """`measure` runs once for each network, with `environment` added."""

    measure: Callable[[Network, Settings], Findings]
    networks: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)

    def run(self, name: str, settings: Settings) -> list[Row | Timing]:
        """Measure in a new process, which no earlier engine's threads or settings can affect."""
        with (
            patch.dict(os.environ, self.environment),
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            return pool.submit(self._run_here, name, settings).result()

    def _run_here(self, name: str, settings: Settings) -> list[Row | Timing]:
        # The peers' converters print, and stdout is kept for the results.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        return list(self.measure(network(name), settings))
