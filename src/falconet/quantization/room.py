"""Give quiet channels room, because they may wake on photos that calibration has not seen.

Late layers have channels that answer to one kind of object. The room also evens out the scales that
are folded into the next layer's weights, which leaves those weights more precise.
"""

from collections.abc import Mapping

import numpy as np

from falconet.graph import Array, Graph, Node, ops
from falconet.quantization.layout import positions
from falconet.quantization.sensitivity import Sensitivity

# Room may add this share of a tensor's own noise, or if it is more, this of the whole network's.
_SPARE_OF_OWN = 0.5
_SPARE_OF_ALL = 0.005
# A tensor with more values a channel than this has shown more of itself, and gets less.
_SMALL_TENSOR = 64
# Zeros round exactly, so a tensor that is emptier than this can afford to be wider throughout.
_SPARSE = 0.4
_MOST_WIDENING = 3
# An object that fills the photo lifts a channel's mean most of the way to its peak, and a
# squeeze-excite gate that misses this scales a whole map wrongly.
_SQUEEZED_SHARE = 0.5


def with_room(
    graph: Graph,
    ranges: Mapping[str, Array],
    limits: Mapping[str, tuple[float, float]],
    sensitivity: Sensitivity,
) -> dict[str, Array]:
    """Wider (2, channels) ranges for each tensor, within its `limits`."""
    spans = {name: high - low for name, (low, high) in ranges.items()}
    total = sum(sensitivity.rounding[name] @ span**2 for name, span in spans.items())
    wider: dict[str, Array] = {}
    for name, span in spans.items():
        everywhere, rounding = sensitivity.everywhere[name], sensitivity.rounding[name]
        need = min(1, _SMALL_TENSOR / positions(graph, name)) ** 0.5
        (floor, ceiling), own = limits[name], rounding @ span**2
        spare = need * max(_SPARE_OF_OWN * own, _SPARE_OF_ALL * total)
        span = _level(span, everywhere, rounding, spare)
        widening = (_SPARSE * (everywhere @ spans[name] ** 2) / (own or np.inf)) ** 0.5
        span = span * np.clip(widening, 1, _MOST_WIDENING) ** need
        span = np.minimum(span, ceiling - floor)
        # Both ends grow alike, except that room below the lowest possible value goes to the top.
        bottom = np.maximum(ranges[name][0] - (span - spans[name]) / 2, floor)
        top = bottom + span
        if _is_squeeze(graph, graph[name]) and (source := graph[name].inputs[0]) in wider:
            top = np.maximum(top, _SQUEEZED_SHARE * wider[source][1])
        wider[name] = np.stack([bottom, top])
    return wider


def _is_squeeze(graph: Graph, node: Node) -> bool:
    return isinstance(node.op, ops.GlobalAveragePool) and graph.only_reader(node.inputs[0]) is None


def _level(spans: Array, everywhere: Array, rounding: Array, spare: float) -> Array:
    """Raise the spans that matter least to one level, as high as the `spare` noise pays for."""
    if not spans.any():
        return np.ones_like(spans)
    weight = np.sqrt(everywhere + 1e-2 * np.median(everywhere)) + 1e-30
    levels = np.geomspace(1e-3, 2, 100)[:, None] * (spans * weight).max()
    raised = np.maximum(spans, np.minimum(levels / weight, 1.5 * spans.max()))
    # A wide step costs something even where values stay at zero, through the weights that it joins.
    costs = (raised**2 - spans**2) @ (rounding + everywhere / 4)
    return np.asarray(raised[max(np.count_nonzero(costs <= spare) - 1, 0)])
