"""Decoding and NMS, as graph/detection.py defines them. Each class is a batch of ONNX's NMS."""

from collections.abc import Sequence

import numpy as np

from falconet.formats.onnx_export.writer import Operand, Writer
from falconet.graph import Detector, ops
from falconet.graph.anchors import anchor_boxes
from falconet.graph.box_formulas import MOST_GROWTH
from falconet.graph.spec import BoxKind


def proposals(out: Writer, op: ops.Proposals, scores: str, offsets: str, shape: ops.Shape) -> str:
    if shape[1] == 2:
        scores = out.add("Sub", out.slice(scores, 2, 1, 2), out.slice(scores, 2, 0, 1))
    count = min(op.candidates, shape[0])
    _, rows = out.add_many("TopK", 2, out.add("Reshape", scores, [1, -1]), [count])
    anchors = out.add("Gather", anchor_boxes(op.anchors), rows)
    boxes = _decode(out, "offsets", out.add("Gather", _table(out, offsets), rows), anchors)
    boxes, solid = _clip(out, boxes, np.array(op.image[::-1] * 2, np.float32), op.least_side)
    order = np.arange(count, 0, -1, dtype=np.float32)[None]
    kept = out.add("GatherND", boxes, _suppress(out, boxes, order, solid, op.iou, op.count))
    padded = out.slice(out.add("Pad", kept, [0, 0, op.count, 0]), 0, 0, op.count)
    return out.add("Reshape", padded, [1, op.count, 4])


def detections(
    out: Writer,
    detector: Detector,
    outputs: Sequence[str],
    shapes: Sequence[ops.Shape],
    placement: tuple[Operand, Operand],
    photo: str,
    conf: str,
) -> tuple[str, str, str]:
    """Classes, confidences and boxes. The `photo`'s (height, width) has this corner and size."""
    (count, columns), first = shapes[0], int(detector.background)
    ranks = out.add("Squeeze", outputs[0], [0])
    if detector.scores == "softmax":
        ranks = out.add("LogSoftmax", ranks, axis=1)
    ranks = out.add("Transpose", out.slice(ranks, 1, first, columns) if first else ranks)

    def confidence_of(x: str) -> str:
        curve = {"softmax": "Exp", "sigmoid": "Sigmoid"}.get(detector.scores)
        return out.add(curve, x) if curve else x

    # Only as many are sorted and decoded as the busiest class has above the threshold.
    likely = out.cast(out.add("GreaterOrEqual", confidence_of(ranks), conf), np.float32)
    most = out.add("ReduceMax", out.add("ReduceSum", likely, [1], keepdims=0))
    most = out.cast(out.add("Clip", most, 1.0, float(min(detector.candidates, count))), np.int64)
    ranks, rows = out.add_many("TopK", 2, ranks, most)
    confidence = confidence_of(ranks)

    places = rows
    if shapes[1][1] > 4:
        places = out.add("Add", out.add("Mul", rows, columns), np.arange(first, columns)[:, None])
    boxes = out.affine(out.add("Gather", _table(out, outputs[1]), places), detector.box_scale)
    anchors = ""
    if detector.boxes == "offsets":
        table = _table(out, outputs[2]) if outputs[2:] else anchor_boxes(detector.anchors)
        anchors = out.add("Gather", table, rows)
    boxes = _decode(out, detector.boxes, boxes, anchors)
    corner, size, whole = (
        out.cast(out.add("Gather", pair, [1, 0, 1, 0]), np.float32) for pair in (*placement, photo)
    )
    boxes = out.add("Mul", out.add("Sub", boxes, corner), out.add("Div", whole, size))
    boxes, solid = _clip(out, boxes, whole)

    fit = out.add("And", solid, out.add("GreaterOrEqual", confidence, conf))
    kept = _suppress(out, boxes, confidence, fit, detector.iou, detector.limit)
    limit = out.add("Min", out.add("Shape", kept, end=1), [detector.limit])
    confidence, best = out.add_many("TopK", 2, out.add("GatherND", confidence, kept), limit)
    kept = out.add("Gather", kept, best)
    return out.add("Gather", kept, 0, axis=1), confidence, out.add("GatherND", boxes, kept)


def _table(out: Writer, x: str) -> str:
    return out.add("Reshape", x, [-1, 4])


def _halves(out: Writer, boxes: str) -> tuple[str, str]:
    return out.slice(boxes, 2, 0, 2), out.slice(boxes, 2, 2, 4)


def _decode(out: Writer, kind: BoxKind, rows: str, anchors: str) -> str:
    """Corners, from rows and anchors of (classes, candidates, 4)."""
    if kind == "corners":
        return rows
    centre, sides = _halves(out, rows)
    if kind == "offsets":
        low, high = _halves(out, anchors)
        size = out.add("Sub", high, low)
        middle = out.add("Add", out.add("Mul", size, 0.5), low)
        centre = out.add("Add", out.add("Mul", centre, size), middle)
        sides = out.add("Mul", out.add("Exp", out.add("Min", sides, MOST_GROWTH)), size)
    half = out.add("Mul", sides, 0.5)
    return out.add("Concat", out.add("Sub", centre, half), out.add("Add", centre, half), axis=2)


def _clip(out: Writer, boxes: str, limits: Operand, least_side: float = 0.0) -> tuple[str, str]:
    """The boxes within the image, and which of them are then large enough."""
    boxes = out.add("Min", out.add("Relu", boxes), limits)
    low, high = _halves(out, boxes)
    sides = out.add("Sub", high, low)
    shorter = out.add("Min", *(out.add("Gather", sides, axis, axis=2) for axis in range(2)))
    return boxes, out.add("GreaterOrEqual" if least_side else "Greater", shorter, float(least_side))


def _suppress(out: Writer, boxes: str, scores: Operand, fit: str, iou: float, limit: int) -> str:
    """A row of (class, candidate) for each box that remains. No score is negative."""
    scores = out.add("Unsqueeze", out.add("Where", fit, scores, -1.0), [1])
    kept = out.add("NonMaxSuppression", boxes, scores, [limit], [float(iou)], [-0.5])
    return out.add("Gather", kept, [0, 2], axis=1)
