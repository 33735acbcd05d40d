"""An answer drawn on its picture."""

import itertools
import os
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from falconet.storage import atomic_write
from falconet.vision.images import ImageLike, read_pixels
from falconet.vision.results import Classification

_MIN_SIDE = 320  # Smaller pictures are enlarged, or their text could not be read.
_MAX_LINES = 5
_SHADE, _BAR, _TEXT = (0, 0, 0, 160), (20, 150, 110, 230), (255, 255, 255)


def draw(image: ImageLike, result: Classification) -> Image.Image:
    """The upright picture with a bar for each of the best classes, as long as its confidence."""
    picture = Image.fromarray(read_pixels(image)).convert("RGB")
    if (zoom := _MIN_SIDE / max(picture.size)) > 1:
        picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)))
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


def save_drawing(picture: Image.Image, folder: Path, source: str | None) -> Path:
    """Save under the source's name, numbered if that is taken: no file is ever replaced."""
    name = Path(source or "image")
    suffix = name.suffix if name.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
    stems = itertools.chain([name.stem], (f"{name.stem}-{n}" for n in itertools.count(2)))
    paths = (folder / (stem + suffix) for stem in stems)
    path = next(path for path in paths if not os.path.lexists(path))
    with atomic_write(path) as draft:
        picture.save(draft, quality=90, compress_level=1)
    return path
