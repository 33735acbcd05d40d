"""The arithmetic of detection, as formulas that NumPy and the code generator both evaluate.

All is float32 in one fixed order, so every target finds the same boxes. Candidates are compared by
a rank, which rises with their confidence and costs less: a logit, or for a softmax the logarithm
of the probability.
"""

import math
from collections.abc import Sequence
from typing import Any

from falconet.graph.activations import SIGMOID, Arithmetic, activate, exp, log
from falconet.graph.spec import BoxKind, ScoreKind

# A softmax's powers are added up in so many running sums, and then by halves.
SUM_LANES = 8
# As in Detectron and torchvision, an offset makes a side at most 62.5 times as long.
MOST_GROWTH = math.log(1000 / 16)
# Far more than the formulas' own error, so that the floor turns away nothing that would pass.
_SLACK = 1e-3


def rank_floor(on: Arithmetic, kind: ScoreKind, conf: Any) -> Any:
    """Only a rank above this can have a confidence of `conf` or more."""
    if kind == "softmax":
        return log(on, conf) - _SLACK
    if kind == "sigmoid":
        conf = on.minimum(conf, 0.99)
        return log(on, conf / (1.0 - conf)) - _SLACK
    return conf - _SLACK


def confidence_of(on: Arithmetic, kind: ScoreKind, rank: Any) -> Any:
    if kind == "softmax":
        return exp(on, rank)
    return activate(on, SIGMOID, rank) if kind == "sigmoid" else rank


def corners(
    on: Arithmetic, kind: BoxKind, first: Any, second: Any, anchor: Sequence[Any] = ()
) -> tuple[Any, Any]:
    """(x1, y1) and (x2, y2), from the two halves of a scaled row and the anchor's two corners."""
    if kind == "corners":
        return first, second
    if kind == "offsets":
        low, high = anchor
        size = high - low
        first = first * size + (size * 0.5 + low)
        second = exp(on, on.minimum(second, MOST_GROWTH)) * size
    half = second * 0.5
    return first - half, first + half


def overlaps(on: Arithmetic, boxes: Sequence[Any], box: Sequence[Any], iou: float) -> Any:
    """Whether intersection over union is above `iou`. A box is (x1, y1, x2, y2, area)."""
    width, height = (
        on.maximum(
            on.minimum(boxes[axis + 2], box[axis + 2]) - on.maximum(boxes[axis], box[axis]), 0.0
        )
        for axis in range(2)
    )
    shared = width * height
    return shared > (boxes[4] + box[4] - shared) * iou
