"""What detection means, in NumPy: from scores and offsets to boxes. Kernels give these very bits.

Candidates are taken best first, and ties by row and then by column. A score that is NaN makes no
candidate, and a coordinate that is NaN clips to zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from falconet.graph import ops
from falconet.graph.activations import NUMPY, exp, log
from falconet.graph.anchors import anchor_boxes
from falconet.graph.box_formulas import SUM_LANES, confidence_of, corners, overlaps, rank_floor
from falconet.graph.graph import Array
from falconet.graph.headroom import in_words
from falconet.graph.placement import Placement
from falconet.graph.sampling import LOWEST, region_bins
from falconet.graph.spec import BoxKind, Detector, ScoreKind

DEFAULT_CONFIDENCE = 0.25


class Found(NamedTuple):
    """Boxes in the photo's pixels, best first. `class_id` counts no background."""

    xyxy: Array
    confidence: Array
    class_id: Array


@np.errstate(all="ignore")
def decode(
    rows: Array, kind: BoxKind, scale: Sequence[float] = (1, 1, 1, 1), anchors: Array | None = None
) -> Array:
    """Float32 rows of four numbers as (x1, y1, x2, y2). Only offsets need their `anchors`."""
    rows = rows * np.array(scale, np.float32)
    anchor = () if anchors is None else (anchors[..., :2], anchors[..., 2:])
    return np.concatenate(corners(NUMPY, kind, rows[..., :2], rows[..., 2:], anchor), axis=-1)


def nms(boxes: Array, iou: float, classes: Array | None = None, limit: int | None = None) -> Array:
    """The positions of the boxes, given best first, that no better one of their class hides."""
    x1, y1, x2, y2 = boxes.T
    columns = np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1)])
    classes = np.zeros(len(boxes)) if classes is None else classes
    waiting = np.ones(len(boxes), bool)
    kept: list[int] = []
    while waiting.any() and len(kept) != limit:
        kept.append(best := int(waiting.argmax()))
        hidden = overlaps(NUMPY, list(columns), list(columns[:, best]), iou)
        waiting &= ~(hidden & (classes == classes[best]))
        waiting[best] = False
    return np.array(kept, np.intp)


@np.errstate(all="ignore")
def detect(
    outputs: Sequence[Array],
    detector: Detector,
    photo: ops.Pair,
    placement: Placement[int],
    conf: float = DEFAULT_CONFIDENCE,
) -> Found:
    """From one photo's outputs, with no batch axis. `photo` is its height and width."""
    scores, boxes, *regions = outputs
    least = np.float32(conf)
    ranks = _ranks(scores, detector.scores)[:, detector.background :]
    floor = rank_floor(NUMPY, detector.scores, least)
    rows, classes = _best_first(ranks, floor, detector.candidates)

    columns = classes + detector.background if boxes.shape[1] > 4 else 0
    anchors = [*regions, anchor_boxes(detector.anchors) if detector.anchors else None][0]
    boxes = decode(
        boxes.reshape(len(boxes), -1, 4)[rows, columns],
        detector.boxes,
        detector.box_scale,
        None if anchors is None else anchors[rows],
    )
    top, left, height, width = np.array(placement, np.float32)
    size = np.array(photo[::-1] * 2, np.float32)
    boxes = (boxes - np.tile([left, top], 2)) * (size / np.tile([width, height], 2))
    boxes, kept = _clip_and_suppress(boxes, photo, detector.iou, classes, detector.limit)

    confidence = confidence_of(NUMPY, detector.scores, ranks[rows, classes][kept])
    # Rounding must not lift a confidence above one, or above the one before it.
    confidence = np.minimum.accumulate(np.fmin(confidence, 1))
    sure = confidence >= least
    return Found(boxes[kept][sure], confidence[sure], classes[kept][sure].astype(np.int32))


def propose(op: ops.Proposals, scores: Array, offsets: Array) -> Array:
    """One image's regions."""
    ranks = scores[:, 1:] - scores[:, :1] if scores.shape[1] == 2 else scores
    rows, classes = _best_first(ranks, -np.inf, op.candidates)
    boxes = decode(offsets[rows], "offsets", anchors=anchor_boxes(op.anchors)[rows])
    boxes, kept = _clip_and_suppress(boxes, op.image, op.iou, classes, op.count, op.least_side)
    return np.pad(boxes[kept], [(0, op.count - len(kept)), (0, 0)])


def pool_regions(op: ops.RoiPool, features: Array, regions: Array) -> Array:
    """One image's pooled features. A bin that lies outside the map is zero."""
    pixels = np.ascontiguousarray(features.transpose(1, 2, 0))
    pooled = np.zeros((len(regions), *op.size, len(features)), np.float32)
    rows, columns = (region_bins(op, regions, axis, pixels.shape[axis]) for axis in range(2))
    for region, row in np.ndindex(pooled.shape[:2]):
        if len(band := pixels[slice(*rows[region, row])]):
            line = np.fmax.reduce(band, initial=LOWEST)
            for column, (start, stop) in enumerate(columns[region]):
                if start < stop:
                    pooled[region, row, column] = line[start:stop].max(axis=0)
    return pooled.reshape(len(regions), -1).T[:, :, None]


def _ranks(scores: Array, kind: ScoreKind) -> Array:
    if kind != "softmax":
        return scores
    shifted: Array = scores - np.fmax.reduce(scores, axis=1, keepdims=True, initial=-np.inf)
    sums = np.cumsum(in_words(exp(NUMPY, shifted), SUM_LANES), axis=1)[:, -1]
    while sums.shape[1] > 1:
        sums = np.add(*np.split(sums, 2, axis=1))
    return np.asarray(shifted - log(NUMPY, sums))


def _best_first(ranks: Array, floor: float, each: int) -> tuple[Array, Array]:
    """The rows and columns of the ranks above `floor`, with at most `each` from one column."""
    rows, columns = np.nonzero(ranks > floor)
    order = np.argsort(-ranks[rows, columns], kind="stable")
    rows, columns = rows[order], columns[order]
    by_column = np.argsort(columns, kind="stable")
    place = np.arange(len(rows)) - np.searchsorted(columns[by_column], columns[by_column])
    chosen = np.sort(by_column[place < each])
    return rows[chosen], columns[chosen]


def _clip_and_suppress(
    boxes: Array, image: ops.Pair, iou: float, classes: Array, limit: int, least_side: float = 0.0
) -> tuple[Array, Array]:
    """The clipped boxes, and the positions of those that remain."""
    boxes = np.fmin(np.fmax(boxes, 0), np.array(image[::-1] * 2, np.float32))
    sides = boxes[:, 2:] - boxes[:, :2]
    solid = np.flatnonzero(((sides > 0) & (sides >= least_side)).all(axis=1))
    return boxes, solid[nms(boxes[solid], iou, classes[solid], limit)]
