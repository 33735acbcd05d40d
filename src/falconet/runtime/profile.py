"""Time by layer, from whole passes in which each layer's calls are made and timed in turn."""

import time
from collections import defaultdict
from itertools import groupby

import numpy as np

from falconet.graph.graph import Array
from falconet.runtime.workspace import Workspace


def layer_times(workspace: Workspace, source: Array, repeats: int) -> dict[str, float]:
    """Median milliseconds, less the cost of calling in from Python."""
    manifest = workspace.executable.manifest
    workspace.run(source.ctypes.data, *manifest.network)
    layers, spans, first = [], [], manifest.first_call
    for layer, calls in groupby(manifest.calls):
        layers.append(layer)
        spans.append((first, len(list(calls))))
        first += spans[-1][1]
    # Two empty spans: the first warms the path, and the second measures it.
    spans += [(0, 0)] * 2
    clock, call, team = time.perf_counter, workspace.executable.calls, workspace.team
    moments = []
    for _ in range(repeats):
        moments.append(clock())
        for span in spans:
            call(team, *span)
            moments.append(clock())
    *seconds, _, overhead = np.median(np.diff(np.reshape(moments, (repeats, -1))), axis=0)
    times: dict[str, float] = defaultdict(float)
    for layer, taken in zip(layers, seconds, strict=True):
        # A layer too quick to tell from the overhead still takes some time.
        times[layer] += float(max(taken - overhead, taken / 20)) * 1e3
    return dict(times)
