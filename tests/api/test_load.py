import importlib.resources
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.engines import write_onnx
from support.random_graphs import batch_for
from support.toy_models import layout_model

import falconet
from falconet import quantization, zoo
from falconet.api import load as load_module
from falconet.api.load import load_spec
from falconet.errors import FalconetError
from falconet.formats.falconet_file import write_model
from falconet.graph import reference
from falconet.graph.costs import parameters
from falconet.zoo.detectors import DETECTORS

PHOTO = importlib.resources.files("falconet") / "samples" / "coffee.jpg"
SMALLEST = "mobilenet_v3_small"


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_cached_model_loads_without_the_hub_the_quantiser_or_torch(precision):
    assert falconet.load(SMALLEST, precision=precision)(PHOTO).label[0] == "espresso"
    script = f"""
import sys, falconet
model = falconet.load({SMALLEST!r}, precision={precision!r})
heavy = "huggingface_hub", "urllib.request", "torch", "falconet.quantization"
print(model.precision, model({str(PHOTO)!r}).label[0], *(x for x in heavy if x in sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [precision, "espresso"]


def test_int8_is_made_again_when_its_record_or_the_code_changes(tmp_path, monkeypatch):
    made = []

    def quantize_graph(graph, calibration, preprocessing):
        made.append(preprocessing.resize)
        return graph

    monkeypatch.setenv("FALCONET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(quantization, "quantize_graph", quantize_graph)
    monkeypatch.setattr(load_module, "PACKAGE", tmp_path)
    calibration, record = tmp_path / "quantization" / "stored.bin", zoo.PRETRAINED[SMALLEST]
    calibration.parent.mkdir()
    for change in (
        lambda: calibration.write_bytes(b"first"),
        lambda: calibration.write_bytes(b"other"),
        lambda: monkeypatch.setitem(
            zoo.PRETRAINED, SMALLEST, replace(record, recipe=replace(record.recipe, crop=1))
        ),
    ):
        change()
        for _ in range(2):
            load_spec(SMALLEST, precision="int8")
    assert made == [256, 256, 224]
    assert len(list((tmp_path / "cache").rglob("*int8*"))) == 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mobilenet_v1", {"weights": None, "imgsz": 32}),
        ("mobilenet_v2", {"width": 0.35, "imgsz": 32}),
        ("squeezenet1_0_bypass", {"imgsz": 32}),
    ],
)
def test_random_weights_run_but_never_answer(name, options):
    model = falconet.load(name, **options)
    assert model.run(np.ones((1, 3, 32, 32), np.float32))[0].std() > 0
    with pytest.raises(FalconetError, match="no trained weights"):
        model(PHOTO)


@pytest.mark.parametrize(
    "name",
    [
        "mobilenet_v3_small",
        "squeezenet1_0_bypass",
        "alexnet_paper",
        "vgg16",
        "googlenet_paper",
        "resnet18",
    ],
)
def test_every_family_compiles_in_int8_at_any_width_and_size(name):
    model = falconet.load(name, precision="int8", weights=None, width=0.125, imgsz=(75, 98))
    x = batch_for(model.spec.graph, 1)
    assert model.precision == "int8"
    np.testing.assert_equal(model.run(x), reference.run(model.spec.graph, x))


@pytest.fixture
def path(tmp_path):
    write_model(layout_model(), tmp_path / "layout.falconet")
    return tmp_path / "layout.falconet"


def test_real_weights_reach_int8_only_through_photos(path):
    for model in (path, layout_model(), layout_model().graph):
        with pytest.raises(FalconetError, match="falconet quantize"):
            load_spec(model, precision="int8")
        spec = load_spec(model, precision="int8", weights=None)
        assert (spec.precision, spec.provenance.random) == ("int8", True)
    with pytest.raises(FalconetError, match="float32 weights cannot be recovered"):
        load_spec(spec, precision="float32")


def test_no_weights_replaces_those_of_a_file_with_seeded_ones(path):
    real, first, second = (load_spec(path, weights=w).graph for w in ("pretrained", None, None))
    assert parameters(first) == parameters(real)
    assert np.array_equal(first["conv"].weights["weight"], second["conv"].weights["weight"])
    assert not np.allclose(first["conv"].weights["weight"], real["conv"].weights["weight"])


@pytest.mark.parametrize("name", ["MODEL.FALCONET", "no suffix", "v1.2", "modèle.falconet"])
def test_a_file_loads_under_any_name(name, path, monkeypatch):
    path.rename(path.with_name(name))
    monkeypatch.setenv("HOME", str(path.parent))
    for given in (path.with_name(name), os.fspath(path.with_name(name)), f"~/{name}"):
        assert load_spec(given, imgsz=16, width=1).labels == tuple("abcdefgh")


def test_the_suffix_chooses_the_reader_in_any_case(tmp_path):
    path = write_onnx(tmp_path / "model.onnx", "y = Relu(x)", (1, 3, "height", "width"))
    spec = load_spec(path.rename(tmp_path / "MODEL.ONNX"), imgsz=(8, 12))
    assert spec.graph.input_shape == (3, 8, 12)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mobilenet-v2", {}, "did you mean mobilenet_v2"),
        ("", {}, "neither a network in the zoo nor a model file"),
        ("x" * 5000, {}, "neither a network"),
        ("missing.falconet", {}, "missing.falconet: No such file"),
        ("best.pt", {}, "export it to ONNX"),
        (None, {}, "not NoneType"),
        ("vgg16", {"precision": "fp16"}, "must be float32 or int8"),
        ("vgg16", {"weights": "imagenet"}, "must be 'pretrained' or None"),
        ("vgg16", {"imgsz": 8}, "use a larger image"),
        (layout_model(), {"imgsz": 32}, r"input fixed at \(3, 16, 16\)"),
        (layout_model(), {"width": 0.5}, "zoo networks only"),
        (replace(layout_model(), labels=("one",)), {}, "1 labels for 8 classes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_one_line(model, options, message):
    with pytest.raises(FalconetError, match=message) as refusal:
        load_spec(model, **options)
    assert "\n" not in str(refusal.value)


def test_models_lists_the_zoo_and_downloads_nothing(monkeypatch):
    monkeypatch.setitem(sys.modules, "falconet.formats.checkpoint", None)
    entries = {entry.name: entry for entry in falconet.models()}
    assert list(entries) == [*zoo.NETWORKS, *DETECTORS]
    mobilenet, zfnet = entries["mobilenet_v2"], entries["zfnet"]
    assert (mobilenet.parameters, mobilenet.licence) == (3_504_872, "Apache-2.0")
    assert (zfnet.top1, zfnet.source, zfnet.size_bytes) == (None, None, 4 * 107_627_624)
