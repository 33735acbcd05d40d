"""Small detectors with seeded random weights, and detectors whose outputs are given."""

import numpy as np

from falconet.graph import (
    RELU,
    AnchorGrid,
    Builder,
    Detector,
    Letterbox,
    ModelSpec,
    Preprocessing,
    detection,
)
from falconet.graph.placement import place_photo

SSD_SCALE = (0.1, 0.1, 0.2, 0.2)
STRETCH = Preprocessing((128,) * 3, (32,) * 3, interpolation="linear")
LETTERBOX = Preprocessing((128,) * 3, (32,) * 3, Letterbox(True, (114,) * 3), "linear")
LABELS = ("ant", "bee", "cat")


def grid(cells, step, *sizes):
    return AnchorGrid(cells, (step / 2,) * 2, (step,) * 2, sizes)


def single_shot(seed=0):
    net = Builder((3, 32, 48), seed)
    fine = net.conv(net.input, 8, 4, stride=4, activation=RELU)
    coarse = net.conv(fine, 12, 3, stride=2, padding=1, activation=RELU)
    anchors = (grid((8, 12), 4, (6, 6), (5, 9.5)), grid((4, 6), 8, (16, 16), (20, 11), (11, 20)))
    tables = [
        net.rows([net.conv(fine, 2 * width), net.conv(coarse, 3 * width, 3, padding=1)], width)
        for width in (4, 4)
    ]
    detector = Detector("softmax", True, "offsets", SSD_SCALE, anchors, candidates=60, limit=40)
    return ModelSpec("single_shot", net.build(*tables), STRETCH, detector, LABELS)


def two_stage(seed=0):
    net = Builder((3, 32, 48), seed)
    features = net.conv(net.input, 10, 4, stride=4, activation=RELU)
    scores, offsets = (net.rows([net.conv(features, 2 * width)], width) for width in (2, 4))
    anchors = [grid((8, 12), 4, (8, 8), (12, 20))]
    regions = net.proposals(scores, offsets, anchors, candidates=40, count=30, iou=0.4)
    head = net.conv(net.roi_pool(features, regions, (2, 3), 1 / 4), 16, activation=RELU)
    tables = [net.rows([net.conv(head, width)], width) for width in (4, 16)]
    detector = Detector("softmax", True, "offsets", SSD_SCALE, iou=0.5, limit=20)
    return ModelSpec("two_stage", net.build(*tables, regions), LETTERBOX, detector, LABELS)


def giving(*tables, frame=(8, 8)):
    """A network whose outputs are these tables, whatever it sees."""
    net = Builder((3, *frame))
    return net.build(*map(net.constant, tables))


def reference_boxes(outputs, detector, preprocessing, frame, photo, conf):
    place = place_photo(photo, frame, preprocessing.resize)
    return detection.detect(outputs, detector, photo, place, conf)


def assert_same_boxes(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
