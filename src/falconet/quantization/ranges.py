"""How wide each channel's range should be, for photos that calibration has not seen."""

import math

import numpy as np

from falconet.graph import Array, Graph, Node, ops

# The share of the photos whose extremes describe a channel's tail.
_TAIL_SHARE = 1 / 8
# The whole tensor's tail counts for this many photos in each channel's.
_PRIOR_PHOTOS = 4
_LEAST_TAIL = 0.03
# A peak that is clipped takes its neighbours with it, and peaks matter more than other values.
_CLIPPING_WEIGHT = 8
# A wider range would have steps too coarse for the integer form of hard-swish.
_INTEGER_HARD_SWISH = 188.0
_BOUNDS = {
    "hard_sigmoid": (0.0, 1.0),
    "sigmoid": (0.0, 1.0),
    "tanh": (-1.0, 1.0),
    "hard_swish": (-0.375, math.inf),
    "silu": (-0.2785, math.inf),
    "gelu": (-0.17, math.inf),
    "exp": (0.0, math.inf),
    "sqrt": (0.0, math.inf),
}


def useful_range(graph: Graph, node: Node, peak: float) -> tuple[float, float]:
    """The bounds, around zero, past which a tensor needs no room. `peak` is its highest seen."""
    while isinstance(node.op, ops.Pool | ops.GlobalAveragePool | ops.Resize):
        node = graph[node.inputs[0]]
    activation = getattr(node.op, "activation", None)
    if activation is None:
        return -math.inf, math.inf
    low, high = _BOUNDS.get(activation.kind, (-math.inf, math.inf))
    if activation.kind == "clip":
        low = low if activation.low is None else min(activation.low, 0)
        high = high if activation.high is None else max(activation.high, 0)
    elif activation.kind == "hard_swish" and peak <= _INTEGER_HARD_SWISH:
        high = _INTEGER_HARD_SWISH
    return low, high


def likely_range(lows: Array, highs: Array, positions: int) -> Array:
    """(2, channels) bounds around zero, from each photo's extremes as (photos, channels)."""
    below, above = (_reach(np.maximum(peaks, 0), positions) for peaks in (-lows, highs))
    return np.stack([-below, above])


def _reach(peaks: Array, count: int) -> Array:
    """Where clipping costs as much as the coarser rounding that would avoid it.

    The photos' peaks are taken to have an exponential tail. A tensor with few values a photo has
    been sampled thinly and rounds few values, so its range reaches far past what was seen.
    """
    peaks = np.sort(peaks.astype(np.float64), axis=0)[::-1]
    tail = min(max(2, round(len(peaks) * _TAIL_SHARE)), len(peaks) - 1)
    start = peaks[tail]
    excess = (peaks[:tail] - start).sum(axis=0)
    live = start > 0
    usual = np.median(excess[live] / start[live]) / max(tail, 1) if live.any() else 0
    decay = (excess + _PRIOR_PHOTOS * max(usual, _LEAST_TAIL) * start) / (tail + _PRIOR_PHOTOS)
    odds = _CLIPPING_WEIGHT * max(tail, 1) / len(peaks) * 12 * 255**2 / count
    reach: Array = start + decay * np.log(np.maximum(odds * decay / (start + 4 * decay + 1e-30), 3))
    return reach
