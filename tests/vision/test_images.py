import io
import os
import struct
import sys
import threading
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from support.pictures import encode, scene, write

from falconet.errors import MissingExtraError
from falconet.vision.images import ImageError, read_pixels

RGB = scene()
GREY = RGB[..., 0].copy()


def as_rgb(pixels):
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels


def difference(a, b):
    assert as_rgb(a).shape == as_rgb(b).shape
    return np.abs(as_rgb(a).astype(int) - as_rgb(b))


def with_orientation(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def heic(pixels, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file, quality=90, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF"])
def test_path_bytes_pil_image_and_array_give_the_same_pixels(tmp_path, kind):
    contents = encode(RGB, kind)
    path = write(tmp_path / "Fotó 写真 [1].JPG", contents)
    with Image.open(path) as opened, Image.open(path) as other:
        expected = np.asarray(other.convert("RGB"))
        for form in (path, str(path), contents, bytearray(contents), memoryview(contents), opened):
            np.testing.assert_array_equal(read_pixels(form), expected)


@pytest.mark.parametrize("options", [{"progressive": True}, {"subsampling": 0}, {"keep_rgb": True}])
def test_jpeg_variants_decode_as_pillow_decodes_them(options):
    contents = encode(scene(61, 45), "JPEG", **options)
    np.testing.assert_array_equal(read_pixels(contents), Image.open(io.BytesIO(contents)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(kind, orientation):
    contents = encode(RGB, kind, exif=with_orientation(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))
    assert upright.size == ((44, 60) if orientation > 4 else (60, 44))
    for form in (contents, Image.open(io.BytesIO(contents)), upright):
        np.testing.assert_array_equal(read_pixels(form), upright)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("size", [(600, 300), (1, 5), (5, 1)])
def test_turning_keeps_every_pixel(mode, size):
    for orientation in range(1, 9):
        image = Image.fromarray(scene(*size)).convert(mode)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        upright = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        assert difference(read_pixels(image), upright).max() == 0


def test_one_scene_in_eight_orientations(shared_data):
    first, *others = map(read_pixels, sorted(shared_data.glob("images/exif/*.jpg")))
    assert len(others) == 7
    assert max(difference(first[::4, ::4], other[::4, ::4]).mean() for other in others) < 5


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("exif", [with_orientation(0), b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff"])
def test_damaged_exif_leaves_the_picture_as_stored(exif):
    expected = read_pixels(encode(RGB, "JPEG"))
    np.testing.assert_array_equal(read_pixels(encode(RGB, "JPEG", exif=exif)), expected)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("1", "PNG"), ("L", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF")],
)
def test_colour_modes(mode, kind):
    image = Image.fromarray(RGB).convert(mode)
    for form in (image, encode(image, kind)):
        assert difference(read_pixels(form), np.asarray(image.convert("RGB"))).max() == 0


def test_cmyk_jpeg_is_not_inverted():
    contents = encode(Image.fromarray(RGB).convert("CMYK"), "JPEG", quality=98)
    assert difference(read_pixels(contents), RGB).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_not_clipped(kind):
    assert read_pixels(encode(np.full((2, 2), 32896, np.uint16), kind)).tolist() == [[128] * 2] * 2
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    for form in (deep, encode(deep, kind)):
        np.testing.assert_array_equal(read_pixels(form), GREY)


def test_sixteen_bit_big_endian_and_colour():
    big_endian = Image.frombytes("I;16B", (1, 1), b"\x80\x01")
    assert read_pixels(encode(big_endian, "TIFF")).tolist() == [[128]]
    colour = b"P6 1 1 65535\n" + struct.pack(">3H", 32896, 0, 65535)
    assert read_pixels(colour).tolist() == [[[128, 0, 255]]]


def test_pixels_with_no_white_level_are_refused():
    with pytest.raises(ImageError, match="32-bit pixels"):
        read_pixels(encode(GREY.astype(np.float32), "TIFF"))


def test_transparency_is_laid_on_white_in_every_form(tmp_path):
    rgba = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 128]]], np.uint8)
    path = write(tmp_path / "a.png", encode(rgba))
    scattered = np.repeat(rgba, 2, axis=1)[:, ::2]
    for form in (rgba, scattered, Image.fromarray(rgba), encode(rgba), path):
        assert read_pixels(form).tolist() == [[[10, 20, 30], [255] * 3, [127] * 3]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_transparent_colour_key_is_white(dtype):
    levels = np.array([[0, np.iinfo(dtype).max // 255 * 7]], dtype)
    assert read_pixels(encode(levels, transparency=0)).tolist() == [[[255] * 3, [7] * 3]]


@pytest.mark.parametrize("alpha", [0, 255])
def test_uniform_alpha_is_dropped_without_a_copy(alpha):
    rgba = np.dstack([RGB, np.full_like(GREY, alpha)])
    assert np.shares_memory(read_pixels(rgba), rgba)
    for form in (rgba, encode(rgba)):
        np.testing.assert_array_equal(read_pixels(form), RGB)


def test_arrays_are_not_copied():
    for array in (RGB, GREY, RGB[::2, ::-1], np.asfortranarray(RGB)):
        assert read_pixels(array) is array


def test_every_pngsuite_file_reads_and_interlacing_changes_nothing(shared_data):
    pictures = {path.stem: read_pixels(path) for path in shared_data.glob("images/pngsuite/*.png")}
    assert len(pictures) == 161
    for name in (name for name in pictures if name.startswith("basi")):
        np.testing.assert_array_equal(pictures[name], pictures[name.replace("basi", "basn")])
    assert 100 < pictures["basn0g16"].mean() < 180
    for name in (name for name in pictures if name.startswith("tb")):
        assert pictures[name][0, 0].tolist() == [255] * 3, name


def test_heic_is_read_upright():
    assert difference(read_pixels(heic(RGB)), RGB).mean() < 4
    turned = read_pixels(heic(RGB, exif=with_orientation(6)))
    assert difference(turned, np.rot90(RGB, -1)).mean() < 4


def test_heic_without_its_extra_names_the_file_and_the_extra(tmp_path, monkeypatch):
    path = write(tmp_path / "phone.heic", heic(RGB))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MissingExtraError, match=r"phone\.heic.*pip install.*\[heic\]"):
        read_pixels(path)


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[encode(RGB)], daemon=True).start()
    np.testing.assert_array_equal(read_pixels(pipe), RGB)


@pytest.mark.parametrize(
    "array",
    [
        RGB.astype(np.float32),
        RGB.astype(np.uint16),
        RGB.transpose(2, 0, 1),
        RGB[None],
        RGB[..., :2],
        RGB[..., :1],
        RGB.ravel(),
    ],
)
def test_other_arrays_are_refused_with_what_was_expected(array):
    with pytest.raises(ImageError, match=rf"uint8 array of HxW.*HxWx3.*got {array.dtype} of shape"):
        read_pixels(array)


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (b"", "the file is empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode(scene(200, 200), "JPEG")[:1500], ".*truncated"),
        (encode(RGB)[:300], ".*truncated"),
    ],
    ids=["empty", "text", "postscript", "half a JPEG", "half a PNG"],
)
def test_unreadable_files_are_named(tmp_path, contents, reason):
    with pytest.raises(ImageError, match=rf"bad\.jpg: {reason}"):
        read_pixels(write(tmp_path / "bad.jpg", contents))


def test_other_mistakes_are_named(tmp_path):
    with pytest.raises(ImageError, match=r"gone\.jpg: No such file"):
        read_pixels(tmp_path / "gone.jpg")
    with pytest.raises(ImageError, match="but got NoneType"):
        read_pixels(None)
    with pytest.raises(ImageError, match="but got 60x0"):
        read_pixels(RGB[:0])


def png_claiming(width, height):
    png = encode(GREY)
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize("pillow_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_too_many_pixels_are_refused_from_the_header(monkeypatch, pillow_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    with pytest.raises(ImageError, match="pixels"):
        read_pixels(png_claiming(60_000, 60_000))


@pytest.mark.filterwarnings("error")
def test_a_jpeg_is_bound_by_our_limit_and_not_by_pillows(monkeypatch):
    contents = encode(RGB, "JPEG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_pixels(contents).shape == RGB.shape
    vast = contents.replace(struct.pack(">HH", 44, 60), struct.pack(">HH", 60_000, 60_000), 1)
    with pytest.raises(ImageError, match="250,000,000 pixels, but got 60000x60000"):
        read_pixels(vast)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.integers(20, 2000), st.integers(0, 255))
def test_a_damaged_byte_gives_pixels_or_one_line(kind, position, value):
    contents = bytearray(encode(RGB, kind))
    contents[position % len(contents)] = value
    try:
        outcome = read_pixels(contents).dtype == np.uint8
    except ImageError as error:
        outcome = "\n" not in str(error)
    assert outcome
