"""How wide each channel's range should be, for photos that calibration has not seen."""

import math

import numpy as np

from falconet.graph import Array, Graph, Node, ops
from falconet.quantization.layout import positions

# The share of the photos whose extremes describe a channel's tail.
_TAIL_SHARE = 1 / 8
# The whole tensor's tail counts for this many photos in each channel's.
_PRIOR_PHOTOS = 4
_LEAST_TAIL = 0.03
# A peak that is clipped takes its neighbours with it, and peaks matter more than other values.
_CLIPPING_WEIGHT = 8
_BOUNDS = {
    "hard_sigmoid": (0.0, 1.0),
    "sigmoid": (0.0, 1.0),
    "tanh": (-1.0, 1.0),
    "hard_swish": (-0.375, math.inf),
    "silu": (-0.2785, math.inf),
    "gelu": (-0.17, math.inf),
    "exp": (0.0, math.inf),
}


def possible_range(graph: Graph, node: Node) -> tuple[float, float]:
    """The bounds that a tensor cannot pass, whatever the photo."""
    if isinstance(node.op, ops.Pool | ops.GlobalAveragePool | ops.Resize):
        return possible_range(graph, graph[node.inputs[0]])
    activation = getattr(node.op, "activation", None)
    if activation is not None and activation.kind == "clip":
        low, high = activation.low, activation.high
        return -math.inf if low is None else low, math.inf if high is None else high
    return _BOUNDS.get(activation.kind if activation else "", (-math.inf, math.inf))


def likely_range(graph: Graph, node: Node, lows: Array, highs: Array) -> Array:
    """(2, channels) bounds around zero, from each photo's extremes as (photos, channels)."""
    low, high = possible_range(graph, node)
    count = positions(graph, node.name)
    below, above = _reach(np.maximum(-lows, 0), count), _reach(np.maximum(highs, 0), count)
    return np.stack([np.maximum(-below, min(low, 0)), np.minimum(above, max(high, 0))])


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
