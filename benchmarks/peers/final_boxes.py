"""The peers' ways from an SSD's tables to its final boxes. Each thresholds as early as it can."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
import onnxruntime
import openvino

from falconet.formats.onnx_export.boxes import detections
from falconet.formats.onnx_export.model import WHOLE_OPSET
from falconet.formats.onnx_export.writer import Writer
from falconet.graph import Array, ModelSpec, ops
from falconet.graph.anchors import anchor_boxes
from falconet.graph.detection import DEFAULT_CONFIDENCE

Boxes = Callable[[], Sequence[Array]]  # The confidences are second.


def ways(
    spec: ModelSpec, tables: Sequence[Array], photo: ops.Pair, threads: int
) -> dict[str, Boxes]:
    model = _as_onnx(spec, photo)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = dict(zip(("scores", "boxes"), tables, strict=True))
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    core = openvino.Core()
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return {
        "OpenCV's NMS": _with_opencv(spec, tables, photo),
        "ONNX Runtime's NMS": partial(session.run, None, feed),
        "OpenVINO's NMS": lambda: request.infer(feed, share_inputs=True).to_tuple(),
    }


def _as_onnx(spec: ModelSpec, photo: ops.Pair) -> bytes:
    assert spec.detector
    out, shapes = Writer(), spec.graph.output_shapes
    names = zip(("scores", "boxes"), shapes, strict=True)
    tables = [out.input(name, (np.float32, (1, *shape))) for name, shape in names]
    placement = [0, 0], spec.graph.input_shape[1:]
    size, conf = out.constant(photo), out.constant(DEFAULT_CONFIDENCE)
    class_id, confidence, xyxy = detections(
        out, spec.detector, tables, shapes, placement, size, conf
    )
    out.output("class_id", class_id, (np.int64, ["n"]))
    out.output("confidence", confidence, (np.float32, ["n"]))
    out.output("xyxy", xyxy, (np.float32, ["n", 4]))
    return bytes(out.finish(WHOLE_OPSET, {}).SerializeToString())


def _with_opencv(spec: ModelSpec, tables: Sequence[Array], photo: ops.Pair) -> Boxes:
    """The scores are handed over class by class, in which NumPy finds each row's best fastest."""
    detector = spec.detector
    assert detector
    scores, offsets = np.ascontiguousarray(tables[0][0].T), tables[1][0]
    limits = np.array(photo[::-1], np.float32)
    anchors = anchor_boxes(detector.anchors).reshape(-1, 2, 2)
    anchors = anchors * limits / np.array(spec.graph.input_shape[:0:-1], np.float32)
    centres, sides = anchors.mean(axis=1), anchors[:, 1] - anchors[:, 0]
    scale = np.array(detector.box_scale, np.float32)
    margin = math.log(DEFAULT_CONFIDENCE / (1 - DEFAULT_CONFIDENCE))

    def run() -> Sequence[Array]:
        (rows,) = np.nonzero(scores[1:].max(axis=0) - scores[0] > margin)
        powers = np.exp(scores[:, rows])
        chances = powers[1:] / powers.sum(axis=0)
        classes, which = np.nonzero(chances >= DEFAULT_CONFIDENCE)
        confidence, rows = chances[classes, which], rows[which]
        steps, size = offsets[rows] * scale, sides[rows]
        centre, half = centres[rows] + steps[:, :2] * size, np.exp(steps[:, 2:]) * size / 2
        low, high = np.maximum(centre - half, 0), np.minimum(centre + half, limits)
        boxes = np.hstack([low, high - low])
        kept = cv2.dnn.NMSBoxesBatched(boxes, confidence, classes, 0, detector.iou)
        return classes[kept], confidence[kept], boxes[kept]

    return run
