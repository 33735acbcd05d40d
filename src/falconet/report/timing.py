"""Measured times, set against what the core could do."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import median

import numpy as np

from falconet.evaluation.latency import time_calls
from falconet.graph import Graph, Precision
from falconet.report.records import Inspection, Layer
from falconet.runtime.engine import Engine
from falconet.runtime.peak import multiply_peak

_SECONDS = 0.4
_FEWEST_PASSES, _MOST_PASSES = 5, 200


def with_times(counts: Inspection, graph: Graph, target: str | None) -> Inspection:
    """Compile `graph` for one thread, and time it whole and layer by layer."""
    engine = Engine(graph, threads=1, target=target)
    x = np.random.default_rng(0).standard_normal((1, *graph.input_shape), np.float32)
    calls = time_calls(lambda: engine.run(x), _SECONDS)
    times = engine.profile(min(max(len(calls), _FEWEST_PASSES), _MOST_PASSES))
    in_use = {x.weight_precision for x in counts.layers if x.mult_adds and x.weight_precision}
    peaks = {precision: multiply_peak(precision, engine.target) for precision in sorted(in_use)}
    total = sum(times.values())

    def timed(layer: Layer) -> Layer:
        # A layer that needs no code, such as a concatenation in place, is not in the profile.
        time = times.get(layer.name, 0.0)
        share = _peak_share([layer], time, peaks)
        return replace(layer, time_ms=time, time_share=time / total, peak_share=share)

    return replace(
        counts,
        layers=tuple(map(timed, counts.layers)),
        latency_ms=median(calls),
        peak_share=_peak_share(counts.layers, median(calls), peaks),
        multiply_peak=peaks,
        workspace_bytes=engine.workspace_bytes,
        target=engine.target,
    )


def _peak_share(
    layers: Iterable[Layer], time_ms: float, peaks: Mapping[Precision, float]
) -> float | None:
    least_seconds = sum(
        x.mult_adds / peaks[x.weight_precision]
        for x in layers
        if x.mult_adds and x.weight_precision
    )
    return least_seconds * 1e3 / time_ms if least_seconds and time_ms else None
