"""Put a label file's boxes on the upright photo: turned, scaled, clipped, and none without area."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from falconet.data.box_records import BoxSample, Marks
from falconet.errors import FalconetError
from falconet.vision.images import read_pixels

Size = tuple[float, float]
Boxes = NDArray[np.float64]
# "turned" boxes were drawn on the pixels as stored. "unsure" ones may have been, and are left.
Turn = Literal["turned", "unsure"] | None

# Tools count pixels from 0 or from 1, and round.
_SLACK = 1.5


@dataclass(frozen=True, slots=True)
class Placed:
    """A sample, and what had to be done to its boxes."""

    sample: BoxSample
    dropped: int
    clipped: int
    reversed: int
    turn: Turn
    scaled: bool
    wrong_size: bool


def measure(path: Path) -> tuple[tuple[int, int], int]:
    """A photo's upright (height, width) and its EXIF orientation, mostly without decoding it."""
    for reader in (JpegImageFile, lambda path: Image.open(path, formats=("PNG", "WEBP"))):
        with suppress(Exception), reader(path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            orientation = int(orientation) if orientation in range(1, 9) else 1
            return (image.size if orientation > 4 else image.size[::-1]), orientation
    height, width = read_pixels(path).shape[:2]
    return (height, width), 1


def place(path: Path, marks: Marks) -> Placed:
    size, orientation = measure(path)
    written = np.array(marks.xyxy, np.float64).reshape(-1, 4)
    if not np.isfinite(written).all():
        raise FalconetError(f"{marks.origin}: a box of {path.name} is not finite")
    boxes = _in_order(written)
    # Pixel formats are sometimes filled with fractions. As pixels, those would all be specks.
    fractions = marks.fractions or (boxes.max(initial=0) < 1.01 and bool((boxes % 1).any()))
    extent = (0.0, 0.0) if fractions else _extent(boxes)
    turn = _turn(size, orientation, marks.recorded, extent) if len(boxes) else None
    frame = size[::-1] if turn == "turned" and orientation > 4 else size
    drawn_on = (1, 1) if fractions else _drawn_on(frame, marks.recorded, extent)
    scale = np.divide(frame, drawn_on)[::-1]
    placed = boxes * np.tile(scale, 2)
    if turn == "turned":
        placed = _upright(placed, size, orientation)
    inside = np.clip(placed, 0, size[::-1] * 2)
    sides = inside[:, 2:] - inside[:, :2]
    kept = (sides > 0).all(axis=1)
    area = _column(marks.area, len(boxes), np.float64) * (0 if fractions else scale.prod())
    sample = BoxSample(
        path,
        size,
        inside[kept],
        tuple(name for name, keep in zip(marks.labels, kept, strict=True) if keep),
        _column(marks.difficult, len(boxes), np.bool_)[kept],
        _column(marks.crowd, len(boxes), np.bool_)[kept],
        np.where(area > 0, area, sides.prod(axis=1))[kept],
        path.stem if marks.image_id is None else marks.image_id,
    )
    scaled = not fractions and drawn_on != frame
    return Placed(
        sample,
        dropped=int((~kept).sum()),
        # Six decimals of a fraction may overshoot the edge by a trace.
        clipped=int((np.abs(inside - placed) > 0.01).any(axis=1)[kept].sum()),
        reversed=int((written != boxes).any(axis=1)[kept].sum()),
        turn=turn,
        scaled=scaled and bool(kept.any()),
        wrong_size=not (scaled or fractions or marks.recorded in (None, frame) or not kept.any()),
    )


def _column(values: Sequence[float], count: int, kind: type[np.generic]) -> NDArray[Any]:
    return np.array(values, kind) if values else np.zeros(count, kind)


def _in_order(boxes: Boxes) -> Boxes:
    first, second = boxes[:, :2], boxes[:, 2:]
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def _extent(boxes: Boxes) -> Size:
    return boxes[:, 3].max(initial=0), boxes[:, 2].max(initial=0)


def _fits(extent: Size, frame: Size) -> bool:
    return extent[0] <= frame[0] + _SLACK and extent[1] <= frame[1] + _SLACK


def _same_shape(one: Size, other: Size) -> bool:
    """Whether one is the other resized, to within the rounding of the smaller."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)


def _turn(size: Size, orientation: int, recorded: Size | None, extent: Size) -> Turn:
    """Only a quarter turn of an oblong photo shows in its size, or in how far its boxes reach."""
    if orientation == 1:
        return None
    stored = (size[1], size[0]) if orientation > 4 else size
    if recorded and (recorded == size) != (recorded == stored):
        return None if recorded == size else "turned"
    if recorded and _same_shape(recorded, size) != _same_shape(recorded, stored):
        return None if _same_shape(recorded, size) else "turned"
    if _fits(extent, size) != _fits(extent, stored):
        return None if _fits(extent, size) else "turned"
    return "unsure"


def _drawn_on(frame: Size, recorded: Size | None, extent: Size) -> Size:
    """The recorded size, if the photo was resized after labelling. Else the record is wrong."""
    if recorded is None or not _fits(extent, recorded) or recorded == frame[::-1]:
        return frame
    return recorded if _same_shape(recorded, frame) or not _fits(extent, frame) else frame


def _upright(boxes: Boxes, size: Size, orientation: int) -> Boxes:
    corners = boxes.reshape(-1, 2, 2)[..., ::-1] if orientation > 4 else boxes.reshape(-1, 2, 2)
    mirrored = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
    return _in_order(np.where(mirrored, np.array(size[::-1]) - corners, corners).reshape(-1, 4))
