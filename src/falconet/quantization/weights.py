"""Round one layer's weights to int8, within the bounds that the fast kernels need."""

import math

import numpy as np

from falconet.graph import Array, Node, ops
from falconet.graph.fixed_point import FINEST_SILU_STEP, MAX_SUM
from falconet.graph.headroom import CHAIN_LIMIT, chain_load, is_depthwise, weight_runs
from falconet.quantization.calibration import Rounding, shorten

MAX_WEIGHT = 127
USUAL_CHAIN = 4
# Rows are rounded in blocks of about this many weights, so that a huge layer needs little memory.
_BLOCK = 2**17
_LEAST_ROWS = 16  # A cache line of a matrix that is held by columns.
_LEAST_UNIT = 1e-29
# The integer hard-swish counts its input in one to two times this, or coarser. Channels with scales
# below the second figure would feel the difference.
_HARD_SWISH_GRAIN = 6 / (2**15 - 2)
_FINE_HARD_SWISH = 2e-3


def groups_of(node: Node) -> int:
    return node.op.groups if isinstance(node.op, ops.Conv) else 1


def runs_of(node: Node, rows: Array) -> Array:
    """`weight_runs` for any number of rows that are shaped like this layer's."""
    if not is_depthwise(node.weights["weight"], groups_of(node)):
        return weight_runs(rows)
    pair = np.concatenate([rows, rows[:1]])  # A single row would not look depthwise.
    return weight_runs(pair, len(pair))[:-1]


def run_length(node: Node) -> int:
    """How many words a chain could span in this layer."""
    return int(runs_of(node, node.weights["weight"][:1]).shape[2])


def even_chain(node: Node, chain: int) -> int:
    """The shortest chain that cuts this layer's runs into as few pieces as `chain` does."""
    words = run_length(node)
    if chain > USUAL_CHAIN:  # Targets that stop at the usual chain need it to nest in this one.
        return min(chain, words)
    return chain and math.ceil(words / math.ceil(words / chain))


def per_weight(node: Node, values: Array) -> Array:
    """One value an input channel, as a view that lines up with the layer's weight."""
    weight, groups = node.weights["weight"], groups_of(node)
    grouped = values.reshape(groups, -1, *[1] * (weight.ndim - 2))
    if groups > 1:
        grouped = grouped.repeat(len(weight) // groups, axis=0)
    return np.broadcast_to(grouped, (len(weight), *grouped.shape[1:]))


def per_row(values: Array, rows: Array) -> Array:
    return values.reshape(-1, *[1] * (rows.ndim - 1))


def least_unit(node: Node, folded: Array, chain: int) -> Array:
    """For each row, the finest unit at which plain rounding fits int8 and the chain.

    `folded` holds rows of the layer's weight, times the scales of the channels that they read.
    """
    flat = folded.reshape(len(folded), -1)
    unit: Array = np.maximum(flat.max(axis=1), -flat.min(axis=1)) / MAX_WEIGHT
    if chain:
        # Each of a chain's 2 * chain weights may be rounded up by a half.
        unit = np.maximum(unit, chain_load(runs_of(node, folded), chain) / (CHAIN_LIMIT - chain))
    if flat.shape[1] * MAX_WEIGHT * 255 > MAX_SUM // 2:
        unit = np.maximum(unit, np.abs(flat).sum(axis=1, dtype=np.float64) * (4 * 255 / MAX_SUM))
    return unit


def unit_floor(node: Node) -> Array:
    """The finest units at which the bias and the output's zero point still fit the sums."""
    reach = np.abs(node.weights.get("bias", np.zeros(len(node.weights["weight"]))))
    if node.quantization is not None:
        reach = reach + node.quantization.scale * 255
    return np.asarray(reach.astype(np.float64) * (8 / MAX_SUM) + _LEAST_UNIT)


def usable_units(node: Node, units: Array, rows: slice = slice(None)) -> Array:
    """Round up (rows, choices) units to ones that suit the integer route, and a stored file."""
    if node.quantization is not None and _activation_kind(node) == "hard_swish":
        finest = np.ldexp(_HARD_SWISH_GRAIN * 1.001, np.frexp(units / _HARD_SWISH_GRAIN)[1])
        units = np.where(node.quantization.scale[rows, None] < _FINE_HARD_SWISH, finest, units)
    return shorten(units)


def least_step(node: Node, units: Array) -> Array:
    """The finest output scales that keep a layer on the integer route, whose multiplier is < 1."""
    least = units.astype(np.float64)
    if _activation_kind(node) == "hard_swish":
        grains = _HARD_SWISH_GRAIN / np.square(np.frexp(_HARD_SWISH_GRAIN / least)[0])
        least = np.where(least < 2 * _HARD_SWISH_GRAIN, np.maximum(grains, least), 2 * least)
    elif _activation_kind(node) == "silu":
        least = np.maximum(least, FINEST_SILU_STEP)
    return shorten(least * 1.002)


def _activation_kind(node: Node) -> str | None:
    activation = getattr(node.op, "activation", None)
    return None if activation is None else activation.kind


def round_layer(
    node: Node, steps: Array, mean: Array, chain: int, fitted: Rounding | None
) -> dict[str, Array]:
    """The weights of the int8 layer, whose bias makes up for the mean effect of rounding.

    `steps` and `mean` hold the scale and the mean of each input channel.
    """
    weight, floor = node.weights["weight"], unit_floor(node)
    count, chain = len(weight), even_chain(node, chain)
    bias = node.weights.get("bias", np.zeros(count)).astype(np.float64)
    steps, centres = per_weight(node, steps), per_weight(node, mean / steps)
    rounded, units = np.empty(weight.shape, np.int8), np.empty(count, np.float32)
    height = max(_LEAST_ROWS, _BLOCK // weight[0].size)
    for rows in (slice(start, start + height) for start in range(0, count, height)):
        folded = np.multiply(weight[rows], steps[rows], order="C")
        unit = np.maximum(least_unit(node, folded, chain), floor[rows])
        unit = usable_units(node, unit[:, None], rows)[:, 0]
        nudges: Array | int = 0
        if fitted is not None:
            nudges = fitted.nudges.reshape(weight.shape)[rows]
            fits = _fits(node, folded, fitted.units[rows], nudges, chain)
            fits &= fitted.units[rows] >= floor[rows]
            unit, nudges = np.where(fits, fitted.units[rows], unit), nudges * per_row(fits, folded)
        folded /= per_row(unit, folded)
        whole = np.rint(folded) + nudges
        rounded[rows], units[rows] = whole, unit
        drift = ((whole - folded) * centres[rows]).reshape(len(whole), -1)
        bias[rows] -= drift.sum(axis=1, dtype=np.float64) * unit
    return {"weight": rounded, "scale": units, "bias": bias.astype(np.float32)}


def _fits(node: Node, folded: Array, units: Array, nudges: Array, chain: int) -> Array:
    """Which rows a fitted rounding still suits: the scales may have moved since it was made."""
    whole = np.rint(folded / per_row(units, folded)) + nudges
    fits: Array = np.abs(whole).reshape(len(whole), -1).max(axis=1) <= MAX_WEIGHT
    return fits & (chain_load(runs_of(node, whole), chain) <= CHAIN_LIMIT) if chain else fits
