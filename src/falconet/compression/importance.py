"""In what order each bundle of channels should go, and what each removal does to the answers.

A channel costs only what the remaining ones cannot stand in for, since the layers that read it are
refitted. The bookkeeping is that of Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from falconet.graph import Array, Detector, Graph
from falconet.graph.costs import mult_adds
from falconet.quantization.sensitivity import probe
from falconet.training.channels import Wiring, mixes_channels
from falconet.training.module import GraphModule

_MOST_CORRELATED = 2560
_PIXELS = 128  # From each photo, for each tensor.
_PROBED_MULT_ADDS, _LEAST_PROBED, _MOST_PROBED = 10**10, 8, 48
# A large bundle loses its threads in this many blocks, to bound the work.
_BLOCKS = 128


@dataclass(frozen=True)
class Ranking:
    """`threads` go in this order, and `damage[n]` is what removing the first n of them does."""

    threads: Array
    damage: Array


def rank_channels(
    graph: Graph, wiring: Wiring, inputs: Sequence[Array], detector: Detector | None
) -> list[Ranking]:
    """One for each bundle. Damage is a share of the outputs' variance."""
    removable = np.concatenate(wiring.bundles)
    read = dict.fromkeys(node.inputs[0] for node in graph.nodes if mixes_channels(node))
    sources = [name for name in read if np.isin(wiring.threads[name], removable).any()]
    moments = _moments(graph, wiring, sources, inputs)
    count = min(max(_PROBED_MULT_ADDS // mult_adds(graph), _LEAST_PROBED), _MOST_PROBED)
    prices = _prices(graph, moments, inputs[:count], detector)
    return [
        _rank(
            bundle,
            [
                _Surgeon(wiring.threads[name], bundle, price, moments[name], wiring.count)
                for name, price in prices.items()
                if bundle[0] in wiring.threads[name]
            ],
        )
        for bundle in wiring.bundles
    ]


class _Moments:
    """Of a tensor's channels, about the first photo's means, which keeps the sums precise."""

    def __init__(self, is_correlated: bool) -> None:
        self.is_correlated, self.count = is_correlated, 0
        self._origin = self._sums = self._products = torch.zeros(1)

    def add(self, values: torch.Tensor) -> None:
        if not self.count:
            self._origin = values.mean(1)
        values = values - self._origin[:, None]
        products = values @ values.T if self.is_correlated else values.square().sum(1)
        self._sums, self._products = self._sums + values.sum(1), self._products + products
        self.count += values.shape[1]

    @property
    def mean(self) -> Array:
        return (self._origin + self._sums / self.count).numpy()

    @property
    def variance(self) -> Array:
        squares = self._products.diagonal() if self.is_correlated else self._products
        return (squares / self.count - (self._sums / self.count) ** 2).clamp(min=1e-20).numpy()

    def correlation(self) -> Array:
        """Drawn towards the identity where there are few samples for so many channels."""
        mean = self._sums.double().numpy() / self.count
        covariance = self._products.double().numpy() / self.count - np.outer(mean, mean)
        spread = np.sqrt(self.variance.astype(np.float64))
        doubt = 0.01 + len(mean) / self.count
        found = (covariance / np.outer(spread, spread)).clip(-1, 1) / (1 + doubt)
        np.fill_diagonal(found, 1)
        return np.asarray(found)


@torch.no_grad()
def _moments(
    graph: Graph, wiring: Wiring, names: Collection[str], inputs: Sequence[Array]
) -> dict[str, _Moments]:
    moments = {}
    for name in names:
        threads = wiring.threads[name]
        moments[name] = _Moments(len(np.unique(threads)) == len(threads) <= _MOST_CORRELATED)
    module, random = GraphModule(graph).eval(), np.random.default_rng(0)
    for batch in inputs:
        for name, values in zip(names, module(torch.from_numpy(batch), list(names)), strict=True):
            pixels = values[0].reshape(len(values[0]), -1)
            moments[name].add(pixels[:, random.permutation(pixels.shape[1])[:_PIXELS]])
    return moments


def _prices(
    graph: Graph,
    moments: Mapping[str, _Moments],
    inputs: Sequence[Array],
    detector: Detector | None,
) -> dict[str, Array]:
    """The damage of replacing each channel by its mean.

    Summed over a map before squaring, the gradient prices that exactly but noisily. Squared pixel
    by pixel it is steady, but misses how errors add up. So it is scaled to the first and mixed in.
    """
    totals: dict[str, Array] = defaultdict(lambda: np.zeros(1))
    for node, trace, gradient, _ in probe(graph, inputs, detector):
        if seen := moments.get(node.name):
            mean = seen.mean[:, None]
            values = trace.values[node.name].reshape(len(mean), -1)
            effects = (values - mean) * gradient.reshape(len(mean), -1)
            parts = np.stack([np.square(effects.sum(axis=1)), np.square(effects).sum(axis=1)])
            totals[node.name] = totals[node.name] + np.nan_to_num(parts, posinf=0) / len(inputs)
    return {
        name: (whole + apart * whole.sum() / (apart.sum() + 1e-300)) / 2
        for name, (whole, apart) in totals.items()
    }


class _Surgeon:
    """One tensor, as a bundle's threads leave it and the other channels take over their part."""

    def __init__(
        self, threads: Array, bundle: Array, prices: Array, moments: _Moments, count: int
    ) -> None:
        self._alone = np.bincount(threads, prices, count)[bundle]
        self._places: Array | None = None
        if moments.is_correlated:
            order = np.argsort(threads)
            self._places = order[np.searchsorted(threads, bundle, sorter=order)]
            self._inverse = np.linalg.inv(moments.correlation())
            self._loads = np.diag(np.sqrt(prices))[self._places]

    def costs(self) -> Array:
        """Of removing each of the bundle's threads next."""
        if self._places is None:
            return self._alone
        loads = np.einsum("ij,ij->j", self._loads, self._loads)
        return np.asarray((loads / np.maximum(self._inverse.diagonal(), 0.5))[self._places])

    def remove(self, members: Array) -> None:
        if self._places is not None:
            gone = self._places[members]
            stand_ins = np.linalg.solve(self._inverse[np.ix_(gone, gone)], self._inverse[gone])
            self._loads -= self._loads[:, gone] @ stand_ins
            self._inverse -= self._inverse[:, gone] @ stand_ins


def _rank(bundle: Array, tensors: Sequence[_Surgeon]) -> Ranking:
    left, order, damage = np.arange(len(bundle)), [], [np.zeros(1)]
    while len(left):
        costs = sum((each.costs() for each in tensors), np.zeros(len(bundle)))[left]
        cheapest = np.argsort(costs, kind="stable")[: -(-len(bundle) // _BLOCKS)]
        for each in tensors:
            each.remove(left[cheapest])
        order.append(left[cheapest])
        damage.append(costs[cheapest])
        left = np.delete(left, cheapest)
    return Ranking(bundle[np.concatenate(order)], np.cumsum(np.concatenate(damage)))
