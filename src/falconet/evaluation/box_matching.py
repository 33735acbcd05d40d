"""Pascal VOC's way to judge detections, at IoU 0.5, and its 11-point average precision."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_LEAST_IOU = 0.5


@dataclass(frozen=True)
class Scene:
    """A photo's labelled boxes and its detections, best first, with classes numbered alike."""

    truth: NDArray[np.float64]
    truth_class: NDArray[np.int64]
    difficult: NDArray[np.bool_]
    crowd: NDArray[np.bool_]
    area: NDArray[np.float64]
    found: NDArray[np.float64]
    found_class: NDArray[np.int64]
    confidence: NDArray[np.float64]

    @property
    def required(self) -> NDArray[np.bool_]:
        return ~(self.difficult | self.crowd)


@dataclass(frozen=True)
class Verdicts:
    """`right` and `wrong` are for each detection judged, which may be neither."""

    right: NDArray[np.bool_]
    wrong: NDArray[np.bool_]
    missed: NDArray[np.bool_]


def judge(scene: Scene, least_confidence: float = 0, inclusive: bool = False) -> Verdicts:
    """A detection is right if it is the first on the box of its class that it overlaps most.

    One on a difficult box or within a crowd is not held against the model. With `inclusive`, a
    box covers its last row and column of pixels too, as in VOC's own code.
    """
    count = np.count_nonzero(scene.confidence >= least_confidence)
    right, missed = np.zeros(count, bool), scene.required
    if not (count and len(scene.truth)):
        return Verdicts(right, ~right, missed)
    grow = np.array([0, 0, inclusive, inclusive])
    found, truth = scene.found[:count, None] + grow, scene.truth + grow
    low, high = np.maximum(found, truth)[..., :2], np.minimum(found, truth)[..., 2:]
    same_class = scene.found_class[:count, None] == scene.truth_class
    shared = np.clip(high - low, 0, None).prod(axis=-1) * same_class
    own, theirs = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (found, truth))
    iou = np.where(scene.crowd, 0, shared / (own + theirs - shared))
    nearest, hits = iou.argmax(axis=1), iou.max(axis=1) >= _LEAST_IOU
    on_required = hits & scene.required[nearest]
    taken, first = np.unique(nearest[on_required], return_index=True)
    right[np.flatnonzero(on_required)[first]] = True
    missed[taken] = False
    in_crowd = (scene.crowd & (shared > 0) & (shared >= _LEAST_IOU * own)).any(axis=1)
    return Verdicts(right, ~(right | (hits & ~on_required) | in_crowd), missed)


def eleven_point_precision(
    confidence: NDArray[np.float64], right: NDArray[np.bool_], objects: int
) -> float:
    """The best precision at each recall of at least 0, 0.1 ... 1, averaged."""
    found = np.cumsum(right[np.argsort(-confidence, kind="stable")])
    precision = found / np.arange(1, len(found) + 1)
    best = [precision[10 * found >= tenths * objects].max(initial=0) for tenths in range(11)]
    return float(np.mean(best))
