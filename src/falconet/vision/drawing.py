"""An answer drawn on its picture."""

import colorsys
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from falconet.errors import FalconetError
from falconet.vision.images import ImageLike, read_pixels
from falconet.vision.results import Detections, Result

if TYPE_CHECKING:  # FreeType is slow to load, and most runs draw nothing.
    from PIL import ImageDraw, ImageFont

Colour: TypeAlias = tuple[int, int, int]

_MIN_SIDE = 320  # Smaller pictures are enlarged, or their text could not be read.
_MAX_LINES, _MAX_LETTERS = 5, 200
_SHADE, _BAR = (0, 0, 0, 160), (20, 150, 110, 230)
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)


def draw(image: ImageLike, result: Result) -> Image.Image:
    """The upright picture with its boxes, or with a bar for each of the best classes."""
    picture = Image.fromarray(read_pixels(image)).convert("RGB")
    if (zoom := _MIN_SIDE / max(picture.size)) > 1:
        picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)))
        if isinstance(result, Detections):
            result = replace(result, xyxy=result.xyxy * np.float32(zoom))
    draw_on(picture, result)
    return picture


def draw_on(picture: Image.Image, result: Result) -> None:
    """As `draw`, in place on an RGB picture."""
    answers = list(zip(result.label, result.confidence.tolist(), strict=True))
    if isinstance(result, Detections):
        captions = [f"{label} {confidence:.0%}" for label, confidence in answers]
        draw_boxes(picture, result.xyxy, result.class_id, captions)
    elif answers:
        _draw_bars(picture, answers[:_MAX_LINES])


def draw_boxes(
    picture: Image.Image, xyxy: ArrayLike, class_id: ArrayLike, captions: Sequence[str]
) -> None:
    """Outline boxes in place on an RGB picture, in a colour for each class, the first on top."""
    size = max(10, min(picture.size) // 45)
    pen, line = _pen(picture), max(2, size // 7)
    corners = np.nan_to_num(np.reshape(xyxy, (-1, 2, 2))).round()
    corners = np.sort(corners.clip(0, np.subtract(picture.size, 1)), axis=1).astype(int)
    colours = [class_colour(index) for index in np.ravel(class_id).tolist()]
    boxes = list(zip(corners.reshape(-1, 4).tolist(), colours, captions, strict=True))[::-1]
    for box, colour, _ in boxes:
        pen.rectangle(box, outline=colour, width=line)
    for (left, top, _, _), colour, caption in boxes:
        if caption:
            tag = _tag(_one_line(caption), size, colour)
            left = max(0, min(left, picture.width - tag.width))
            picture.paste(tag, (left, top - tag.height if top >= tag.height else top))


def class_colour(class_id: int) -> Colour:
    """Steps of the golden ratio round the hues keep any few classes far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.42 + class_id * 0.618034) % 1, 0.8, 0.95)
    return round(255 * red), round(255 * green), round(255 * blue)


def _draw_bars(picture: Image.Image, answers: list[tuple[str, float]]) -> None:
    size = max(12, min(picture.size) // 28)
    font, margin, line_height = _font(size), size // 2, size * 3 // 2
    lines = [f"{confidence:.0%}  {_one_line(label)}" for label, confidence in answers]
    width = min(max(map(font.getlength, lines)) + 2 * margin, picture.width)
    pen = _pen(picture)
    pen.rectangle((0, 0, width, line_height * len(lines) - 1), _SHADE)
    for row, (line, (_, confidence)) in enumerate(zip(lines, answers, strict=True)):
        top = row * line_height
        pen.rectangle((0, top, width * confidence, top + line_height - 1), _BAR)
        pen.text((margin, top + line_height / 2), line, _WHITE, font, anchor="lm")


@lru_cache(maxsize=512)  # A video repeats its captions, and text is most of a drawing's time.
def _tag(text: str, size: int, colour: Colour) -> Image.Image:
    font, margin = _font(size), size // 4
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size * 4 // 3), colour)
    is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 125
    _pen(tag).text((margin, tag.height / 2), text, _BLACK if is_light else _WHITE, font, "lm")
    return tag


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_MAX_LETTERS]


def _pen(picture: Image.Image) -> "ImageDraw.ImageDraw":
    from PIL import ImageDraw

    return ImageDraw.Draw(picture, "RGBA")


@lru_cache(maxsize=16)
def _font(size: int) -> "ImageFont.FreeTypeFont | ImageFont.ImageFont":
    from PIL import ImageFont

    return ImageFont.load_default(size)


def encode_drawing(image: ImageLike, result: Result) -> bytes:
    """The drawing as the contents of the file that `DrawingFolder` will name."""
    file = io.BytesIO()
    if _suffix(result.source).lower() == ".png":
        draw(image, result).save(file, "PNG", compress_level=1)
    else:
        draw(image, result).save(file, "JPEG", quality=90)
    return file.getvalue()


class DrawingFolder:
    """Saves drawings under their sources' names, numbered where taken: no file is ever replaced."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise FalconetError(f"{folder} is a file, but drawings are saved in a folder")
        self._folder = folder
        self._tries: Counter[str] = Counter()

    def save(self, drawing: bytes, source: str | None) -> Path:
        path = self.claim(Path(source or "image").stem, _suffix(source))
        try:
            path.write_bytes(drawing)
        except BaseException:
            path.unlink()
            raise
        return path

    def claim(self, stem: str, suffix: str) -> Path:
        """A new, empty file."""
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            self._tries[stem + suffix] += 1
            number = self._tries[stem + suffix]
            path = self._folder / (stem + (f"-{number}" if number > 1 else "") + suffix)
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                return path


def _suffix(source: str | None) -> str:
    suffix = Path(source or "").suffix
    return suffix if suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
