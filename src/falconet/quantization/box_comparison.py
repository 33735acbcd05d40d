"""How an int8 detector's boxes compare with the float32 detector's."""

from collections.abc import Sequence

import numpy as np

from falconet.graph import Array
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.quantization.comparison import NEAR_TIE, Comparison, Verdict
from falconet.vision.results import Detections

_SAME_OBJECT = 0.5


def compare_boxes(expected: Sequence[Detections], actual: Sequence[Detections]) -> Verdict:
    """Each model's reported boxes are looked for among all of the other's, faint ones included.

    Where the float32 model reports nothing, its surest boxes are followed instead.
    """
    best = max(float(each.confidence.max(initial=0)) for each in expected)
    sure = min(DEFAULT_CONFIDENCE, best / 2)
    photos = [
        np.concatenate([_overlaps(theirs.above(sure), ours), _overlaps(ours.above(sure), theirs)])
        for theirs, ours in zip(expected, actual, strict=True)
    ]
    overlaps = np.concatenate(photos)
    kept = overlaps >= _SAME_OBJECT
    comparison = Comparison(
        len(photos),
        similarity=float(overlaps[kept].mean()) if kept.any() else float(not kept.size),
        answers_kept=float(kept.mean()) if kept.size else None,
        boxes=sum(len(each.above(DEFAULT_CONFIDENCE)) for each in expected),
    )
    moved = [np.sum(1 - each) for each in photos]
    return Verdict(comparison, np.argsort(np.negative(moved), kind="stable").tolist())


def _overlaps(wanted: Detections, found: Detections) -> Array:
    """Each wanted box's best overlap with a found one of its class that is nearly as sure."""
    first, second = wanted.xyxy[:, None], found.xyxy
    sides = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    iou = shared / (wanted.area[:, None] + found.area - shared)
    fits = wanted.class_id[:, None] == found.class_id
    fits &= found.confidence >= NEAR_TIE * wanted.confidence[:, None]
    return np.asarray((iou * fits).max(axis=1, initial=0))
