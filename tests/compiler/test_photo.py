"""The compiled resize, crop, normalisation and ranking, against torchvision and NumPy."""

import ctypes
import mmap

import numpy as np
import pytest
import torch
from PIL import Image
from support.machines import Compiled
from torchvision.transforms import functional

from falconet.compiler.targets import TARGETS, host_targets
from falconet.graph import SIGMOID, Builder, Letterbox, Preprocessing
from falconet.graph.placement import place_photo
from falconet.runtime.engine import Engine

RAW = {"mean": (0, 0, 0), "std": (1, 1, 1)}
SIZES = [(1, 1), (2, 3), (7, 300), (48, 48), (61, 37), (50, 55), (333, 500), (1500, 1100)]


def identity(shape):
    net = Builder(shape)
    return net.build(net.input)


def photo(height, width, seed=0):
    """Detail at every scale, in mid tones, so that no filter's overshoot is clipped."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(70, 180, (9, 9, 3), np.uint8)).resize((width, height))
    return (coarse + random.integers(-20, 20, (height, width, 3))).astype(np.uint8)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("crop", "resize"), [((42, 42), 48), ((31, 31), 36), ((30, 45), None)])
def test_any_size_of_photo_is_resized_as_torchvision_does(crop, resize, interpolation):
    engine = Engine(
        identity((3, *crop)), Preprocessing(**RAW, resize=resize, interpolation=interpolation)
    )
    for size in SIZES:
        pixels = photo(*size)
        mode = functional.InterpolationMode(interpolation)
        scaled = functional.resize(Image.fromarray(pixels), resize or list(crop), mode)
        expected = np.asarray(functional.center_crop(scaled, list(crop))).transpose(2, 0, 1)
        error = engine.preprocess(pixels)[0] - expected
        assert np.abs(error).max() <= 1, size
        assert abs(error.mean()) < 0.15, size


def two_taps(pixels, size):
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].double()
    return torch.nn.functional.interpolate(planes, size, mode="bilinear")[0].numpy()


@pytest.mark.parametrize("size", [(30, 45), (5, 3), (67, 8)])
def test_linear_is_interpolation_without_antialiasing(size):
    engine = Engine(identity((3, *size)), Preprocessing(**RAW, interpolation="linear"))
    for shape in [*SIZES, (1, 40), (40, 1)]:
        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        assert np.abs(engine.preprocess(pixels)[0] - two_taps(pixels, size)).max() < 0.56, shape


def test_a_letterbox_is_rounded_as_ultralytics_rounds_it():
    random = np.random.default_rng(0)
    for height, width in [(720, 1280), (5, 256), (7, 256), *random.integers(9, 3000, (500, 2))]:
        gain = min(384 / height, 640 / width)
        size = round(height * gain), round(width * gain)
        corner = round((384 - size[0]) / 2 - 0.1), round((640 - size[1]) / 2 - 0.1)
        for centred in (True, False):
            place = place_photo((height, width), (384, 640), Letterbox(centred, (0, 0, 0)))
            assert place == (*(corner if centred else (0, 0)), *size)


@pytest.mark.parametrize("interpolation", ["linear", "bilinear", "bicubic"])
@pytest.mark.parametrize("centred", [True, False])
def test_a_letterbox_is_the_scaled_photo_on_its_fill(centred, interpolation):
    box = Letterbox(centred, (114, 3.5, 255))
    steps = Preprocessing(**RAW, resize=box, interpolation=interpolation)
    engine = Engine(identity((3, 38, 51)), steps)
    for size in [*SIZES, (1, 900), (900, 2), (28, 1000)]:
        pixels = photo(*size)
        top, left, height, width = place_photo(size, (38, 51), box)
        expected = np.tile(np.reshape(box.fill, (3, 1, 1)), (1, 38, 51))
        if interpolation == "linear":
            scaled = two_taps(pixels, (height, width))
        else:
            mode = Image.Resampling[interpolation.upper()]
            scaled = np.transpose(Image.fromarray(pixels).resize((width, height), mode), (2, 0, 1))
        expected[:, top : top + height, left : left + width] = scaled
        assert np.abs(engine.preprocess(pixels)[0] - expected).max() <= 1, size


def test_a_letterbox_needs_no_more_scratch_than_it_asks_for():
    steps = Preprocessing(**RAW, resize=Letterbox(True, (9, 9, 9)), interpolation="bicubic")
    compiled = Compiled(identity((3, 16, 16)), host_targets()[0], 1, steps)
    for size in [(59, 639), (639, 59), (19, 639)]:
        assert (compiled.preprocess(np.full((*size, 3), 9, np.uint8)) == 9).all()


def test_a_photo_of_the_right_size_and_a_flat_colour_are_unchanged():
    engine = Engine(identity((3, 20, 30)), Preprocessing(**RAW, interpolation="bicubic"))
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    np.testing.assert_array_equal(engine.preprocess(pixels)[0], pixels.transpose(2, 0, 1))
    flat = engine.preprocess(np.tile(np.uint8([0, 131, 255]), (411, 599, 1)))[0]
    assert [np.unique(plane).tolist() for plane in flat] == [[0], [131], [255]]


def test_a_crop_wider_than_the_scaled_photo_is_filled():
    engine = Engine(identity((3, 20, 60)), Preprocessing(**RAW, resize=20))
    pixels = photo(120, 60)
    np.testing.assert_array_equal(engine.preprocess(pixels)[0], pixels[50:70].transpose(2, 0, 1))


def test_colour_order_normalisation_and_luma():
    pixel = np.uint8([[[200, 100, 50]]])
    steps = Preprocessing(mean=(10, 20, 40), std=(2, 4, 8), bgr=True)
    engine = Engine(identity((3, 1, 1)), steps)
    assert engine.preprocess(pixel).ravel().tolist() == [20, 20, 20]
    assert engine.preprocess(pixel, bgr=True).ravel().tolist() == [95, 20, 1.25]
    luma = np.asarray(Image.fromarray(pixel).convert("L")).item()
    assert Engine(identity((1, 1, 1)), steps).preprocess(pixel).item() == (luma - 10) / 2


def test_views_give_what_their_copies_give():
    engine = Engine(identity((3, 24, 24)), Preprocessing(**RAW, resize=28))
    rgba = np.dstack([photo(70, 90), np.zeros((70, 90), np.uint8)])
    rgb = rgba[..., :3].copy()
    views = [
        rgba,
        rgba[..., :3],
        rgb[::-1],
        rgb[:, ::-1],
        rgb[..., ::-1],
        rgb[::2, ::3],
        rgb[..., 1],
    ]
    for view in [*views, rgb.swapaxes(0, 1), np.broadcast_to(rgb[:1, :1], rgb.shape)]:
        plain = np.dstack([view] * 3) if view.ndim == 2 else view[..., :3].copy()
        np.testing.assert_array_equal(engine.preprocess(view), engine.preprocess(plain))


@pytest.mark.parametrize(
    "steps", [{}, {"interpolation": "linear", "resize": Letterbox(True, (7,) * 3)}]
)
@pytest.mark.parametrize("target", [target.name for target in host_targets()])
def test_nothing_is_read_outside_the_callers_array(target, steps):
    """The arrays touch pages that cannot be read, at one end and then at the other."""
    pages = np.frombuffer(mmap.mmap(-1, 10 * mmap.PAGESIZE), np.uint8)
    for guard in (pages[: mmap.PAGESIZE], pages[-mmap.PAGESIZE :]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), mmap.PAGESIZE, 0)
    inside = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
    inside[:] = 7
    engine = Engine(identity((3, 9, 21)), Preprocessing(**RAW, **steps), target=target)
    for shape in [(1, 1, 3), (5, 4, 3), (3, 11, 3), (40, 43, 3), (6, 33), (9, 22, 4)]:
        size = np.prod(shape)
        for pixels in (inside[:size], inside[-size:]):
            assert (engine.preprocess(pixels.reshape(shape)) == 7).all()
    for tensor in (inside[: 4 * 567], inside[-4 * 567 :]):
        batch = tensor.view(np.float32).reshape(1, 3, 9, 21)
        np.testing.assert_array_equal(engine.run(batch)[0], batch)


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_prepares_and_ranks_alike(target):
    graph = identity((3, 13, 18))
    steps = Preprocessing((120, 110, 100), (58, 57, 59), resize=20, interpolation="bicubic")
    engine = Engine(graph, steps, classify=True, threads=1)
    compiled = Compiled(graph, TARGETS[target], 3, steps, classify=True)
    for size in [(3, 2), (97, 131)]:
        pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
        np.testing.assert_array_equal(compiled.preprocess(pixels), engine.preprocess(pixels))
    np.testing.assert_array_equal(compiled.classify(pixels, 5)[0], engine.classify(pixels)[0])


@pytest.mark.parametrize("top", [1, 5, 60, 1000])
def test_classes_are_ranked_best_first_and_ties_by_number(top):
    engine = Engine(identity((3, 4, 5)), Preprocessing((0, 0, 0), (4, 4, 4)), classify=True)
    pixels = np.random.default_rng(top).integers(0, 20, (4, 5, 3), np.uint8)
    scores = pixels.transpose(2, 0, 1).ravel() / 4
    classes, probabilities = engine.classify(pixels, top=top)
    assert classes.tolist() == np.argsort(-scores, kind="stable")[:top].tolist()
    np.testing.assert_allclose(probabilities, np.exp(scores[classes]) / np.exp(scores).sum(), 1e-5)


def test_probabilities_get_no_second_softmax():
    net = Builder((3, 1, 1))
    engine = Engine(
        net.build(net.flatten(net.activate(net.input, SIGMOID))),
        Preprocessing(**RAW),
        classify=True,
    )
    _, probabilities = engine.classify(np.uint8([[[0, 2, 1]]]))
    np.testing.assert_allclose(probabilities, 1 / (1 + np.exp([-2, -1, 0])), 1e-5)
