"""Training that keeps a network's zeros, or its shared values, as they are laid out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from falconet.compression.drift import Drift
from falconet.compression.material import Workshop
from falconet.compression.shared_layer import Shared
from falconet.compression.sharing import Draft, Sharing
from falconet.compression.tuning import fine_tune
from falconet.graph import Array, ModelSpec
from falconet.quantization.weights import MAX_WEIGHT
from falconet.training.module import GraphModule

# Photos to see in all, the most epochs to spend on that, and the learning rate.
_AFTER_PRUNING = (15_000, 20, 3e-3)
_FOR_CENTROIDS = (3_000, 5, 2e-3)


def retrain_pruned(sharing: Sharing, draft: Draft, shop: Workshop) -> ModelSpec:
    """A float32 model with the draft's zeros, whose other weights have learnt to do without."""
    masks = _Masks({name: torch.from_numpy(x.weight != 0) for name, x in draft.layers.items()})
    return _tuned(replace(sharing.spec, graph=sharing.pruned(draft)), shop, masks, *_AFTER_PRUNING)


def tune_centroids(sharing: Sharing, draft: Draft, shop: Workshop) -> Draft:
    """Each weight stays in its cluster. The clusters' values and the biases learn."""
    ties = _Ties(
        {name: _Clusters(x, sharing.layers[name].factors(x)) for name, x in draft.layers.items()}
    )
    start = replace(sharing.spec, graph=sharing.in_float(draft))
    graph = _tuned(start, shop, ties, *_FOR_CENTROIDS).graph
    layers = {
        name: replace(shared, weight=ties.layers[name].in_int8(graph[name].weights["weight"]))
        for name, shared in draft.layers.items()
    }
    rounded = Draft(layers, {name: graph[name].weights["bias"] for name in layers})
    return rounded.shifted(Drift(graph, shop.inputs).shifts(sharing.in_float(rounded)))


def _tuned(
    spec: ModelSpec, shop: Workshop, rule: "_Masks | _Ties", views: int, epochs: int, rate: float
) -> ModelSpec:
    views = min(views, epochs * len(shop.photos.samples))
    return fine_tune(spec, shop, views=views, learning_rate=rate, constrain=rule)


def _weights(module: GraphModule, layers: Mapping[str, object]) -> dict[str, Tensor]:
    """Frozen layers are not in the module."""
    return {
        name: module.weights(name)["weight"]
        for name in layers
        if name in module.graph.shapes and module.weights(name)
    }


class _Masks:
    def __init__(self, alive: dict[str, Tensor]) -> None:
        self._alive = alive

    def __call__(self, module: GraphModule) -> None:
        for name, weight in _weights(module, self._alive).items():
            self._alive[name] = self._alive[name].to(weight.device)
            weight.detach().mul_(self._alive[name])


class _Clusters:
    """A float32 weight is its cluster's value times its factor.

    A cluster and its mirror image move outwards together. Alone, both would slide one way, and do
    no more than a bias does.
    """

    def __init__(self, shared: Shared, factors: Array) -> None:
        self._start = torch.from_numpy(shared.weight.astype(np.float32))
        self._factors = torch.from_numpy(factors.astype(np.float32))
        self._members = (self._start / shared.grain).round().abs().long()
        # Where the values are neighbouring whole numbers, none has room to move.
        self._outwards = self._start.sign() * (shared.grain > 1)
        self._sizes = self._totals(self._factors * self._outwards).clamp(min=1e-30)

    def gradient(self, own: Tensor) -> Tensor:
        """One for all of a cluster, so that the optimiser moves its members together."""
        return torch.empty_like(own).copy_(self._moves(own.cpu() * self._factors))

    def tie(self, weight: Tensor) -> None:
        weight.copy_(self._values(weight.cpu()) * self._factors)

    def in_int8(self, weight: Array) -> Array:
        values = self._values(torch.tensor(weight)).round().clamp(-MAX_WEIGHT, MAX_WEIGHT)
        return values.to(torch.int8).contiguous().numpy()

    def _values(self, weight: Tensor) -> Tensor:
        return self._start + self._moves(weight - self._start * self._factors)

    def _moves(self, own: Tensor) -> Tensor:
        return (self._totals(own) / self._sizes)[self._members] * self._outwards

    def _totals(self, values: Tensor) -> Tensor:
        outwards = (values * self._outwards).double()
        return torch.bincount(self._members.ravel(), outwards.ravel()).float()


class _Ties:
    def __init__(self, layers: Mapping[str, _Clusters]) -> None:
        self.layers, self._hooked = layers, False

    def __call__(self, module: GraphModule) -> None:
        for name, weight in _weights(module, self.layers).items():
            if not self._hooked and weight.requires_grad:
                weight.register_hook(self.layers[name].gradient)  # type: ignore[no-untyped-call]
            self.layers[name].tie(weight.detach())
        self._hooked = True
