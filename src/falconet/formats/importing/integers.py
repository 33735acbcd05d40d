"""From a file's quantised weights to the graph's: symmetric int8, with input scales folded in."""

from dataclasses import replace

import numpy as np

from falconet.graph import Activation, Array, Graph, Node, Quantization, ops
from falconet.graph.fixed_point import MAX_SUM

_LIMIT = 127
# Steps to try for weights that do not fit, as multiples of the one that puts the largest at 127.
_TRIAL_STEPS = np.linspace(0.97, 1.2, 93)


def implied_clip(stored: Quantization | None) -> Activation | None:
    """The clip that a tensor's range may stand in for, as converters drop clips that it implies.

    An end of the range at zero is taken for a ReLU, and a whole width for a clip such as ReLU6.
    """
    if stored is None:
        return None
    scale, zero = float(stored.scale[0]), int(stored.zero_point[0])
    if abs(255 * scale - round(255 * scale)) < 1e-3 * scale:
        return Activation("clip", -zero * scale, (255 - zero) * scale)
    if stored.zero_point.min() == 0:
        return Activation("clip", low=0.0)
    return Activation("clip", high=0.0) if stored.zero_point.max() == 255 else None


def settle_weights(graph: Graph) -> Graph:
    """A layer with quantised weights becomes int8 if its input is bytes, and float32 if not."""
    return Graph(tuple(_settled(graph, node) for node in graph.nodes), graph.outputs)


def _settled(graph: Graph, node: Node) -> Node:
    if not isinstance(node.op, ops.Conv | ops.Linear):
        return node
    source, weights = graph[node.inputs[0]].quantization, dict(node.weights)
    shape = weights["weight"].shape
    codes = weights["weight"].reshape(shape[0], -1)
    if node.is_integer:
        step = weights.pop("scale")
    elif source is not None and codes.shape[1] == 1:
        # A factor for each channel, such as a batch norm, loses nothing as an integer layer.
        codes, step = np.sign(codes) * _LIMIT, abs(codes[:, 0]) / _LIMIT
    else:
        return node
    if source is None or abs(codes).max() > 255:
        return replace(node, weights=weights | {"weight": (codes * step[:, None]).reshape(shape)})
    groups = node.op.groups if isinstance(node.op, ops.Conv) else 1
    scales = np.repeat(source.scale.reshape(groups, -1), shape[0] // groups, axis=0)
    unit = step.astype(np.float64) * scales.max(axis=1)
    if scales.min() < scales.max():
        relative = scales / scales.max(axis=1, keepdims=True)
        codes = codes * np.repeat(relative, codes.shape[1] // shape[1], axis=1)
    codes, stretch = _fitted(codes)
    usable = _usable_unit(node, codes, unit * stretch)
    codes = np.rint(codes * (unit * stretch / usable).astype(np.float32)[:, None]).astype(np.int8)
    weights |= {"weight": codes.reshape(shape), "scale": usable.astype(np.float32)}
    return replace(node, weights=weights)


def _usable_unit(node: Node, codes: Array, unit: Array) -> Array:
    """Units of the integer sum, moved into the range that fixed-point requantising covers."""
    reach = abs(node.weights.get("bias", np.zeros(1))).astype(np.float64)
    if node.quantization is not None:
        reach = reach + 255.0 * node.quantization.scale
        # A unit as large as an output step is divided by a whole number, which loses nothing.
        room = np.maximum(_LIMIT // np.maximum(abs(codes).max(axis=1), 1), 1)
        unit = np.where(unit < node.quantization.scale / 2, unit, unit / room)
        unit = np.where(codes.any(axis=1), unit, 0)
    # Dead channels have units so small that their bias would overflow the sum.
    usable: Array = np.maximum(unit, np.maximum(reach / (MAX_SUM / 4), 1e-29))
    return usable


def _fitted(codes: Array) -> tuple[Array, Array]:
    """Whole rows within int8, and the factor on each one's step. Most fit as they are."""
    rounded, stretch = np.rint(codes), np.ones(len(codes))
    peak = abs(codes).max(axis=1)
    for row in np.flatnonzero((peak > _LIMIT) | (rounded != codes).any(axis=1)):
        rounded[row], stretch[row] = _refit(codes[row], peak[row])
    return rounded, stretch


def _refit(codes: Array, peak: float) -> tuple[Array, float]:
    """The step with the least error, for a row such as uint8 weights about a lopsided zero point.

    Inputs are mostly positive and alike, so the sum of a row's errors counts as well as their size.
    """
    steps = np.append(_TRIAL_STEPS * peak / _LIMIT, 1.0)[:, None]
    values, counts = np.unique(codes, return_counts=True)
    errors = np.rint(values / steps).clip(-_LIMIT, _LIMIT) * steps - values
    drift = np.minimum((errors @ counts) ** 2, 2 * abs(errors @ counts) * steps[:, 0])
    step = float(steps[np.argmin(errors**2 @ counts + drift / 2), 0])
    exact = codes / step
    rounded = np.rint(exact).clip(-_LIMIT, _LIMIT)
    # Cancel the sum of the errors by rounding the closest calls the other way.
    excess = round(float((rounded - exact).sum()))
    direction = np.sign(excess)
    closeness = np.where(abs(rounded - direction) <= _LIMIT, (rounded - exact) * direction, 0)
    closest = np.argsort(-closeness, kind="stable")[: abs(excess)]
    rounded[closest[closeness[closest] > 0]] -= direction
    return rounded, step
