import json
from pathlib import Path

import numpy as np
import pytest
from support.engines import TFLiteWriter, write_onnx

import falconet
from falconet.cli import main
from falconet.formats.falconet_file import read_model
from falconet.graph import Preprocessing

RED = np.full((12, 20, 3), (255, 0, 0), np.uint8)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """m.onnx scores each class by the mean of one input channel."""
    monkeypatch.chdir(tmp_path)
    write_onnx(Path("m.onnx"), "g = GlobalAveragePool(x) y = Flatten(g)", (1, 3, 8, 8))
    Path("labels.txt").write_text("first\nsecond\nthird\n")


def test_predict_asks_for_convert_and_then_answers(capsys):
    with pytest.raises(falconet.FalconetError, match=r"convert .*--mean M --std S"):
        falconet.load("m.onnx")(RED)
    options = "--mean 10,20,30 --std 50 --bgr --resize 10 --labels labels.txt --task classify"
    assert main(["convert", "m.onnx", "-o", "m.falconet", "--json", *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["labels"] == 3
    model = falconet.load("m.falconet")
    assert model.spec.preprocessing == Preprocessing((10, 20, 30), (50, 50, 50), 10, bgr=True)
    assert model.preprocess(RED)[0, :, 0, 0] == pytest.approx([-0.2, -0.4, 4.5], abs=1e-3)
    assert model(RED).label[0] == "third"


def test_what_is_not_given_stays():
    assert falconet.convert("m.onnx", "plain.falconet").preprocessing is None
    falconet.convert("m.onnx", "a.falconet", mean=1, std=2, bgr=True, labels="labels.txt")
    falconet.convert("a.falconet", "b.falconet", std=(3, 4, 5), interpolation="bicubic")
    spec = read_model(Path("b.falconet"))
    assert spec.preprocessing == Preprocessing((1, 1, 1), (3, 4, 5), None, "bicubic", bgr=True)
    assert spec.labels == ("first", "second", "third")


def test_a_zoo_network_converts():
    result = falconet.convert("squeezenet1_0_bypass", "z.falconet", imgsz=64)
    assert read_model(Path(result.output)).graph.input_shape == (3, 64, 64)


def test_wordnet_ids_alone_get_imagenets_names():
    falconet.convert("m.onnx", "m.falconet", labels=["n01440764", "n01443537", "n99999999"])
    spec = read_model(Path("m.falconet"))
    assert spec.labels == ("tench", "goldfish", "n99999999")
    assert spec.label_ids[0] == "n01440764"


def test_mean_and_std_give_a_quantised_input_its_real_values():
    grid = (np.uint8, 1 / 128, 128)
    net = TFLiteWriter((1, 8, 8, 3), grid)
    net.write(Path("m.tflite"), net.add("MEAN", net.input, [1, 2], grid=grid))
    with pytest.raises(falconet.FalconetError, match="give --mean 128 --std 128"):
        falconet.convert("m.tflite", "m.falconet", mean=0, std=1)
    falconet.convert("m.tflite", "m.falconet", mean=128, std=128)
    model = falconet.load("m.falconet")
    assert model.run(model.preprocess(RED))[0].tolist() == [[127 / 128, -1, -1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mean 127", "both --mean and --std"),
        ("--bgr", "both --mean and --std"),
        ("--mean 1,2 --std 1", "one number, or three"),
        ("--mean nan --std 1", "must be finite"),
        ("--mean 0 --std 0", "must be above 0"),
        ("--mean 0.5 --std 0.5", "try --mean 127.5 --std 127.5"),
        ("--mean 0 --std 255 --resize 4", "must be at least 8"),
        ("--labels two.txt", "two.txt has 2 class names, but the model scores 3"),
        ("--labels empty.txt", "empty.txt has 0 class names"),
        ("--labels absent.txt", "cannot read absent.txt"),
        ("--task segment", "classify"),
    ],
)
def test_a_mistake_is_one_line_and_loses_nothing(capsys, options, message):
    for name, content in {"two.txt": "a\nb", "empty.txt": "", "m.falconet": "earlier"}.items():
        Path(name).write_text(content)
    assert main(["convert", "m.onnx", "-o", "m.falconet", *options.split()]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("m.falconet").read_text() == "earlier"


def test_labels_need_a_classifier():
    write_onnx(Path("map.onnx"), "y = Relu(x)", (1, 3, 8, 8))
    with pytest.raises(falconet.FalconetError, match="not a classifier"):
        falconet.convert("map.onnx", "m.falconet", labels="labels.txt")


def test_no_input_is_ever_replaced():
    falconet.convert("m.onnx", "m.falconet")
    Path("link.falconet").symlink_to("m.falconet")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for model, output in [
        ("m.onnx", "m.onnx"),
        ("m.onnx", "labels.txt"),
        ("m.falconet", "./m.falconet"),
        ("link.falconet", "m.falconet"),
    ]:
        with pytest.raises(falconet.FalconetError, match=r"ends in \.falconet|is an input"):
            falconet.convert(model, output, labels="labels.txt")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
