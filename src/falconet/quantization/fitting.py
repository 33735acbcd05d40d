"""Round a layer's weights so that their errors cancel on real inputs.

Weights are rounded one input at a time, and those still to come absorb the error so far, as far as
their inputs are correlated (the method of GPTQ, arXiv 2210.17323). That also absorbs what is cut
from an overloaded chain, so a row can take a finer unit than its worst chain would allow.
"""

import numpy as np

from falconet.graph import Array, Node
from falconet.graph.headroom import CHAIN_LIMIT, in_words
from falconet.quantization.calibration import Rounding
from falconet.quantization.weights import (
    MAX_WEIGHT,
    even_chain,
    groups_of,
    least_unit,
    per_weight,
    runs_of,
    unit_floor,
    usable_units,
)

# Units to try, as shares of the plain one. Short rows can be lucky, so they get many tries.
_SHORT_ROW = 64
_SHORT_ROW_UNITS = np.linspace(0.86, 1.17, 32)
_LONG_ROW_UNITS = np.linspace(0.7, 1, 6)
# Every input is taken to vary by this many steps, squared, even if calibration saw it still.
_LEAST_VARIANCE = 0.5


def fit_rounding(node: Node, steps: Array, covariance: Array, chain: int) -> tuple[Rounding, Array]:
    """The rounding, and each row's error as a share of what plain rounding is expected to leave."""
    weight, groups, chain = node.weights["weight"], groups_of(node), even_chain(node, chain)
    folded, size = weight * per_weight(node, steps), weight[0].size
    floor = unit_floor(node)
    plain = np.maximum(least_unit(node, folded, chain), floor)
    shares = _SHORT_ROW_UNITS if size <= _SHORT_ROW else _LONG_ROW_UNITS
    units = usable_units(node, np.maximum(plain[:, None] * shares, floor[:, None]))
    exact = folded.reshape(len(weight), 1, size) / units[:, :, None]

    covariance = in_steps(covariance, steps)
    variances = np.einsum("gii->gi", covariance)
    whole = _round_in_turn(exact.reshape(groups, -1, size), covariance, chain_numbers(node, chain))
    error = whole - exact.reshape(whole.shape)
    noise = ((error @ covariance.astype(np.float32)) * error).sum(axis=2)
    noise = (noise / variances.sum(axis=1)[:, None] * 12).reshape(units.shape)
    noise *= np.square(units / plain[:, None])

    best = np.arange(len(weight)), noise.argmin(axis=1)
    nudges = whole.reshape(exact.shape)[best] - np.rint(exact[best])
    return Rounding(units[best], nudges.clip(-127, 127).astype(np.int8).ravel()), noise[best]


def in_steps(covariance: Array, steps: Array) -> Array:
    """The covariance of a layer's input bytes, from that of their values."""
    groups, size, _ = covariance.shape
    spread = steps.astype(np.float64).repeat(groups * size // len(steps)).reshape(groups, size)
    covariance = covariance / spread[:, :, None] / spread[:, None]
    variances = np.einsum("gii->gi", covariance)
    variances[:] = np.abs(variances) + _LEAST_VARIANCE + 1e-3 * variances.mean(axis=1)[:, None]
    return covariance


def chain_numbers(node: Node, chain: int) -> Array | None:
    """For each weight of a row, the number of the 16-bit sum that it goes into."""
    if not chain:
        return None
    row = node.weights["weight"][:1]
    places = in_words(runs_of(node, np.arange(1, row.size + 1).reshape(row.shape)), chain, axis=2)
    sums = places.reshape(-1, chain, 2, 2).swapaxes(1, 2).reshape(-1, 2 * chain)
    numbers = np.zeros(row.size + 1, np.intp)  # Place 0 is padding.
    numbers[sums] = np.arange(len(sums))[:, None]
    return numbers[1:]


def error_feedback(covariance: Array) -> tuple[Array, Array, Array]:
    """The order in which to round a row's weights, and for each group and turn: what to add to the
    weight of each earlier error, and the noise that missing that sum by 1 leaves."""
    order = np.argsort(-np.einsum("gii->i", covariance), kind="stable")
    # With covariance = U @ U.T and U upper triangular, column k of U weighs the errors before k.
    backwards = order[::-1]
    factor = np.linalg.cholesky(covariance[:, backwards][:, :, backwards])[:, ::-1, ::-1]
    pivots = np.einsum("gii->gi", factor)
    feedback = (factor / pivots[:, None]).astype(np.float32)
    return order, np.ascontiguousarray(feedback.transpose(0, 2, 1)), np.square(pivots)


def _round_in_turn(exact: Array, covariance: Array, chains: Array | None) -> Array:
    """Whole numbers near `exact`, which is (groups, rows, size)."""
    order, feedback, _ = error_feedback(covariance)
    wanted = np.ascontiguousarray(exact.transpose(0, 2, 1)[:, order])
    errors, whole = np.zeros_like(wanted), np.empty_like(wanted)
    budget = None if chains is None else _ChainBudget(wanted, chains[order])
    for turn, place in enumerate(order):
        target = wanted[:, turn] + (feedback[:, None, turn, :turn] @ errors[:, :turn])[:, 0]
        target = target.clip(-MAX_WEIGHT, MAX_WEIGHT)
        whole[:, place] = np.rint(target) if budget is None else budget.take(turn, target)
        errors[:, turn] = wanted[:, turn] - whole[:, place]
    return whole.transpose(0, 2, 1)


class _ChainBudget:
    """The room left in each 16-bit sum for each sign, and what the weights to come will want."""

    def __init__(self, wanted: Array, chains: Array) -> None:
        self._wanted, self._chains = wanted, chains
        shape = (chains.max() + 1, 2, len(wanted), wanted.shape[2])
        self._room = np.full(shape, CHAIN_LIMIT, np.float32)
        self._demand = np.zeros(shape, np.float32)
        for turn, chain in enumerate(chains):
            self._demand[chain] += self._by_sign(wanted[:, turn])

    @staticmethod
    def _by_sign(values: Array) -> Array:
        return np.array([values, -values]).clip(min=0)

    def take(self, turn: int, target: Array) -> Array:
        """The whole number for this weight, which bears its share of any overload."""
        room, demand = self._room[self._chains[turn]], self._demand[self._chains[turn]]
        demand -= self._by_sign(self._wanted[:, turn])
        size = self._by_sign(target)
        size = np.rint(size * np.minimum(room / (size + np.maximum(demand, 0) + 1e-6), 1))
        room -= size
        return np.asarray(size[0] - size[1])
