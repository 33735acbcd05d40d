"""An answer drawn on its picture."""

import io
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import Image

from falconet.errors import FalconetError
from falconet.vision.images import ImageLike, read_pixels
from falconet.vision.results import Classification

_MIN_SIDE = 320  # Smaller pictures are enlarged, or their text could not be read.
_MAX_LINES = 5
_SHADE, _BAR, _TEXT = (0, 0, 0, 160), (20, 150, 110, 230), (255, 255, 255)


def draw(image: ImageLike, result: Classification) -> Image.Image:
    """The upright picture with a bar for each of the best classes, as long as its confidence."""
    from PIL import ImageDraw, ImageFont  # FreeType is slow to load, and most runs draw nothing.

    picture = Image.fromarray(read_pixels(image)).convert("RGB")
    if (zoom := _MIN_SIDE / max(picture.size)) > 1:
        picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)))
    if not result:
        return picture
    size = max(12, min(picture.size) // 28)
    font, margin, line_height = ImageFont.load_default(size), size // 2, size * 3 // 2
    answers = list(zip(result.label, result.confidence.tolist(), strict=True))[:_MAX_LINES]
    lines = [f"{confidence:.0%}  {' '.join(label.split())}" for label, confidence in answers]
    width = min(max(map(font.getlength, lines)) + 2 * margin, picture.width)
    pen = ImageDraw.Draw(picture, "RGBA")
    pen.rectangle((0, 0, width, line_height * len(lines) - 1), _SHADE)
    for row, (line, (_, confidence)) in enumerate(zip(lines, answers, strict=True)):
        top = row * line_height
        pen.rectangle((0, top, width * confidence, top + line_height - 1), _BAR)
        pen.text((margin, top + line_height / 2), line, _TEXT, font, anchor="lm")
    return picture


def encode_drawing(image: ImageLike, result: Classification) -> bytes:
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
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._claim(Path(source or "image").stem, _suffix(source))
        try:
            path.write_bytes(drawing)
        except BaseException:
            path.unlink()
            raise
        return path

    def _claim(self, stem: str, suffix: str) -> Path:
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
