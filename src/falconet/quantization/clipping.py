"""Choose the scales of the noisiest channels by trial, giving up peaks that matter little.

An edge detector's rare peaks can be fifty times the faint values that the answer hangs on. The
gradient tells the two apart: summed by value, it prices any candidate's errors on each photo.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from falconet.graph import Array, Detector, Graph, Quantization
from falconet.quantization.calibration import shorten
from falconet.quantization.layout import by_channel, positions
from falconet.quantization.sensitivity import Sensitivity, probe

_MOST_CHANNELS = 192
_LEAST_NOISE = 1e-5
_LEAST_POSITIONS = 400  # Fewer show too little of a channel's tail.
_BINS = 2048
_SHARES = np.geomspace(0.15, 1, 40)
# Other photos may hang on the peaks more than these do, so clipping is priced above its cost here,
# and every value counts for at least a share of the average one.
_CLIPPING_WEIGHT = 2
_LEAST_IMPORTANCE = 0.02


def noisiest_channels(
    graph: Graph, ranges: Mapping[str, Array], sensitivity: Sensitivity
) -> dict[str, Array]:
    noise = {
        name: sensitivity.rounding[name] * np.square((bounds[1] - bounds[0]) / 255) / 12
        for name, bounds in ranges.items()
        if graph[name].inputs and positions(graph, name) >= _LEAST_POSITIONS
    }
    ranked = np.sort(np.concatenate([np.zeros(_MOST_CHANNELS + 1), *noise.values()]))
    least = max(_LEAST_NOISE, ranked[-_MOST_CHANNELS - 1])
    return {
        name: np.flatnonzero(each > least) for name, each in noise.items() if each.max() > least
    }


def search_scales(
    graph: Graph,
    batches: Iterable[Array],
    ranges: Mapping[str, Array],
    channels: Mapping[str, Array],
    detector: Detector | None = None,
) -> dict[str, Quantization]:
    """The best scales for `channels` of each tensor, within their `ranges`."""
    tallies = {name: _Tally(ranges[name][:, chosen]) for name, chosen in channels.items()}
    for node, trace, gradient, _ in probe(graph, batches if channels else (), detector):
        if (chosen := channels.get(node.name)) is not None:
            values = by_channel(trace.values[node.name])[chosen]
            tallies[node.name].add(values, by_channel(gradient)[chosen])
    return {name: tally.best() for name, tally in tallies.items()}


class _Tally:
    """By channel and bin of value: each photo's summed gradient, and in all its summed square."""

    def __init__(self, bounds: Array) -> None:
        self._low, self._high = bounds
        self._width = (self._high - self._low) / _BINS
        self._sums: list[Array] = []
        self._squares = np.zeros((len(self._low), _BINS))

    def add(self, values: Array, gradient: Array) -> None:
        bins = ((values - self._low[:, None]) / self._width[:, None]).clip(0, _BINS - 1)
        bins = (bins.astype(np.intp) + _BINS * np.arange(len(bins))[:, None]).ravel()
        gradient, rounded = np.nan_to_num(gradient, posinf=0, neginf=0), values != 0
        squares = gradient**2
        squares = squares + _LEAST_IMPORTANCE * squares.mean(axis=1, keepdims=True)
        sums, squares = (
            np.bincount(bins, (each * rounded).ravel(), self._squares.size).reshape(-1, _BINS)
            for each in (gradient, squares)
        )
        self._sums.append(sums.astype(np.float32))
        self._squares += squares

    def best(self) -> Quantization:
        scales, zeros = zip(*map(self._best_of, range(len(self._low))), strict=True)
        return Quantization(np.array(scales, np.float32), np.array(zeros, np.uint8))

    def _best_of(self, channel: int) -> tuple[float, int]:
        low, high = self._low[channel], self._high[channel]
        values = (low + (np.arange(_BINS) + 0.5) * self._width[channel]).astype(np.float32)
        sums, squares = np.stack([each[channel] for each in self._sums]), self._squares[channel]
        scale = shorten(_SHARES * (high - low) / 255)[:, None]

        def cost(errors: Array) -> Array:
            # Errors in neighbouring pixels may add up or be unrelated; count both cases.
            return np.asarray(np.square(errors @ sums.T).sum(axis=-1) + np.square(errors) @ squares)

        # From keeping the whole low end to keeping the whole high end.
        ends = np.ceil(-low / scale).clip(0, 255), np.floor(255 - high / scale).clip(0, 255)
        zero = np.rint(ends[0] + (np.minimum(*ends) - ends[0]) * np.linspace(0, 1, 6))
        bottom, top = (-zero * scale)[..., None], ((255 - zero) * scale)[..., None]
        clipped = values.clip(bottom.astype(np.float32), top.astype(np.float32)) - values
        clipping = cost(clipped)
        costs = cost(np.rint(values / scale) * scale - values) + _CLIPPING_WEIGHT * clipping.min(1)
        best = costs.argmin()
        return scale[best, 0], int(zero[best, clipping[best].argmin()])
