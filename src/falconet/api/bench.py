"""`falconet bench`: how long the network takes on this machine."""

import math
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from falconet.api.model_argument import LoadOptions, ModelLike, resolve
from falconet.errors import FalconetError
from falconet.evaluation.latency import time_calls
from falconet.graph import Precision
from falconet.graph.costs import mult_adds


@dataclass(frozen=True)
class Benchmark:
    """Times of `model.run` on a batch of one. `latency_ms` is the median."""

    model: str
    precision: Precision
    target: str
    threads: int
    input_shape: tuple[int, ...]
    runs: int
    latency_ms: float
    min_ms: float
    p90_ms: float
    mult_adds: int
    workspace_bytes: int


def bench(model: ModelLike, *, seconds: float = 1.0, **options: Unpack[LoadOptions]) -> Benchmark:
    """Time the network alone for about `seconds`. The other options are those of `load`."""
    if not 0 < seconds < math.inf:
        raise FalconetError(f"seconds must be a number above 0, not {seconds}")
    loaded = resolve(model, **options)
    x = np.random.default_rng(0).standard_normal((1, *loaded.input_shape), np.float32)
    times = time_calls(lambda: loaded.run(x), seconds)
    fastest, median, p90 = np.percentile(times, [0, 50, 90]).tolist()
    return Benchmark(
        model=loaded.spec.name,
        precision=loaded.precision,
        target=loaded.target,
        threads=loaded.threads,
        input_shape=loaded.input_shape,
        runs=len(times),
        latency_ms=median,
        min_ms=fastest,
        p90_ms=p90,
        mult_adds=mult_adds(loaded.spec.graph),
        workspace_bytes=loaded.engine.workspace_bytes,
    )
