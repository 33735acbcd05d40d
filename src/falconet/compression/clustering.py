"""Give a layer's weights a few shared values, at the least cost in noise and bits together.

This is k-means in which a value's distance includes the length of its code, so that a weight too
small to pay for itself is pruned. Weights are placed one input at a time, and those still to come
absorb the error so far, as in `quantization.fitting`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from falconet.graph import Array
from falconet.quantization.fitting import error_feedback

# A rarely used value stays near its place on the even grid, as if it had this many more members.
_INERTIA = 20
# Shares of a row's strength: noise at which it is as good as pruned, and the most to make up for.
_HOPELESS, _MOST_LOSS = 0.7, 0.15

# From a turn's number, its weights' targets and their stiffness, to what those weights become.
Choice = Callable[[int | slice, Array, Array], Array]


@dataclass(frozen=True)
class Centroids:
    """`values` lie near the whole numbers from -n to n, with zero in the middle."""

    values: Array
    bits: Array

    @staticmethod
    def fitted(
        reach: int, members: Array, targets: Array | None = None, grain: int = 1
    ) -> "Centroids":
        """Each moves to the mean of its members' `targets`, in steps of 1 / `grain`."""
        places = np.rint(members).clip(-reach, reach).astype(np.intp).ravel() + reach
        counts = np.bincount(places, minlength=2 * reach + 1)
        values = np.arange(-reach, reach + 1, dtype=np.float64)
        if targets is not None:
            totals = np.bincount(places, targets.ravel(), len(counts))
            moves = (totals - counts * values) / (counts + _INERTIA)
            moves[[0, reach, -1]] = 0
            furthest = (grain - 1) // 2  # No two may meet halfway.
            values += np.rint(moves * grain).clip(-furthest, furthest) / grain
        bits = -np.log2((counts + 0.5) / counts.sum())
        return Centroids(values.astype(np.float32), bits.astype(np.float32))

    def cheapest(self, targets: Array, price: Array) -> Array:
        """For each target a neighbour, or zero. Missing it by 1 is as bad as `price` bits."""
        reach = len(self.values) // 2
        below = (targets + reach).clip(0, 2 * reach - 1).astype(np.intp)
        low, high = self.values[below], self.values[1:][below]
        low_cost = price * np.square(targets - low) + self.bits[below]
        high_cost = price * np.square(targets - high) + self.bits[1:][below]
        zero_cost = price * np.square(targets) + self.bits[reach]
        worth_keeping = np.minimum(low_cost, high_cost) < zero_cost
        return np.asarray(np.where(low_cost < high_cost, low, high) * worth_keeping)


class Inputs:
    """How a layer's inputs vary: together, as (groups, n, n), or each alone, as (groups, n).

    Its methods take weights as (groups, n, rows), with the inputs in `order`. A weight's
    `stiffness` is the noise that an error of 1 leaves once the others have made up for it.
    """

    def __init__(self, covariance: Array) -> None:
        self._ahead = self._around = None
        self.order = np.arange(covariance.shape[1])
        variances = stiffness = covariance
        if covariance.ndim == 3:
            self.order, self._ahead, stiffness = error_feedback(covariance)
            covariance = covariance[:, self.order][:, :, self.order]
            variances = np.einsum("gii->gi", covariance)
            around = covariance / variances[:, :, None] - np.eye(len(self.order))
            self._around = around.astype(np.float32)
        self.variances, self.stiffness = (
            each[:, :, None].astype(np.float32) for each in (variances, stiffness)
        )

    def products(self, a: Array, b: Array) -> Array:
        """For each row, the covariance of the sums that these two sets of weights give."""
        spread = b if self._around is None else b + self._around @ b
        return np.asarray((a * spread * self.variances).sum(axis=1, dtype=np.float64))

    def place(self, exact: Array, choose: Choice) -> tuple[Array, Array]:
        """The weights as chosen, and the targets that they were chosen for."""
        if self._ahead is None:
            return choose(slice(None), exact, self.stiffness), exact
        chosen, errors, targets = (np.empty_like(exact) for _ in range(3))
        for turn in range(len(self.order)):
            owed = self._ahead[:, None, turn, :turn] @ errors[:, :turn]
            targets[:, turn] = exact[:, turn] + owed[:, 0]
            chosen[:, turn] = choose(turn, targets[:, turn], self.stiffness[:, turn])
            errors[:, turn] = exact[:, turn] - chosen[:, turn]
        return chosen, targets

    def polish(self, exact: Array, chosen: Array, choose: Choice) -> None:
        """Choose each weight again, with all the others as they are."""
        if self._around is None:
            return
        errors = exact - chosen
        for turn in range(len(self.order)):
            target = exact[:, turn] + (self._around[:, None, turn] @ errors)[:, 0]
            chosen[:, turn] = choose(turn, target, self.variances[:, turn])
            errors[:, turn] = exact[:, turn] - chosen[:, turn]


def cluster(inputs: Inputs, exact: Array, price: Array, start: Centroids, grain: int) -> Array:
    """Shared values for the weights, as multiples of 1 / `grain`. A zero stays one.

    `price` is (groups, rows): how many bits a unit of noise in that row is worth.
    """
    centroids, alive, price = start, exact != 0, price.astype(np.float32)

    def choose(turn: int | slice, targets: Array, stiffness: Array) -> Array:
        each = price[:, None] if isinstance(turn, slice) else price
        return np.asarray(centroids.cheapest(targets, each * stiffness) * alive[:, turn])

    chosen, targets = inputs.place(exact, choose)
    centroids = Centroids.fitted(len(start.values) // 2, chosen, targets, grain)
    exact = exact * _gains(inputs, exact, inputs.place(exact, choose)[0], price)[:, None]
    chosen, _ = inputs.place(exact, choose)
    inputs.polish(exact, chosen, choose)
    return chosen


def _gains(inputs: Inputs, exact: Array, chosen: Array, price: Array) -> Array:
    """What to multiply each row by beforehand, so that it comes out at its own strength.

    Short codes draw weights towards zero, and a loss of 1% a layer adds up. A row's own loss is
    partly luck, so it is predicted from the row's noise.
    """
    errors = exact - chosen
    noise, lost = inputs.products(errors, errors), inputs.products(errors, exact)
    share = noise / (inputs.products(exact, exact) + 1e-30)
    counts = price * (share < _HOPELESS)
    rate = (counts * lost).sum() / ((counts * noise).sum() + 1e-30)
    return np.asarray(1 / (1 - (rate * share).clip(0, _MOST_LOSS)), np.float32)


def without(inputs: Inputs, exact: Array, alive: Array) -> Array:
    """The weights that are `alive`, changed to make up for the loss of the others."""

    def choose(turn: int | slice, targets: Array, _: Array) -> Array:
        return np.asarray(targets * alive[:, turn])

    chosen, _ = inputs.place(exact, choose)
    inputs.polish(exact, chosen, choose)
    return chosen
