import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.pictures import write
from support.toy_models import colour_model

import falconet


@pytest.fixture(scope="module")
def model():
    return falconet.load(colour_model())


def test_predict_takes_any_mix_of_sources(model, tmp_path):
    write(tmp_path / "a/1.png", "red"), write(tmp_path / "a/2.png", "blue")
    green = Image.new("RGB", (9, 9), "lime")
    steps = []
    results = falconet.predict(
        model,
        tmp_path / "a",
        [green],
        np.array(green),
        conf=0.5,
        progress=lambda *n: steps.append(n),
    )
    assert [result.label for result in results] == [["red"], ["blue"], ["green"], ["green"]]
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_predict_draws_bgr_frames_in_their_true_colours(model, tmp_path):
    frames = (np.full((400, 400, 3), (0, 0, 255), np.uint8) for _ in range(2))
    results = falconet.predict(model, frames, bgr=True, save=tmp_path)
    assert [result.label[0] for result in results] == ["red", "red"]
    with Image.open(tmp_path / "image-2.jpg") as drawing:
        assert drawing.getpixel((300, 300)) == pytest.approx((255, 0, 0), abs=3)


def test_evaluate_counts_top1_and_top5_by_name(tmp_path):
    spec = colour_model([*"uvwxyz", "red", "green", "blue"], winners=(6, 7, 8))
    photos = {"red/1": "red", "blue/2": "blue", "u/3": "red", "green/4": "red", "green/5": "lime"}
    for name, colour in photos.items():
        write(tmp_path / f"val/{name}.png", colour)
    write(tmp_path / "test/blue/6.png", "blue")
    result = falconet.evaluate(spec, tmp_path)
    assert (result.model, result.precision, result.split) == ("colours", "float32", "val")
    assert (result.images, result.top1, result.top5, result.map) == (5, 0.6, 0.8, None)
    assert falconet.evaluate(spec, tmp_path, split="test").top1 == 1


def test_evaluate_on_unlabelled_loose_and_unreadable_photos(model, tmp_path):
    write(tmp_path / "loose.png")
    with pytest.raises(falconet.FalconetError, match="has no labels"):
        falconet.evaluate(model, tmp_path)
    write(tmp_path / "red/1.png", "red"), write(tmp_path / "red/2.png", b"junk")
    errors = []
    with pytest.warns(UserWarning, match=r"not scored: 1, such as .*loose\.png"):
        result = falconet.evaluate(model, tmp_path, on_error=errors.append)
    assert (result.images, result.top1, len(errors)) == (1, 1, 1)


def test_bench_times_a_bare_graph():
    net = falconet.Builder((3, 8, 8))
    graph = net.build(net.conv(net.input, 4, activation=falconet.RELU))
    result = falconet.bench(graph, seconds=0.01, threads=1)
    assert 0 < result.min_ms <= result.latency_ms <= result.p90_ms
    assert (result.threads, result.input_shape, result.mult_adds) == (1, (3, 8, 8), 3 * 4 * 64)


def test_options_are_never_silently_dropped(model):
    with pytest.raises(falconet.FalconetError, match="already loaded: give precision"):
        falconet.bench(model, precision="int8")
    with pytest.raises(TypeError, match="precison"):
        falconet.bench(colour_model(), precison="int8")


@pytest.mark.parametrize("name", falconet.__all__)
def test_every_public_name_exists(name):
    assert getattr(falconet, name) is not None


def test_importing_the_package_loads_no_library():
    program = "import sys, falconet.cli.app; print({'numpy', 'PIL', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
