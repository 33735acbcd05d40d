"""The NumPy definition of detection, against torchvision on the same inputs."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
import torchvision
from support.detectors import (
    SSD_SCALE,
    STRETCH,
    grid,
    reference_boxes,
    single_shot,
    two_stage,
)
from torchvision.models.detection import _utils, roi_heads, rpn, ssd, transform

from falconet.errors import GraphError
from falconet.formats.falconet_file import verify_model
from falconet.graph import Builder, Detector, Letterbox, detection, ops, reference
from falconet.graph.anchors import anchor_boxes
from falconet.graph.placement import Placement

FRAME, PHOTO = (96, 128), (300, 350)
GRIDS = (grid((12, 16), 8, (20, 20), (14, 28)), grid((3, 4), 32, (60, 60), (80, 40), (40, 80)))
ANCHORS = anchor_boxes(GRIDS)
CODER = _utils.BoxCoder((10, 10, 5, 5))
tensor = torch.from_numpy


def normal(seed, *shape):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def random_boxes(seed, count):
    corner, size = np.split(np.random.default_rng(seed).random((count, 4), np.float32), 2, axis=1)
    return np.hstack([corner * 70, corner * 70 + size * 50 + 1])


def assert_agrees(found, boxes, scores, labels):
    assert len(scores) > 10
    np.testing.assert_array_equal(found.class_id + 1, labels)
    np.testing.assert_allclose(found.confidence, scores, rtol=2e-5)
    np.testing.assert_allclose(found.xyxy, transform.resize_boxes(boxes, FRAME, PHOTO), atol=2e-3)


@pytest.mark.parametrize("iou", [0, 0.3, 0.5, 0.7, 1])
def test_nms_keeps_what_torchvision_keeps(iou):
    boxes, scores = random_boxes(0, 400), -torch.arange(400.0)
    classes = np.arange(400) ** 2 % 5
    assert (
        detection.nms(boxes, iou).tolist()
        == torchvision.ops.nms(tensor(boxes), scores, iou).tolist()
    )
    by_class = torchvision.ops.batched_nms(tensor(boxes), scores, tensor(classes), iou)
    assert detection.nms(boxes, iou, classes, limit=50).tolist() == by_class[:50].tolist()


@pytest.mark.parametrize(("conf", "candidates"), [(0.001, 400), (0.01, 7), (0.5, 400)])
def test_single_shot_boxes_are_torchvisions(conf, candidates):
    scores, offsets = 2 * normal(0, len(ANCHORS), 21), normal(0, len(ANCHORS), 4)
    detector = Detector("softmax", True, "offsets", SSD_SCALE, GRIDS, 0.45, candidates, 200)
    settings = SimpleNamespace(
        box_coder=CODER,
        score_thresh=conf,
        topk_candidates=candidates,
        nms_thresh=0.45,
        detections_per_img=200,
    )
    outputs = {"cls_logits": tensor(scores[None]), "bbox_regression": tensor(offsets[None])}
    (expected,) = ssd.SSD.postprocess_detections(settings, outputs, [tensor(ANCHORS)], [FRAME])
    found = reference_boxes([scores, offsets], detector, STRETCH, FRAME, PHOTO, conf)
    assert_agrees(found, *expected.values())


def test_second_stage_boxes_are_torchvisions():
    outputs = [2 * normal(1, 150, 6), normal(1, 150, 24), random_boxes(1, 150)]
    outputs[2][140:] = 0
    detector = Detector("softmax", True, "offsets", SSD_SCALE, iou=0.5, limit=100)
    settings = SimpleNamespace(
        box_coder=CODER, score_thresh=0.05, nms_thresh=0.5, detections_per_img=100
    )
    scores, offsets, regions = map(tensor, outputs)
    expected = roi_heads.RoIHeads.postprocess_detections(
        settings, scores, offsets, [regions], [FRAME]
    )
    found = reference_boxes(outputs, detector, STRETCH, FRAME, PHOTO, 0.05)
    assert_agrees(found, *(each for (each,) in expected))


@pytest.mark.parametrize(("columns", "count"), [(1, 30), (2, 200)])
def test_proposals_are_torchvisions(columns, count):
    scores, offsets = normal(2, len(ANCHORS), columns), 0.5 * normal(2, len(ANCHORS), 4)
    offsets[::50, 2] = 9
    network = rpn.RegionProposalNetwork(
        None, None, 0.7, 0.3, 256, 0.5, {"testing": 200}, {"testing": count}, 0.6
    ).eval()
    network.min_size = 12
    boxes = network.box_coder.decode_single(tensor(offsets), tensor(ANCHORS))
    logits = tensor(scores[:, -1] - scores[:, 0] * (columns == 2))
    (expected,), _ = network.filter_proposals(boxes[None], logits, [FRAME], [len(ANCHORS)])
    regions = detection.propose(ops.Proposals(GRIDS, FRAME, 200, count, 0.6, 12), scores, offsets)
    assert regions.shape == (count, 4)
    np.testing.assert_allclose(regions[: len(expected)], expected, atol=5e-3)
    assert not regions[len(expected) :].any()


@pytest.mark.parametrize(("size", "scale"), [((7, 7), 1 / 4), ((2, 3), 1 / 8), ((3, 1), 0.3)])
def test_roi_pooling_is_torchvisions(size, scale):
    features, regions = normal(3, 5, 19, 23), random_boxes(3, 60) - 12
    regions[:20] = regions[:20].round()
    regions[20], regions[21], regions[22] = 0, 500, (40, 40, 10, 10)
    expected = torchvision.ops.roi_pool(tensor(features[None]), [tensor(regions)], size, scale)
    pooled = detection.pool_regions(ops.RoiPool(size, scale), features, regions)
    np.testing.assert_array_equal(pooled[:, :, 0].T, expected.permute(0, 2, 3, 1).flatten(1))


def test_rows_go_pixel_by_pixel_and_map_by_map():
    net = Builder((4, 1, 2))
    graph = net.build(net.rows([net.input, net.max_pool(net.input, (1, 2))], 2))
    (table,) = reference.run(graph, np.arange(8, dtype=np.float32).reshape(1, 4, 1, 2))
    assert table[0].tolist() == [[0, 2], [4, 6], [1, 3], [5, 7], [1, 3], [5, 7]]


def test_boxes_leave_the_letterbox_and_those_outside_it_go():
    centres = np.float32([[20, 20, 10, 8], [20, 4, 10, 8], [38, 12, 8, 8], [9, 20, 0, 5]])
    scores = np.float32([[0.5], [0.9], [0.25], [0.8]])
    detector = Detector("probabilities", False, "centres", (1, 1, 1, 1))
    found = detection.detect([scores, centres], detector, (100, 200), Placement(10, 0, 20, 40))
    assert found.xyxy.tolist() == [[75, 30, 125, 70], [170, 0, 200, 30]]
    assert found.confidence.tolist() == [0.5, 0.25]


UNSOUND = {
    "see the whole photo": {"preprocessing": {"resize": 40}},
    "fill is": {"preprocessing": {"resize": Letterbox(True, (0, np.nan, 0))}},
    "take no anchors": {"detector": {"boxes": "corners"}},
    "scores, offsets and regions": {"detector": {"anchors": ()}},
    "384 anchors for 264 rows": {"detector": {"anchors": GRIDS[:1]}},
    "anchor is empty": {"detector": {"anchors": (grid((1, 264), 1, (np.nan, 1)),)}},
    "has no anchors": {"detector": {"anchors": (grid((-1, -264), 1, (1, 1)),)}},
    "over 64 grids": {"detector": {"anchors": (grid((1, 1), 1, (1, 1)),) * 264}},
    "box_scale is": {"detector": {"box_scale": (1, 1, np.inf, 1)}},
    "iou is nan": {"detector": {"iou": np.nan}},
    "candidates is 0": {"detector": {"candidates": 0}},
    "limit is 1000000": {"detector": {"limit": 10**6}},
    "3 labels for 4 classes": {"detector": {"background": False}},
}


@pytest.mark.parametrize("message", UNSOUND)
def test_an_unsound_detector_is_refused(message):
    verify_model(spec := single_shot())
    ((part, changes),) = UNSOUND[message].items()
    spec = replace(spec, **{part: msgspec.structs.replace(getattr(spec, part), **changes)})
    with pytest.raises(GraphError, match=message):
        verify_model(spec)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (("rows_3", "rows_4"), "as its outputs"),
        (("rows_3", "rows_4", "input"), "as its outputs"),
        (("rows_3", "rows_2", "proposals"), "four numbers"),
        (("rows_3", "rows_4", "rows_2"), "four numbers"),
    ],
)
def test_outputs_that_do_not_fit_the_detector_are_refused(outputs, message):
    verify_model(spec := two_stage())
    with pytest.raises(GraphError, match=message):
        verify_model(replace(spec, graph=replace(spec.graph, outputs=outputs)))
