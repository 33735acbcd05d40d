"""Whole ONNX files, from pixels to answers, against the compiled model."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from support.int8_graphs import quantized_at_random
from support.random_graphs import as_if_trained, batch_for
from support.toy_models import colour_model, layout_model

import falconet
from falconet.cli import main
from falconet.deploy.parity import ParityError, sample_photos
from falconet.formats.falconet_file import write_model
from falconet.formats.onnx_export import filters, photo
from falconet.formats.onnx_export.model import whole_model
from falconet.graph import (
    RELU,
    SIGMOID,
    Builder,
    Detector,
    Letterbox,
    ModelSpec,
    Preprocessing,
)
from falconet.graph.anchors import AnchorGrid
from falconet.quantization import calibrate, quantize_graph

PHOTO = np.ascontiguousarray(sample_photos()[0])
STEPS = Preprocessing((120, 115, 105), (60, 58, 62))
GRID = AnchorGrid((6, 8), (4, 4), (8, 8), ((16, 16), (30, 20)))
LABELS = ('a"b\\c</script>é', "two", "three")


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def detector(kind):
    net = Builder((3, 48, 64))
    x = net.conv(net.input, 8, 8, stride=8, activation=RELU)

    def table(x, width, each=2, activation=None):
        return net.rows([net.conv(x, each * width, activation=activation)], width)

    if kind == "ssd":
        outputs, resize = (table(x, 4), table(x, 4)), None
        rule = Detector("softmax", True, "offsets", (0.1, 0.1, 0.2, 0.2), (GRID,), candidates=20)
    elif kind == "yolo":
        outputs, resize = (
            (table(x, 3), table(x, 4, activation=SIGMOID)),
            Letterbox(True, (114,) * 3),
        )
        rule = Detector("sigmoid", False, "centres", (64, 48, 30, 30), limit=15)
    elif kind == "corners":
        outputs, resize = (net.softmax(table(x, 4), 1), table(x, 4, activation=SIGMOID)), None
        rule = Detector("probabilities", True, "corners", (64, 48, 64, 48))
    else:
        regions = net.proposals(table(x, 1), table(x, 4), (GRID,), candidates=80, count=40)
        x = net.conv(net.roi_pool(x, regions, (2, 2), 1 / 8), 12, activation=RELU)
        outputs, resize = (table(x, 4, 1), table(x, 16, 1), regions), Letterbox(False, STEPS.mean)
        rule = Detector("softmax", True, "offsets", (0.1, 0.1, 0.2, 0.2), iou=0.3)
    steps = Preprocessing(STEPS.mean, STEPS.std, resize)
    return ModelSpec(kind, as_if_trained(net.build(*outputs)), steps, rule, LABELS)


def in_int8(spec):
    model = falconet.load(spec, threads=1)
    inputs = [model.preprocess(x) for x in sample_photos()]
    calibration = calibrate(spec.graph, inputs, detector=spec.detector)
    return replace(spec, graph=quantize_graph(spec.graph, calibration, None))


@pytest.mark.parametrize(
    ("channels", "resize", "interpolation", "bgr"),
    [
        (3, 28, "bicubic", False),
        (3, 9, "bilinear", True),
        (1, None, "bilinear", False),
        (3, None, "linear", False),
        (3, Letterbox(True, (114, 0, 255)), "linear", True),
        (1, Letterbox(False, (7, 7, 7)), "bicubic", False),
    ],
)
def test_photos_of_any_size_are_prepared_to_within_a_level(channels, resize, interpolation, bgr):
    net = Builder((channels, 21, 26))
    steps = Preprocessing(STEPS.mean, (2, 2, 2), resize, interpolation, bgr)
    spec = ModelSpec("a", net.build(net.linear(net.global_average_pool(net.input), 2)), steps)
    written, model = whole_model(spec, 0, 5), falconet.load(spec, threads=1)
    written.model.graph.output.append(onnx.ValueInfoProto(name=written.input))
    session, random = open_session(written.model.SerializeToString()), np.random.default_rng(0)
    for size in [(1, 1), (21, 26), (2, 300), (300, 3), (21, 99), *random.integers(4, 200, (20, 2))]:
        pixels = 255 * random.integers(0, 2, (*size, 3), np.uint8)
        (theirs,) = session.run([written.input], {"pixels": pixels})
        assert 2 * np.abs(theirs - model.preprocess(pixels)).max() <= 1.001, size


@pytest.mark.parametrize("kind", ["ssd", "yolo", "corners", "faster_rcnn"])
def test_a_detector_gives_pythons_boxes(kind, tmp_path):
    spec = detector(kind)
    result = falconet.export(spec, tmp_path, target="onnx", conf=0.02)
    assert (result.parity, result.files) == ("passed", ("model.onnx",))
    assert result.checks[0].answers > 10
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    # This needs no resampling, so the delivered file can be held to Python as a whole.
    pixels = PHOTO[100:196:2, 100:228:2] if kind in ("ssd", "corners") else PHOTO[100:131, 100:164]
    pixels = np.ascontiguousarray(pixels)
    class_id, confidence, xyxy = open_session(tmp_path / "model.onnx").run(None, {"pixels": pixels})
    expected = falconet.load(spec, threads=1)(pixels, conf=0.02)
    assert len(expected) > 2
    assert class_id.tolist() == expected.class_id.tolist()
    assert confidence == pytest.approx(expected.confidence, abs=1e-4)
    assert xyxy == pytest.approx(expected.xyxy, abs=0.01)


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("kind", ["ssd", "faster_rcnn"])
def test_int8_detectors_pass_layer_by_layer(kind, bare, tmp_path):
    result = falconet.export(in_int8(detector(kind)), tmp_path, target="onnx", bare=bare)
    (check,) = result.checks
    assert (check.runner, check.status) == ("ONNX Runtime, layer by layer", "passed")
    assert check.answers > 10
    assert not check.identical


def test_an_empty_scene_and_the_labels(tmp_path):
    write_model(detector("faster_rcnn"), path := tmp_path / "a.falconet")
    arguments = ["export", str(path), "--target", "onnx", "-o", str(tmp_path / "out")]
    assert main([*arguments, "--conf", "1", "--name", "cells"]) == 0
    session = open_session(tmp_path / "out" / "cells.onnx")
    assert [x.shape for x in session.run(None, {"pixels": PHOTO * 0 + 120})] == [(0,), (0,), (0, 4)]
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["task"], json.loads(metadata["labels"])) == ("detect", list(LABELS))
    assert main([*arguments, "--conf", "0.5", "--bare"]) == 1


def with_sigmoid(classes):
    net = Builder((3, 16, 16))
    scores = net.linear(net.global_average_pool(net.input), classes, activation=SIGMOID)
    return ModelSpec("tags", net.build(scores), STEPS)


@pytest.mark.parametrize(
    "spec", [layout_model(), colour_model(), with_sigmoid(30), with_sigmoid(1)]
)
def test_a_classifier_gives_pythons_classes(spec, tmp_path):
    assert falconet.export(spec, tmp_path, target="onnx").parity == "passed"
    session, expected = open_session(tmp_path / "model.onnx"), falconet.load(spec)(PHOTO)
    class_id, confidence, probabilities = session.run(None, {"pixels": PHOTO})
    assert class_id.tolist() == expected.class_id.tolist()
    assert confidence == pytest.approx(expected.confidence, abs=0.005)
    assert (probabilities[class_id] == confidence).all()


def test_a_wrong_resize_or_layer_fails_the_export(tmp_path, monkeypatch):
    spec = layout_model()
    with monkeypatch.context() as patch:
        patch.setitem(photo._FILTERS, "bilinear", {"mode": "linear"})
        with pytest.raises(ParityError, match=r"resized photo is \d+ levels off"):
            falconet.export(spec, tmp_path, target="onnx")
    graph = quantized_at_random(spec.graph, batch_for(spec.graph), np.random.default_rng(0), 1)
    monkeypatch.setattr(filters, "_WEIGHT_ZERO", 0)
    with pytest.raises(ParityError, match="its layer 'conv' differs"):
        falconet.export(replace(spec, graph=graph), tmp_path, target="onnx")
    assert not any(tmp_path.iterdir())


def test_without_onnx_runtime_the_check_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = falconet.export(colour_model(), tmp_path, target="onnx")
    assert (result.parity, result.files) == ("not run", ("model.onnx",))
