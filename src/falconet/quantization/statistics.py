"""What the float32 network's tensors hold on the calibration photos."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, Node, ops
from falconet.quantization.layout import by_channel, positions
from falconet.quantization.weights import groups_of

# Fitting a layer's rounding takes time, and room in a stored calibration. Long rows and large
# layers gain the least for it.
_LONGEST_FITTED_ROW = 1200
_MOST_FITTED_WEIGHTS = 2_300_000
_PATCHES = 96  # From each photo, for each layer.


@dataclass(frozen=True)
class Statistics:
    """Each photo's extremes as (photos, channels), and the mean of each channel, by tensor.

    `covariances` is by layer: of the values that a row of its weights meets, as (groups, n, n).
    """

    lows: Mapping[str, Array]
    highs: Mapping[str, Array]
    means: Mapping[str, Array]
    covariances: Mapping[str, Array]


def gather(graph: Graph, traces: Iterable[Mapping[str, Array]], effort: int = 1) -> Statistics:
    """From one mapping a photo, of tensor names to batches of one.

    More `effort` gives covariances to longer rows and more weights, from more patches.
    """
    random = np.random.default_rng(0)
    lows, highs, means = (defaultdict[str, list[Array]](list) for _ in range(3))
    moments = {node.name: _Moments(node, effort) for node in _layers_to_fit(graph, effort)}
    for trace in traces:
        for name, batch in trace.items():
            values = by_channel(batch)
            lows[name].append(values.min(axis=1))
            highs[name].append(values.max(axis=1))
            means[name].append(values.mean(axis=1))
            if not np.isfinite([lows[name][-1], highs[name][-1]]).all():
                raise FalconetError(f"layer {name!r} gives NaN or infinity in float32")
        for name, total in moments.items():
            total.add(trace[total.node.inputs[0]][0], graph.shapes[name], random)
    mean = {name: np.asarray(np.mean(each, 0, np.float64)) for name, each in means.items()}
    return Statistics(
        {name: np.stack(each) for name, each in lows.items()},
        {name: np.stack(each) for name, each in highs.items()},
        mean,
        {name: total.about(mean[total.node.inputs[0]]) for name, total in moments.items()},
    )


def _layers_to_fit(graph: Graph, effort: int) -> list[Node]:
    layers = [
        node
        for node in graph.nodes
        if isinstance(node.op, ops.Conv) and positions(graph, node.name) > 1
        if node.weights["weight"][0].size <= _LONGEST_FITTED_ROW * effort
    ]
    layers.sort(key=lambda node: node.weights["weight"].size)
    totals = np.cumsum([node.weights["weight"].size for node in layers])
    return layers[: np.count_nonzero(totals <= _MOST_FITTED_WEIGHTS * effort**2)]


class _Moments:
    """Sums and sums of products of a convolution's input patches, at random positions."""

    def __init__(self, node: Node, effort: int) -> None:
        self.node, self.count, self._patches = node, 0, _PATCHES * effort
        shape = (groups_of(node), node.weights["weight"][0].size)
        self.sums, self.products = np.zeros(shape), np.zeros((*shape, shape[1]))

    def add(self, image: Array, shape: ops.Shape, random: np.random.Generator) -> None:
        op, kernel = self.node.op, self.node.weights["weight"].shape[2:]
        assert isinstance(op, ops.Conv)
        chosen = random.choice(shape[1] * shape[2], min(self._patches, shape[1] * shape[2]), False)
        rows, columns = (
            (tap.ravel() * op.dilation[axis] - op.padding[axis])[:, None] + at * op.stride[axis]
            for axis, (tap, at) in enumerate(
                zip(np.indices(kernel), np.divmod(chosen, shape[2]), strict=True)
            )
        )
        _, height, width = image.shape
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        picked = image.reshape(len(image), -1).take((rows * width + columns) * inside, axis=1)
        patches = (picked * inside.astype(np.float64)).reshape(*self.sums.shape, -1)
        self.count += len(chosen)
        self.sums += patches.sum(axis=2)
        self.products += patches @ patches.transpose(0, 2, 1)

    def about(self, mean: Array) -> Array:
        """The covariance about each channel's mean, drawn towards its diagonal if data is thin."""
        size = self.sums.shape[1]
        seen = self.sums / self.count
        offset = seen - mean.repeat(self.sums.size // mean.size).reshape(seen.shape)
        covariance = self.products / self.count
        covariance += offset[:, :, None] * offset[:, None] - seen[:, :, None] * seen[:, None]
        diagonal = np.arange(size)
        covariance[:, diagonal, diagonal] *= 1.002 + size / self.count
        return np.asarray(covariance)
