"""Round one layer's weights to int8, within the bounds that the fast kernels need."""

import math

import numpy as np

from falconet.graph import Array, Node, Quantization, ops
from falconet.graph.fixed_point import MAX_SUM
from falconet.graph.headroom import CHAIN_LIMIT, chain_load, weight_runs

MAX_WEIGHT = 127
# Rows are rounded in blocks of about this many weights, so that a huge layer needs little memory.
_BLOCK = 2**18
_LEAST_UNIT = 1e-29


def groups_of(node: Node) -> int:
    return node.op.groups if isinstance(node.op, ops.Conv) else 1


def per_weight(values: Array, node: Node) -> Array:
    """One value an input channel, laid out as (outputs or 1, depth, 1...) to match the weight."""
    weight, groups = node.weights["weight"], groups_of(node)
    grouped = values.reshape(groups, -1, *[1] * (weight.ndim - 2))
    return grouped if groups == 1 else grouped.repeat(len(weight) // groups, axis=0)


def even_chain(node: Node, chain: int) -> int:
    """The shortest chain that splits this layer's runs into as few pieces as `chain` does."""
    words = weight_runs(*_two_rows(node)).shape[2]
    return chain and math.ceil(words / math.ceil(words / chain))


def _two_rows(node: Node) -> tuple[Array, int]:
    weight = node.weights["weight"]
    return weight[:2], 2 if groups_of(node) == len(weight) else 1


def least_unit(folded: Array, depthwise: bool, chain: int) -> Array:
    """For each row of weights, the finest unit at which it fits int8 and the chain."""
    sizes = np.abs(folded).reshape(len(folded), -1)
    unit: Array = sizes.max(axis=1) / MAX_WEIGHT
    if chain:
        runs = weight_runs(folded, len(folded) if depthwise else 1)
        # Each of a chain's 2 * chain weights may be rounded up by a half.
        unit = np.maximum(unit, chain_load(runs, chain) / (CHAIN_LIMIT - chain))
    return unit


def round_layer(
    node: Node, source: Quantization, mean: Array | None, reach: Array | None, chain: int
) -> dict[str, Array]:
    """The weights of the int8 layer, whose bias makes up for the mean effect of rounding.

    `source` is how its input is stored, and `reach` the span of each output channel's bytes.
    """
    weight = node.weights["weight"]
    count = len(weight)
    bias = node.weights.get("bias", np.zeros(count, np.float32)).astype(np.float64)
    shape = (count, *weight.shape[1:2], *[1] * (weight.ndim - 2))
    steps = np.broadcast_to(per_weight(source.scale, node), shape)
    centre = np.zeros_like(source.scale) if mean is None else mean / source.scale
    centres = np.broadcast_to(per_weight(centre.astype(np.float32), node), shape)
    floor = (np.abs(bias) + (0 if reach is None else reach)) * (8 / MAX_SUM) + _LEAST_UNIT
    depthwise = weight.ndim == 4 and weight.shape[1] == 1 and groups_of(node) == count > 1
    chain = even_chain(node, chain)
    rounded, units = np.empty(weight.shape, np.int8), np.empty(count, np.float32)
    for rows in np.array_split(np.arange(count), max(1, min(weight.size // _BLOCK, count // 2))):
        block = slice(rows[0], rows[-1] + 1)
        folded = weight[block] * steps[block]
        unit = np.maximum(least_unit(folded, depthwise, chain), floor[block])
        if weight[0].size * MAX_WEIGHT * 255 > MAX_SUM // 2:
            total = np.abs(folded).reshape(len(rows), -1).sum(axis=1, dtype=np.float64)
            unit = np.maximum(unit, total * (4 * 255 / MAX_SUM))
        units[block] = unit
        folded /= units[block].reshape(-1, *[1] * (weight.ndim - 1))
        rounded[block] = whole = np.rint(folded)
        drift = ((whole - folded) * centres[block]).reshape(len(rows), -1)
        bias[block] -= drift.sum(axis=1, dtype=np.float64) * units[block]
    return {"weight": rounded, "scale": units, "bias": bias.astype(np.float32)}
