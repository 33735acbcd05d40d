"""Stochastic depth (arXiv 1603.09382) and dropout before the head, with the graph left as it is."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from falconet.graph import Graph, ops
from falconet.training import operations
from falconet.training.module import StandIns
from falconet.training.surgery import residual_branches

# For the features and the last residual branch. Earlier branches are dropped less often.
_RATE = 0.2


class Dropping:
    """`features` names the vector that the head reads."""

    def __init__(self, graph: Graph, features: str) -> None:
        self._graph, self._features = graph, graph[features]
        self._branches = residual_branches(graph)
        count = len(self._branches)
        has_dropout = any(isinstance(node.op, ops.Dropout) for node in graph.nodes)
        self._width = 0 if has_dropout or self._features.weights else graph.shapes[features][0]
        self._rates = _RATE * np.append(np.arange(1, count + 1) / count, np.ones(self._width))

    def factors(self, seeds: Sequence[Sequence[int]]) -> Tensor:
        """A row for each photo, from its own seed, so that a team draws what one process would."""
        draws = np.stack([np.random.default_rng([*x, 1]).random(len(self._rates)) for x in seeds])
        return torch.from_numpy((draws >= self._rates) / (1 - self._rates)).float()

    def stand_ins(self, factors: Tensor) -> StandIns:
        found = {
            name: partial(self._add, name, factors[:, column, None, None, None])
            for column, name in enumerate(self._branches)
        }
        if self._width:
            found[self._features.name] = partial(self._thin, factors[:, -self._width :])
        return found

    def _add(self, name: str, factor: Tensor, *inputs: Tensor) -> Tensor:
        node = self._graph[name]
        scaled = [
            x * factor.to(x.dtype) if source == self._branches[name] else x
            for source, x in zip(node.inputs, inputs, strict=True)
        ]
        return operations.apply(node.op, scaled, {}, training=True)

    def _thin(self, factors: Tensor, *inputs: Tensor) -> Tensor:
        return operations.apply(self._features.op, inputs, {}, training=True) * factors
