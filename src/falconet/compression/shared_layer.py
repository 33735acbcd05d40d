"""One layer's weights as a few int8 values, spaced by how much its noise matters."""

from dataclasses import dataclass

import numpy as np

from falconet.compression.clustering import Centroids, Inputs, cluster, without
from falconet.graph import Array, Node
from falconet.graph.headroom import CHAIN_LIMIT, LONGEST_CHAIN, chain_load
from falconet.quantization.fitting import in_steps
from falconet.quantization.study import Survey
from falconet.quantization.weights import (
    MAX_WEIGHT,
    USUAL_CHAIN,
    even_chain,
    groups_of,
    least_step,
    least_unit,
    per_row,
    per_weight,
    runs_of,
    unit_floor,
)

# What a bit is worth in noise, with values 1 apart. Theory says ln(2) / 6 where bits are many.
_NOISE_A_BIT = 0.14
_FINE_GRAIN, _FINEST_GRAIN = 4, 16
_UNIT_DIGITS = 2
# A few photos leave some channels idle that others will need, so each gets this share of the mean.
_LEAST_IMPORTANCE = 0.02
_SHORT_ROW = 64
_TINY = 1e-30


def rounded_up(values: Array, digits: int) -> Array:
    """Positive float32 values with only so many binary digits after the first, to store in less."""
    dropped = 23 - digits
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return np.asarray((bits + (1 << dropped) - 1) >> dropped << dropped).view(np.float32)


@dataclass(frozen=True, eq=False)
class Shared:
    """An int8 weight, and the value of 1 in each of its rows. Values lie about `grain` apart."""

    weight: Array
    units: Array
    grain: int


class SharedLayer:
    """`plain` is the float32 `node` as plain int8, and `steps` are its input's scales.

    `importance` is, for each row, the noise that reaches the network's outputs if the row is lost.
    """

    def __init__(
        self, node: Node, plain: Node, steps: Array, survey: Survey, chain: int = 0
    ) -> None:
        self.node, self._plain, self._steps = node, plain, per_weight(node, steps)
        weight, groups = node.weights["weight"], groups_of(node)
        self._folded = weight * self._steps
        columns = survey.sensitivity.columns[node.name] / np.square(steps, dtype=np.float64)
        columns = columns.reshape(groups, -1)
        if (covariance := survey.covariances.get(node.name)) is not None:
            covariance = in_steps(covariance, steps)
        else:
            shares = columns / (columns.mean(axis=1, keepdims=True) + _TINY) + _LEAST_IMPORTANCE
            covariance = shares.repeat(weight[0].size // shares.shape[1], axis=1)
        self._inputs = inputs = Inputs(covariance)
        gains = columns.sum(axis=1) / inputs.variances.sum(axis=(1, 2))
        self._power = (np.square(self._arranged(self._folded)) * inputs.variances).sum(1).ravel()
        self._gains = survey.sensitivity.rows[node.name] * gains.repeat(len(weight) // groups)
        self._stiffness = inputs.stiffness.mean(axis=(1, 2)).repeat(len(weight) // groups)
        self.importance = self._gains * self._power
        # Short rows have the least room to make up for rounding, and take little of the time.
        usual = USUAL_CHAIN if weight[0].size > _SHORT_ROW else 1
        self._chain = even_chain(node, max(chain, usual))
        self._floor = unit_floor(plain)
        self._finest = np.maximum(least_unit(node, self._folded, self._chain), self._floor)
        self._coarsest = np.maximum(
            4 * np.abs(self._folded).reshape(len(weight), -1).max(1), self._finest
        )

    def allow_for_unseen(self, usual_importance: float) -> None:
        """Raise each row's importance a little, even if the photos never used the layer."""
        whole = max(self.importance.sum(), usual_importance, _TINY)
        least_power = _LEAST_IMPORTANCE * np.median(self._power) + _TINY
        extra = _LEAST_IMPORTANCE * whole / len(self._power)
        self._gains = self._gains + extra / (self._power + least_power)

    def share(self, coarseness: float) -> Shared:
        """A network's layers spend their bits equally well if all have one `coarseness`."""
        wanted = coarseness / np.sqrt(self._gains * self._stiffness)
        spacing = rounded_up(wanted.clip(self._finest, self._coarsest), _UNIT_DIGITS)
        levels = np.rint(self._folded / per_row(spacing, self._folded))
        grain = self._grain(levels)
        units = self._usable(spacing / grain)
        spacing = units.astype(np.float64) * grain
        price = self._gains * np.square(spacing / coarseness) / _NOISE_A_BIT
        exact = self._arranged(self._folded / per_row(spacing, self._folded))
        start = Centroids.fitted(MAX_WEIGHT // grain, levels)
        chosen = cluster(
            self._inputs, exact, price.reshape(len(exact), -1).clip(0, 1e12), start, grain
        )
        return Shared(np.rint(self._restored(chosen) * grain).astype(np.int8), units, grain)

    def factors(self, shared: Shared) -> Array:
        """What each of the int8 weights is multiplied by, to give the float32 layer's."""
        factors = per_row(shared.units, shared.weight) / self._steps
        return np.broadcast_to(factors, shared.weight.shape)

    def pruned(self, alive: Array) -> Array:
        """A float32 weight that is zero but where it is `alive`."""
        kept = without(self._inputs, self._arranged(self._folded), self._arranged(alive))
        return np.asarray(self._restored(kept) / self._steps)

    def _grain(self, levels: Array) -> int:
        """The more int8 values lie between neighbours, the better k-means can place them. They must
        still fit a byte, and the 16-bit sums of the fast kernels."""
        runs = runs_of(self.node, levels)
        usual, fastest = (
            CHAIN_LIMIT / (1.15 * chain_load(runs, chain).max() + 2)
            for chain in (self._chain, even_chain(self.node, LONGEST_CHAIN))
        )
        room = max(fastest, min(usual, _FINE_GRAIN))
        return int(2 ** int(np.log2(np.clip(room, 1, _FINEST_GRAIN))))

    def _usable(self, units: Array) -> Array:
        """Finer units where need be, so that the layer's sums still become bytes by integers."""
        units = np.maximum(units, rounded_up(self._floor, _UNIT_DIGITS))
        if (stored := self._plain.quantization) is None:
            return units
        plain = self._plain.weights["scale"]
        while (
            unusable := (least_step(self._plain, units) > stored.scale) & (units != plain)
        ).any():
            units = np.where(unusable, np.maximum(units / 2, plain), units)
        return units

    def _arranged(self, weight: Array) -> Array:
        rows = weight.reshape(groups_of(self.node), -1, weight[0].size)
        return np.ascontiguousarray(rows.transpose(0, 2, 1)[:, self._inputs.order], np.float32)

    def _restored(self, arranged: Array) -> Array:
        in_order = arranged[:, np.argsort(self._inputs.order)]
        return in_order.transpose(0, 2, 1).reshape(self._folded.shape)
