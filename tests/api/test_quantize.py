from dataclasses import replace

import numpy as np
import pytest
from support.pictures import encode, scene, write
from support.quantizing import PIXELS, detector, mobile, noise, photos, with_weights
from support.toy_models import colour_model

import falconet
from falconet.data import calibration_samples
from falconet.errors import FalconetError
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import Builder, ModelSpec, Provenance
from falconet.quantization.guard import AccuracyError
from falconet.quantization.photos import choose_photos

pytestmark = pytest.mark.filterwarnings("ignore:few photos")
MOBILE = ModelSpec("mobile", mobile(), PIXELS)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(36):
        write(folder / f"{seed}.png", encode(scene(24, 24, seed)))
    return folder


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out" / "int8.falconet"


def fragile():
    """Layer "subtract" takes the difference of two channels that are the same to eight bits."""
    net = Builder((3, 24, 24))
    x = net.conv(net.conv(net.input, 2, name="offset"), 1, name="subtract")
    graph = net.build(net.conv(x, 16, 3, stride=2))
    weight = np.reshape([1, 0, 0, 0, 1, 0], (2, 3, 1, 1))
    graph = with_weights(graph, "offset", weight=weight, bias=[2000, 2000])
    return with_weights(graph, "subtract", weight=np.reshape([1, -1], (1, 2, 1, 1)))


def colour_set(root, counts):
    for number, (split, count) in enumerate(counts.items()):
        for index in range(count):
            pixels = scene(24, 24, 1000 * number + index) // 2
            pixels[..., index % 3] += 120
            write(
                root / split / ("red", "green", "blue")[index % 3] / f"{index}.png", encode(pixels)
            )
    return root


@pytest.mark.parametrize("network", [mobile, detector])
def test_the_saved_file_is_int8_and_close_to_the_original(network, scenes, output):
    spec, steps = ModelSpec("net", network(), PIXELS), []
    report = falconet.quantize(spec, scenes, output, progress=lambda *step: steps.append(step))
    saved = read_model(output)
    assert (saved.precision, saved.preprocessing) == ("int8", PIXELS)
    assert noise(spec.graph, saved.graph, photos(8, first=100)) < 3e-3
    assert (report.calibration_photos, report.check.photos, report.raised_layers) == (24, 12, ())
    assert report.check.similarity > 0.99
    assert (report.file_bytes, steps[-1]) == (output.stat().st_size, (36, 36))
    assert list(output.parent.iterdir()) == [output]


def test_the_guard_raises_the_layer_that_plain_int8_ruins(scenes, output):
    spec = ModelSpec("fragile", fragile(), PIXELS)
    plain = falconet.quantize(spec, scenes, output, guard=False)
    assert (plain.check, plain.calibration_photos) == (None, 36)
    assert noise(spec.graph, read_model(output).graph, photos(4)) > 0.5
    report = falconet.quantize(spec, scenes, output)
    assert report.float_layers == ("subtract",)
    assert noise(spec.graph, read_model(output).graph, photos(4)) < 0.01


def test_a_model_that_cannot_pass_names_its_layers_and_writes_nothing(scenes, output):
    net = Builder((3, 24, 24))
    graph = net.build(net.conv(net.conv(net.input, 2, name="offset"), 8, name="subtract"))
    graph = with_weights(graph, "offset", bias=[2000, 2000])
    graph = with_weights(graph, "subtract", weight=np.tile([[[1]], [[-1]]], (8, 1, 1, 1)))
    write(output, b"an earlier model")
    with pytest.raises(AccuracyError, match="worst layers are 'subtract'") as caught:
        falconet.quantize(ModelSpec("hopeless", graph, PIXELS), scenes, output)
    assert caught.value.layers[0] == "subtract"
    assert output.read_bytes() == b"an earlier model"
    assert list(output.parent.iterdir()) == [output]


def test_points_are_counted_on_the_validation_split_and_the_test_split_is_not_read(output):
    data = colour_set(output.parent / "data", {"train": 60, "val": 51})
    write(data / "test" / "red" / "0.png", b"reading this would fail")
    report = falconet.quantize(colour_model(), data, output)
    assert (report.calibration_photos, report.check.labelled) == (60, 51)
    assert (report.check.int8_top1, report.check.points_lost) == (1, 0)


def test_folders_that_are_not_the_models_classes_count_as_unlabelled(output):
    data = colour_set(output.parent / "data", {"": 12})
    with pytest.warns(UserWarning, match="checking without labels"):
        report = falconet.quantize(colour_model(("cat", "dog", "fox")), data, output)
    assert (report.check.points_lost, report.check.agreement) == (None, 1)


def test_a_copy_of_a_calibration_photo_is_not_held_out(tmp_path):
    for index in range(18):
        write(tmp_path / f"{index}.png", encode(scene(24, 24, index % 6)))
    parts = choose_photos(falconet.load(MOBILE), calibration_samples(tmp_path), (), hold_out=True)
    assert [len(part) for part in parts] == [4, 2]
    assert len({photo.tensor.tobytes() for part in parts for photo in part}) == 6


def test_an_unreadable_photo_is_named_and_may_be_passed_over(tmp_path, output):
    data = colour_set(tmp_path / "data", {"": 9})
    write(data / "red" / "broken.jpg", b"not a photo")
    with pytest.raises(FalconetError, match=r"broken\.jpg"):
        falconet.quantize(colour_model(), data, output)
    errors = []
    report = falconet.quantize(colour_model(), data, output, on_error=errors.append)
    assert (len(errors), report.calibration_photos + report.check.photos) == (1, 9)


def test_too_few_photos_for_the_guard(scenes, output):
    with pytest.raises(FalconetError, match="--no-guard"):
        falconet.quantize(MOBILE, scenes / "0.png", output)
    with pytest.warns(UserWarning, match="few photos"):
        falconet.quantize(MOBILE, scenes / "0.png", output, guard=False)
    with pytest.raises(FalconetError, match="int8 already"):
        falconet.quantize(output, scenes, output.with_name("again.falconet"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"preprocessing": None}, "--mean"),
        ({"provenance": Provenance(random=True)}, "no trained weights"),
    ],
)
def test_models_that_cannot_be_quantised(change, message, scenes, output):
    with pytest.raises(FalconetError, match=message):
        falconet.quantize(replace(MOBILE, **change), scenes, output)
    assert not output.exists()


def test_the_float32_model_and_other_files_are_never_replaced(scenes, output):
    write_model(MOBILE, output)
    before = output.read_bytes()
    with pytest.raises(FalconetError, match="is an input"):
        falconet.quantize(output, scenes, output.parent / "." / output.name)
    with pytest.raises(FalconetError, match=r"\.falconet"):
        falconet.quantize(output, scenes, scenes / "0.png")
    with pytest.raises(FalconetError, match="cannot write"):
        falconet.quantize(output, scenes, output / "inside.falconet")
    assert output.read_bytes() == before
