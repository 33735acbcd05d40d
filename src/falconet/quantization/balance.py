"""Widen some channels' ranges, where that takes more noise from the weights than it adds.

A channel's scale is folded into the weights that read it. A fine scale keeps the channel's values
precise, but leaves those weights few integer steps beside the other weights of their rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from falconet.graph import Array, Graph, Node
from falconet.quantization.layout import is_filter, positions
from falconet.quantization.ranges import possible_range
from falconet.quantization.rewrite import default_chain
from falconet.quantization.sensitivity import Sensitivity
from falconet.quantization.weights import even_chain, groups_of, least_unit

_ROUNDS = 8
_SAMPLED_WEIGHTS = 2**17
# A quiet channel may wake on other photos, the more so the fewer values it has. Room for that may
# add these shares of a small tensor's own noise, or if it is more, of the whole network's.
_SPARE_OF_OWN = 0.5
_SPARE_OF_ALL = 0.005
_SMALL_TENSOR = 64
# What fitted rounding is expected to leave of plain rounding's noise.
_FITTED_SHARE = 0.5


def balance_ranges(
    graph: Graph,
    ranges: Mapping[str, Array],
    numbers: Mapping[str, Array],
    sensitivity: Sensitivity,
    fixed: list[int],
) -> dict[str, Array]:
    """`ranges` is for the owners of `numbers`, in order. The `fixed` numbers keep their ranges."""
    own = np.concatenate([(high - low) / 255 for low, high in ranges.values()])
    free = np.ones(len(own), bool)
    free[fixed] = False
    rounding = np.concatenate(
        [sensitivity.rounding.get(name, np.zeros(len(numbers[name]))) for name in ranges]
    )
    everywhere = np.concatenate(
        [sensitivity.everywhere.get(name, np.zeros(len(numbers[name]))) for name in ranges]
    )
    least = own.copy()
    for name in ranges:
        at = numbers[name]
        spare = max(_SPARE_OF_OWN * rounding[at] @ own[at] ** 2, _SPARE_OF_ALL * rounding @ own**2)
        spare *= min(1, _SMALL_TENSOR / positions(graph, name)) ** 0.5
        low, high = possible_range(graph, graph[name])
        widest = min(1.5 * own[at].max() or 1 / 255, (max(high, 0) - min(low, 0)) / 255)
        least[at] = _with_room(own[at], everywhere[at], rounding[at], spare, widest)
    least = np.maximum(np.where(free, least, own), 1e-12)
    readers = [
        _Reader.of(graph, node, numbers[node.inputs[0]], sensitivity)
        for node in graph.nodes
        if is_filter(node) and node.inputs[0] in numbers and node.name in sensitivity.rows
        if node.weights["weight"].shape[1] > 1
    ]
    steps = least
    for _ in range(_ROUNDS):
        # At the best scales, the noise that grows with a channel's step equals that which shrinks.
        grows, shrinks = rounding * steps**2, np.zeros_like(steps)
        for reader in readers:
            for total, part in zip((grows, shrinks), reader.pressures(steps), strict=True):
                total += np.bincount(reader.numbers.ravel(), part.ravel(), len(steps))
        change = ((shrinks + 1e-300) / (grows + 1e-300)) ** (1 / 6)
        steps = np.where(free, np.maximum(steps * change.clip(0.5, 2), least), least)
    return {
        name: _widen(bounds, steps[numbers[name]] * 255, possible_range(graph, graph[name]))
        for name, bounds in ranges.items()
    }


def _with_room(
    steps: Array, everywhere: Array, rounding: Array, spare: float, widest: float
) -> Array:
    """Raise the steps that matter least to one level, as high as the `spare` noise pays for."""
    weight = np.sqrt(everywhere + 1e-2 * np.median(everywhere)) + 1e-30
    levels = np.geomspace(1e-3, 2, 100)[:, None] * (steps * weight).max()
    raised = np.maximum(steps, np.minimum(levels / weight, widest))
    # A step costs something even where values stay at zero, through the weights that it joins.
    costs = (raised**2 - steps**2) @ (rounding + everywhere / 4)
    return np.asarray(raised[max(np.count_nonzero(costs <= spare) - 1, 0)])


def _widen(bounds: Array, spans: Array, possible: tuple[float, float]) -> Array:
    """Grow both ends alike, except that room below the lowest possible value goes to the top."""
    low = bounds[0] - (spans - (bounds[1] - bounds[0])) / 2
    low = np.maximum(low, min(possible[0], 0))
    return np.stack([low, low + spans])


@dataclass(frozen=True)
class _Reader:
    """A sample of a dense layer's rows. Each row lists its own inputs, for the sake of groups."""

    node: Node
    chain: int
    weight: Array
    numbers: Array
    importance: Array

    @staticmethod
    def of(graph: Graph, node: Node, numbers: Array, sensitivity: Sensitivity) -> "_Reader":
        weight, groups = node.weights["weight"], groups_of(node)
        stride = min(max(1, weight.size // _SAMPLED_WEIGHTS), max(1, len(weight) // 32))
        rows = np.arange(0, len(weight), stride)
        group = rows // (len(weight) // groups)
        chain = default_chain(graph, node)
        share = sensitivity.rows[node.name][rows] * stride * (_FITTED_SHARE if chain else 1)
        columns = sensitivity.columns[node.name].reshape(groups, -1)
        return _Reader(
            node,
            even_chain(node, chain),
            weight[rows],
            numbers.reshape(groups, -1)[group],
            share[:, None] * columns[group],
        )

    def pressures(self, steps: Array) -> tuple[Array, Array]:
        """By (row, input): the noise that a step causes through the row's unit, and averts."""
        scales = steps[self.numbers]
        folded = self.weight * scales.reshape(*scales.shape, *[1] * (self.weight.ndim - 2))
        units = least_unit(self.node, folded, self.chain)[:, None] + 1e-30
        noise = self.importance * np.square(units / scales)
        # A row's unit follows its larger weights, much as their fourth powers do.
        blame = np.square(np.square(folded.reshape(*scales.shape, -1) / units[:, :, None])).sum(2)
        return blame * (noise.sum(axis=1) / (blame.sum(axis=1) + 1e-30))[:, None], noise
