"""The zoo's detectors in `load`, `inspect` and `bench`."""

import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import falconet
from falconet.api.load import load_spec
from falconet.cli.inspect import inspect
from falconet.errors import FalconetError
from falconet.graph import ops

SMALL = {
    "ssd": {"backbone": "mobilenet_v3_small", "imgsz": (64, 96)},
    "ssd300": {"width": 0.06, "imgsz": 64},
    "ssd512": {"width": 0.06, "imgsz": 64},
    "ssdlite320": {"width": 0.25, "imgsz": 64},
    "faster_rcnn": {"backbone": "zfnet", "width": 0.03, "imgsz": (64, 96)},
}


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setitem(sys.modules, "falconet.formats.checkpoint", None)


@pytest.mark.parametrize(
    ("name", "boxes", "cells", "each"),
    [
        ("ssd300", 8732, [38, 19, 10, 5, 3, 1], [4, 6, 6, 6, 4, 4]),
        ("ssd512", 24564, [64, 32, 16, 8, 4, 2, 1], [4, 6, 6, 6, 6, 4, 4]),
        ("ssdlite320", 3234, [20, 10, 5, 3, 2, 1], [6] * 6),
    ],
)
def test_the_default_boxes_are_the_published_ones(name, boxes, cells, each):
    counts = falconet.inspect(name)
    assert counts.default_boxes == boxes
    assert counts.output_shapes == ((boxes, 91), (boxes, 4))
    assert [x.cells for x in counts.feature_maps] == [(side, side) for side in cells]
    assert [len(x.sizes) for x in counts.feature_maps] == each
    published = {"ssd300": (35_641_826, 34_858), "ssdlite320": (3_440_060, 583)}
    if name in published:
        assert (counts.parameters, round(counts.mult_adds / 1e6)) == published[name]


def test_ssd300s_l2_norm_leaves_the_receptive_field_alone():
    fields = {x.name: x.receptive_field for x in falconet.inspect("ssd300", width=0.06).layers}
    assert fields["conv4_3"] == fields["detector.l2.divide"] == (92, 92)


def test_faster_rcnn_on_vgg_has_the_papers_anchors_and_head():
    counts = falconet.inspect("faster_rcnn", backbone="vgg16")
    (anchors,) = counts.feature_maps
    assert (anchors.cells, anchors.step) == ((38, 63), (16, 16))
    assert (
        sorted(round((h * w) ** 0.5) for h, w in anchors.sizes) == [128] * 3 + [256] * 3 + [512] * 3
    )
    layers = {layer.name: layer for layer in counts.layers}
    assert (layers["fc6"].shape, layers["fc6"].parameters) == ((4096, 300, 1), 102_764_544)


def test_the_command_shows_the_maps_and_compares_a_detector_with_a_classifier():
    run = CliRunner().invoke
    shown = run(inspect, ["ssdlite320"]).output
    assert "64x64 85x85 45x91 91x45" in shown
    assert "3,234" in run(inspect, ["mobilenet_v2", "ssdlite320"]).output
    record = json.loads(run(inspect, ["ssd", "--backbone", "resnet18", "--json"]).output)
    assert record["default_boxes"] == record["output_shapes"][0][0]


def test_the_page_times_both_stages_and_lists_the_anchors(tmp_path):
    page = tmp_path / "page.html"
    counts = falconet.inspect("faster_rcnn", report=page, **SMALL["faster_rcnn"])
    times = {layer.operation: layer.time_ms for layer in counts.layers}
    assert times["RoI pool 6x6"] > 0
    assert "128x128" in page.read_text("utf-8")


@pytest.mark.parametrize("name", SMALL)
def test_random_weights_reach_int8_with_float32_heads(name):
    graph = load_spec(name, weights=None, precision="int8", **SMALL[name]).graph
    assert all(node.is_integer for node in graph.nodes if isinstance(node.op, ops.Conv))
    for node in graph.nodes:
        if isinstance(node.op, ops.Rows | ops.Proposals):
            assert all(graph[x].quantization is None for x in (node.name, *node.inputs))


@pytest.mark.parametrize(("name", "precision"), [("ssd300", "int8"), ("faster_rcnn", "float32")])
def test_random_weights_are_timed_but_never_answer(name, precision):
    model = falconet.load(name, weights=None, precision=precision, threads=1, **SMALL[name])
    assert falconet.bench(model, seconds=0.01).latency_ms > 0
    with pytest.raises(FalconetError, match="no trained weights"):
        model(np.zeros((8, 8, 3), np.uint8))


@pytest.mark.parametrize(
    ("model", "backbone", "message"),
    [
        ("mobilenet_v2", "vgg16", "backbone is for the zoo's detectors only"),
        ("ssd", "ssd300", "a backbone must be a classifier"),
        ("ssd", "mobilenetv2", "did you mean mobilenet_v2"),
        ("ssd300", "mobilenet_v2", "needs a backbone with VGG's fully connected layers"),
        ("ssdlite320", "squeezenet1_1", "needs a backbone with maps at strides 16 and 32"),
        ("fasterrcnn", None, "did you mean faster_rcnn"),
    ],
)
def test_a_wrong_name_or_backbone_is_refused(model, backbone, message):
    with pytest.raises(FalconetError, match=message):
        load_spec(model, backbone=backbone)
