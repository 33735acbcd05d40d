"""Any picture that a user brings, as upright, opaque 8-bit pixels."""

import io
import os
from dataclasses import dataclass, field
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from falconet.errors import InputError, MissingExtraError
from falconet.vision.addresses import is_remote, shown

Pixels: TypeAlias = NDArray[np.uint8]
Turn: TypeAlias = tuple[bool, int, int]  # Swap the axes, then step along the rows and columns.
Encoded: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

MAX_PIXELS = 250_000_000

# Pillow knows more, but some of those start other programs. Common ones come first, because the
# first uncommon one imports every plugin.
_OTHER_FORMATS = ("PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_STRIP = 256
# By EXIF orientation.
_UPRIGHT: dict[int, Turn] = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class ImageError(InputError):
    """A picture that cannot be found or read."""


@dataclass(frozen=True)
class FileSnapshot(os.PathLike[str]):
    """A path with the bytes that it held, for a file that may change before it is decoded."""

    path: str
    contents: bytes

    def __fspath__(self) -> str:
        return self.path


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a video: upright RGB `pixels`, and its `time` in seconds from the first.

    `index` counts every frame that the source gave, so a live source's drops leave gaps.
    """

    pixels: Pixels = field(repr=False)
    source: str
    index: int
    time: float


ImageLike: TypeAlias = Encoded | Image.Image | Pixels | Frame


def read_pixels(image: ImageLike) -> Pixels:
    """HxW grey or HxWx3 colour pixels, with any strides. An opaque array is not copied.

    EXIF orientation is applied, and transparent parts are laid on white, as a viewer shows them.
    """
    if isinstance(image, np.ndarray):
        return _opaque(_checked(image))
    if isinstance(image, Frame):
        return read_pixels(image.pixels)
    if not isinstance(image, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        raise ImageError(
            "expected a path, encoded bytes, a PIL image or a uint8 array, "
            f"but got {type(image).__name__}"
        )
    try:
        return _opaque(_from_pil(image) if isinstance(image, Image.Image) else _decode(image))
    except MissingExtraError as error:
        raise MissingExtraError(f"{_describe(image)}: {error.feature}", error.extra) from None
    except Exception as error:  # Pillow's decoders report damage with many types of exception.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ImageError(f"{_describe(image)}: {' '.join(reason.split())}") from error


def source_name(image: object) -> str | None:
    """The path of a picture that was given as one."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None


def origin(image: object) -> tuple[str | None, int | None, float | None]:
    """A result's `source`, `frame` and `time`."""
    if isinstance(image, Frame):
        return image.source, image.index, image.time
    return source_name(image), None, None


def _describe(image: object) -> str:
    name = source_name(image) or getattr(image, "filename", None) or "the image"
    return shown(name) if isinstance(name, str) and is_remote(name) else name


def _checked(array: Pixels) -> Pixels:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ImageError(
            "expected a uint8 array of HxW grey, HxWx3 RGB or HxWx4 RGBA pixels, "
            f"but got {array.dtype} of shape {array.shape}"
        )
    _check_size(array.shape[1], array.shape[0])
    return array


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(f"expected 1 to {MAX_PIXELS:,} pixels, but got {width}x{height}")


def _decode(encoded: Encoded) -> Pixels:
    with _as_file(encoded) as file:
        image = _open(file if file.seekable() else io.BytesIO(file.read()))
        if image.format == "JPEG" and image.mode == "RGB":
            return _upright(_decode_in_place(image), image)[..., :3]
        return _from_pil(image)


def _as_file(encoded: Encoded) -> IO[bytes]:
    if isinstance(encoded, FileSnapshot):
        return io.BytesIO(encoded.contents)
    if isinstance(encoded, str | os.PathLike):
        if is_remote(os.fspath(encoded)):  # The system's error would quote a password.
            raise ImageError("an address is not a picture: a video's goes to model.stream")
        return open(encoded, "rb")  # noqa: PTH123
    return io.BytesIO(encoded)


def _open(file: IO[bytes]) -> Image.Image:
    header = file.read(12)
    file.seek(0)
    try:
        if header.startswith(b"\xff\xd8\xff"):
            return JpegImageFile(file)  # `Image.open` refuses the largest phone photos.
        if header[4:8] == b"ftyp" and header[8:] in _HEIF_BRANDS:
            return _open_heic(file)
        return Image.open(file, formats=_OTHER_FORMATS)
    except (UnidentifiedImageError, SyntaxError):
        raise ImageError(
            "not an image, or a damaged one" if header else "the file is empty"
        ) from None


def is_image_file(file: IO[bytes]) -> bool:
    """Whether the file begins as a picture does."""
    file.seek(0)
    try:
        _open(file)
    except Exception as error:  # Any other fault is that of a picture, and decoding names it.
        return not isinstance(error, ImageError)
    return True


def _open_heic(file: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise MissingExtraError("reading HEIC", "heic") from None
    return HeifImageFile(file)  # type: ignore[no-untyped-call]


def _decode_in_place(image: Image.Image) -> Pixels:
    """Decode straight into an array, in Pillow's own layout of four bytes a pixel.

    Copying out of Pillow's memory costs as much as decoding a large photo, and holds the GIL.
    """
    _check_size(*image.size)
    pixels = np.zeros((image.height, image.width, 4), np.uint8)
    image.im = memory = Image.frombuffer("RGBX", image.size, pixels, "raw", "RGBX", 0, 1).im
    image.load()
    return pixels if image.im is memory else np.asarray(image)


def _from_pil(image: Image.Image) -> Pixels:
    _check_size(*image.size)
    image.load()
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        plain = _from_16_bit_grey(image)
    elif image.mode in ("I", "F"):
        raise ImageError("32-bit pixels have no fixed white level; convert them to 8 or 16 bits")
    elif image.has_transparency_data:
        plain = image.convert("RGBA")
    else:
        plain = image if image.mode in ("L", "RGB") else image.convert("RGB")
    return _upright(np.asarray(plain), image)


def _upright(pixels: Pixels, loaded: Image.Image) -> Pixels:
    """The tag is read after loading, because some decoders apply it and then clear it."""
    try:
        how = _UPRIGHT[loaded.getexif().get(ExifTags.Base.Orientation, 1)]
    except Exception:  # Damaged metadata does not spoil the picture.
        return pixels
    return turn(pixels, how)


def turn(pixels: Pixels, how: Turn) -> Pixels:
    """Rotate or mirror. Pixels are copied only where a row's order changes."""
    swap, down, across = how
    turned = (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across]
    if not swap and across == 1:
        return turned
    # Whole pixels, a strip at a time that stays in cache: several times faster than a plain copy.
    upright = np.empty(turned.shape, np.uint8)
    pixel = {1: "u1", 3: "V3", 4: "u4"}[pixels[0, 0].size]
    source, result = (np.atleast_3d(each).view(pixel) for each in (turned, upright))
    for left in range(0, len(upright[0]), _STRIP):
        result[:, left : left + _STRIP] = source[:, left : left + _STRIP]
    return upright


def _from_16_bit_grey(image: Image.Image) -> Image.Image:
    """Keep the high byte, as the decoders do for 16-bit colour. Pillow's `convert` would clip."""
    levels = np.asarray(image)
    grey = Image.fromarray((levels >> 8).astype(np.uint8))
    if "transparency" not in image.info:
        return grey
    alpha = Image.fromarray(levels != image.info["transparency"]).convert("L")
    return Image.merge("RGBA", (grey, grey, grey, alpha))


def _opaque(pixels: Pixels) -> Pixels:
    if pixels.shape[2:] != (4,):
        return pixels
    alpha = pixels[..., 3]
    # Alpha that is zero throughout is padding, as in many screen and camera buffers.
    if alpha.min() == 255 or alpha.max() == 0:
        return pixels[..., :3]
    picture = Image.fromarray(pixels)
    page = Image.new("RGB", picture.size, "white")
    page.paste(picture, mask=picture)
    return np.asarray(page)
