"""`convert --task detect`, against the file's own engine and torchvision's NMS."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.engines import TFLiteWriter, export_onnx, normal, run_onnx, write_onnx
from support.imported_detectors import Yolo, assert_finds, centres_to_corners
from support.pictures import scene

import falconet
from falconet.cli import main
from falconet.errors import FalconetError
from falconet.formats.falconet_file import read_model
from falconet.graph import Letterbox, ops
from falconet.graph.passes import decoding

OUT = Path("out.falconet")
HALVES = {"mean": 127.5, "std": 127.5, "task": "detect"}
CORNERS = [
    [0.1, 0.1, 0.4, 0.5],
    [0.1, 0.1, 0.4, 0.45],
    [0.5, 0.5, 0.9, 1],
    [0, 0, 1, 1],
    [0, 0, 0.1, 0.1],
]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fixed(*tables):
    """A network that gives these outputs whatever it sees."""
    names = [f"y{index}" for index in range(len(tables))]
    body = "m = ReduceMean<keepdims=0>(x, axes) u = Unsqueeze(m, more) z = Mul(u, zero) "
    body += " ".join(f"{name} = Add(z, {name}_values)" for name in names)
    constants = {f"{x}_values": np.float32(t)[None] for x, t in zip(names, tables, strict=True)}
    constants |= {"axes": [1, 2, 3], "more": [1, 2], "zero": 0.0}
    return write_onnx(Path("m.onnx"), body, (1, 3, 32, 64), outputs=" ".join(names), **constants)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_ultraface_finds_what_onnx_runtime_does_and_decodes_only_those(shared_data):
    path = shared_data / "models" / "ultraface" / "version-RFB-320.onnx"
    Path("labels.txt").write_text("BACKGROUND\nface\n")
    options = "--task detect --mean 127 --std 128 --labels labels.txt --iou 0.3"
    assert main(["convert", str(path), "-o", str(OUT), *options.split()]) == 0
    model = falconet.load(OUT, threads=1)
    graph, detector = model.spec.graph, model.spec.detector
    assert (model.labels, detector.scores, detector.boxes) == (("face",), "softmax", "offsets")
    assert [type(graph[name].op) for name in graph.outputs] == [ops.Rows, ops.Rows]
    assert (len(decoding(graph)), detector.box_scale) == (2, (0.1, 0.1, 0.2, 0.2))
    photos = sorted((shared_data / "voc100").rglob("*.jpg"))[:12]
    with_faces = [photo for photo in photos if len(model(photo))]
    assert len(with_faces) >= 2
    for photo in with_faces:
        scores, boxes = run_onnx(path, model.preprocess(photo))
        with Image.open(photo) as image:
            size = image.size
        assert_finds(model(photo), scores[0, :, 1:], boxes[0] * (size * 2), size[::-1], iou=0.3)


@pytest.mark.parametrize("form", [{}, {"transposed": True, "fractions": True}])
def test_yolo_is_letterboxed_and_gives_boxes_in_the_photos_pixels(form):
    path = export_onnx(Yolo(**form), Path("yolo.onnx"), (1, 3, 64, 96))
    result = falconet.convert(path, OUT, task="detect", labels=["a", "b", "c"])
    assert result.preprocessing.resize == Letterbox(True, (114, 114, 114))
    model, photo = falconet.load(OUT, threads=1), scene(192, 64)
    graph, x = model.spec.graph, model.preprocess(photo)
    assert (result.detector.scores, type(graph[graph.outputs[0]].op)) == ("sigmoid", ops.Rows)
    np.testing.assert_allclose(x[0, :, :16], 114 / 255, atol=1e-6)
    table = run_onnx(path, x)[0][0]
    table = table if form else table.T
    boxes = centres_to_corners(table[:, :4]) * ([96, 64, 96, 64] if form else 1)
    assert_finds(model(photo), table[:, 4:], (boxes - [0, 16, 0, 16]) * 2, (64, 192))


def test_an_int8_tflite_file_no_longer_rounds_scores_and_boxes_to_one_scale():
    writer, weights = TFLiteWriter((1, 8, 8, 3), (np.int8, 1 / 255, -128)), []
    heads = []
    for channels, top in ((4, 30), (2, 1)):
        weights.append(np.rint(normal(channels, 1, 1, 3) * 40))
        kernel = writer.constant(weights[-1], (np.int8, 0.02, 0))
        bias = writer.constant(np.zeros(channels), (np.int32, 0.02 / 255, 0))
        options = {"table": "Conv2D", "strideH": 2, "strideW": 2, "grid": (np.int8, 0.0317, 3)}
        x = writer.add("CONV_2D", writer.input, kernel, bias, **options)
        x = writer.add("LOGISTIC", x, grid=(np.int8, 1 / 256, -128))
        factor = writer.constant([127], (np.int8, top / 127, 0))
        heads.append(writer.add("MUL", x, factor, table="Mul", grid=(np.int8, 0.12, -128)))
    x = writer.add(
        "CONCATENATION", *heads, table="Concatenation", axis=3, grid=(np.int8, 0.12, -128)
    )
    x = writer.add("RESHAPE", x, [1, 16, 6], grid=(np.int8, 0.12, -128))
    falconet.convert(writer.write(Path("yolo.tflite"), x), OUT, task="detect")
    model, photo = falconet.load(OUT, threads=1), scene(8, 8)
    sums = [photo[::2, ::2].reshape(16, 3) / 255 @ each[:, 0, 0].T * 0.02 for each in weights]
    boxes, scores = (np.float32(1 / (1 + np.exp(-each))) for each in sums)
    assert model.precision == "int8"
    assert_finds(model(photo), scores, centres_to_corners(boxes * 30), (8, 8))


def test_yolov5s_objectness_multiplies_its_scores():
    table = np.zeros((3 * (32 + 8 + 2), 7))
    table[5] = [32, 16, 20, 10, 0.5, 0.1, 0.9]
    falconet.convert(fixed(table), OUT, task="detect")
    found = falconet.load(OUT)(scene(64, 32))
    assert (found.class_id.tolist(), found.xyxy.tolist()) == ([1], [[22, 11, 42, 21]])
    assert found.confidence == pytest.approx([0.45])


@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize("layout", ["plain", "boxes first", "transposed", "centres in pixels"])
def test_two_outputs_are_told_apart_in_any_layout(layout, columns):
    scores, boxes = np.float32(softmax(2 * normal(5, columns))), np.array(CORNERS)
    centres = np.hstack([boxes[:, :2] + boxes[:, 2:], 2 * (boxes[:, 2:] - boxes[:, :2])]) / 2
    tables = {
        "plain": (scores, boxes),
        "boxes first": (boxes, scores),
        "transposed": (scores.T, boxes.T),
        "centres in pixels": (scores, centres * [64, 32, 64, 32]),
    }
    falconet.convert(fixed(*tables[layout]), OUT, **HALVES)
    assert_finds(
        falconet.load(OUT)(scene(50, 80)), scores[:, 1:], boxes * [50, 80, 50, 80], (80, 50)
    )


@pytest.mark.parametrize(
    ("curve", "labels", "background"),
    [
        ("softmax", ["a", "b"], True),
        ("softmax", ["__background__", "a", "b"], True),
        ("sigmoid", ["a", "b"], True),
        ("sigmoid", ["???", "a", "b"], True),
        ("sigmoid", ["c", "a", "b"], False),
    ],
)
def test_labels_come_with_or_without_a_background_line(curve, labels, background):
    scores = softmax(normal(5, 3)) if curve == "softmax" else 1 / (1 + np.exp(normal(5, 3)))
    result = falconet.convert(fixed(scores, CORNERS), OUT, labels=labels, **HALVES)
    assert result.detector.background == background
    assert read_model(OUT).labels == ("c", "a", "b")[background:]


def test_logits_are_taken_once_their_curve_is_named():
    logits = 3 * normal(5, 2)
    path = fixed(logits, CORNERS)
    with pytest.raises(FalconetError, match="give --scores softmax or --scores sigmoid"):
        falconet.convert(path, OUT, **HALVES)
    falconet.convert(path, OUT, scores="sigmoid", **HALVES)
    found = falconet.load(OUT)(scene(10, 10))
    assert_finds(found, 1 / (1 + np.exp(-logits)), np.multiply(CORNERS, 10), (10, 10))


def test_a_detector_file_takes_new_labels_and_settings():
    falconet.convert(fixed(softmax(normal(5, 2)), CORNERS), "first.falconet", **HALVES)
    falconet.convert("first.falconet", OUT, labels=["cat"], iou=0.6, letterbox=True)
    spec = read_model(OUT)
    assert (spec.labels, spec.detector.iou, spec.preprocessing.resize.centred) == (
        ("cat",),
        0.6,
        True,
    )
    with pytest.raises(FalconetError, match="is a detector already"):
        falconet.convert("first.falconet", "other.falconet", boxes="centres")
    with pytest.raises(FalconetError, match="not a classifier"):
        falconet.convert("first.falconet", "other.falconet", task="classify")


SCORES = softmax(normal(5, 3))


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([SCORES, normal(5, 4)], {}, "the file lacks their anchors"),
        ([SCORES, normal(6, 4)], {}, r"a detector needs scores \(boxes, classes\)"),
        ([SCORES, CORNERS, SCORES], {}, "without NMS"),
        ([np.ones((1, 10))], {}, "a detector needs scores"),
        ([np.tile([0.01, 0.01, 0.98], (5, 1)), CORNERS], {}, "last column .* background"),
        ([SCORES, CORNERS], {"labels": ["a"]}, "has 1 class names, but the model scores 2"),
        ([SCORES, CORNERS], {"labels": list("abc")}, "if the first, 'a', is a background"),
        ([SCORES, CORNERS], {"resize": 64}, "must see the whole photo"),
        ([SCORES, CORNERS], {"iou": 45}, "iou is 45.0, but must be from 0 to 1"),
        ([SCORES, CORNERS], {"task": None, "iou": 0.5}, "need --task detect"),
        ([SCORES, CORNERS], {"task": None, "labels": ["a"]}, "give --task detect"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(tables, options, message):
    with pytest.raises(FalconetError, match=message):
        falconet.convert(fixed(*tables), OUT, **HALVES | options)
    assert not OUT.exists()
