"""NV12, NV21 and I420 give the network what converting them to RGB first would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.libraries import Loaded, at_page_end, exported, image_of, in_python, padded
from support.pictures import scene

from falconet.compiler.request import Colours
from falconet.deploy.interface import Format

CAMERAS = (Format.NV12, Format.NV21, Format.I420)
# Black, luma's gain, and then V in red, U and V in green, and U in blue, as commonly printed.
PUBLISHED = {
    Colours.BT601: (16, 1.164, 1.596, -0.392, -0.813, 2.017),
    Colours.BT709: (16, 1.164, 1.793, -0.213, -0.533, 2.112),
    Colours.BT709_FULL: (0, 1, 1.5748, -0.1873, -0.4681, 1.8556),
}


def planes(width, height):
    """Noise, so that a sample from the wrong row or column shows, in colours that RGB can hold."""
    random, half = np.random.default_rng(width), (-(-height // 2), -(-width // 2))
    luma = random.integers(85, 170, (height, width), np.uint8)
    return luma, *(random.integers(98, 158, half, np.uint8) for _ in range(2))


def as_rgb(y, u, v, colours):
    u, v = (x.repeat(2, 0).repeat(2, 1)[: len(y), : y.shape[1]] for x in (u, v))
    if colours == Colours.BT601_FULL:
        return np.array(Image.merge("YCbCr", [*map(Image.fromarray, (y, u, v))]).convert("RGB"))
    black, gain, red_v, green_u, green_v, blue_u = PUBLISHED[colours]
    y, u, v = (y.astype(float) - black).clip(0) * gain, u - 128.0, v - 128.0
    rgb = np.dstack([y + red_v * v, y + green_u * u + green_v * v, y + blue_u * u])
    return rgb.round().clip(0, 255).astype(np.uint8)


def chroma_planes(format, u, v):
    return {Format.NV12: [np.dstack([u, v])], Format.NV21: [np.dstack([v, u])]}.get(format, [u, v])


def frame(format, y, u, v, colours=Colours.BT601):
    """Each plane lies apart from the others, with a stride of its own."""
    image = image_of(y, format, spare=3)
    chroma, strides = zip(*(padded(x, 7) for x in chroma_planes(format, u, v)), strict=True)
    image.planes += chroma
    image.chroma, image.chroma_v = chroma[0].ctypes.data, chroma[-1].ctypes.data
    image.chroma_stride, image.colours = strides[0], colours
    return image


def seen(library, image):
    library.predict(image)
    return library.output(3 * 10 * 13)


@pytest.fixture(scope="module")
def mirror():
    return Loaded(exported("mirror", cpu="native"))


@settings(max_examples=80)
@given(st.integers(1, 150), st.integers(1, 40), st.sampled_from(CAMERAS), st.sampled_from(Colours))
def test_a_frame_is_within_rounding_of_its_rgb(mirror, width, height, format, colours):
    y, u, v = planes(width, height)
    expected = in_python("mirror").preprocess(as_rgb(y, u, v, colours)).ravel()
    # Pillow truncates its own conversion.
    slack = 2 if colours == Colours.BT601_FULL else 1
    assert np.abs(seen(mirror, frame(format, y, u, v, colours)) - expected).max() <= slack


@pytest.mark.parametrize("levels", [(0, 0, 0), (255, 255, 255), (16, 128, 128), (235, 0, 255)])
def test_extreme_levels_saturate(mirror, levels):
    y, u, v = (np.full_like(x, level) for x, level in zip(planes(40, 30), levels, strict=True))
    expected = in_python("mirror").preprocess(as_rgb(y, u, v, Colours.BT709)).ravel()
    assert np.abs(seen(mirror, frame(Format.NV12, y, u, v, Colours.BT709)) - expected).max() <= 1


@pytest.mark.parametrize("size", [(64, 48), (63, 47), (1, 1)])
@pytest.mark.parametrize("format", CAMERAS)
def test_planes_may_follow_each_other_in_one_buffer(mirror, format, size):
    y, u, v = planes(*size)
    image = image_of(y, format)
    whole = at_page_end(b"".join(x.tobytes() for x in (y, *chroma_planes(format, u, v))))
    image.pixels = whole.ctypes.data
    np.testing.assert_array_equal(seen(mirror, image), seen(mirror, frame(format, y, u, v)))


@pytest.mark.parametrize("size", [(1921, 1081), (301, 1000), (35, 21), (37, 20)])
@pytest.mark.parametrize("kind", ["cropping_mirror", "padding_mirror"])
def test_a_frame_is_cropped_or_padded_as_a_photo_is(kind, size):
    library, (y, u, v) = Loaded(exported(kind, cpu="native")), planes(*size)
    y = scene(*size)[..., 0] // 3 + 85
    expected = in_python(kind).preprocess(as_rgb(y, u, v, Colours.BT601)).ravel()
    for format in CAMERAS:
        assert np.abs(seen(library, frame(format, y, u, v)) - expected).max() <= 1
