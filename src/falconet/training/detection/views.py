"""Random views of a photo and its boxes, and their place in a network's input."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from falconet.graph import Array, Letterbox, Preprocessing
from falconet.graph.ops import Pair
from falconet.graph.placement import place_photo
from falconet.training.photos import augmented, stretched
from falconet.vision.images import Pixels

_TRIALS = 40
_WHOLE = np.array([0.0, 0.0, 1.0, 1.0])
_CORNERS = [0, 1, 0, 1]


@dataclass(frozen=True)
class Strength:
    """How far views stray. A crop overlaps some object by one of `overlaps`; None is no crop."""

    most_zoom: float
    least_side: float
    most_stretch: float
    overlaps: tuple[float | None, ...]


PUBLISHED = Strength(4, 0.3, 2, (None, 0, 0.1, 0.3, 0.5, 0.7, 0.9))
# The published views take hundreds of epochs to pay off.
GENTLE = Strength(1.4, 0.7, 1.2, (None, 0, 0))


@dataclass(frozen=True)
class View:
    """`xyxy` are fractions of the photo. `size` is the true shape, which the cache does not keep.

    An object is `present` while its centre is in view.
    """

    photo: Image.Image
    size: Pair
    xyxy: Array
    present: Array
    named: bool = True


def random_view(
    view: View,
    changes: Collection[str],
    strength: Strength,
    fill: tuple[int, ...],
    random: np.random.Generator,
) -> View:
    window = _WHOLE
    if "zoom" in changes and random.random() < 0.5:
        side = random.uniform(1, strength.most_zoom)
        window = side * _WHOLE - random.uniform(0, side - 1, 2)[_CORNERS]
    if "crop" in changes:
        window = _crop(window, view.xyxy, strength, random)
    if window is not _WHOLE:
        view = _through(view, window, fill)
    if {"flip", "mirror"} & {*changes} and random.random() < 0.5:
        photo = view.photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        xyxy = view.xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
        view = replace(view, photo=photo, xyxy=xyxy, named="flip" in changes)
    if "vflip" in changes and random.random() < 0.5:
        photo = view.photo.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        xyxy = view.xyxy[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
        view = replace(view, photo=photo, xyxy=xyxy)
    return replace(view, photo=augmented(view.photo, {"light", "colour"} & {*changes}, random))


def _crop(window: Array, xyxy: Array, strength: Strength, random: np.random.Generator) -> Array:
    """SSD's crop of a window: it holds an object's centre, and overlaps that object enough."""
    while (least := strength.overlaps[random.integers(len(strength.overlaps))]) is not None:
        shares = random.uniform(strength.least_side, 1, (_TRIALS, 2))
        starts = random.random((_TRIALS, 2)) * (1 - shares)
        crops = np.hstack([starts, starts + shares]) * (window[2:] - window[:2])[_CORNERS]
        crops += window[_CORNERS]
        fits = shares.max(1) <= strength.most_stretch * shares.min(1)
        if len(xyxy):
            ours = crops[:, None]
            sides = np.minimum(ours[..., 2:], xyxy[:, 2:]) - np.maximum(ours[..., :2], xyxy[:, :2])
            shared = sides.clip(0).prod(2)
            overlaps = shared / (_area(ours) + _area(xyxy) - shared)
            fits &= (_holds_centre(ours, xyxy) & (overlaps >= least)).any(1)
        if fits.any():
            return np.asarray(crops[fits.argmax()])
    return window


def _area(xyxy: Array) -> Array:
    return np.asarray((xyxy[..., 2:] - xyxy[..., :2]).prod(-1))


def _holds_centre(window: Array, xyxy: Array) -> Array:
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    return np.asarray(((window[..., :2] < centres) & (centres < window[..., 2:])).all(-1))


def _through(view: View, window: Array, fill: tuple[int, ...]) -> View:
    """What a window shows. It may reach beyond the photo."""
    sides = np.array(view.photo.size * 2)
    left, top, right, bottom = (window * sides).round().astype(int).tolist()
    photo = Image.new("RGB", (max(right - left, 1), max(bottom - top, 1)), fill)
    photo.paste(view.photo, (-left, -top))
    xyxy = (view.xyxy * sides - [left, top] * 2) / (photo.size * 2)
    across, down = np.divide(photo.size, view.photo.size).tolist()
    size = math.ceil(view.size[0] * down), math.ceil(view.size[1] * across)
    return View(photo, size, xyxy.clip(0, 1), view.present & _holds_centre(_WHOLE, xyxy))


def placed(view: View, size: Pair, preprocessing: Preprocessing) -> tuple[Pixels, Array]:
    """The input's pixels, and the view's boxes there."""
    top, left, height, width = place_photo(view.size, size, preprocessing.resize)
    pixels = stretched(view.photo, (height, width))
    if isinstance(preprocessing.resize, Letterbox):
        frame = np.full((*size, 3), as_rgb(preprocessing.resize.fill, preprocessing), np.uint8)
        frame[top : top + height, left : left + width] = pixels
        pixels = frame
    return pixels, view.xyxy * ([width, height] * 2) + [left, top] * 2


def as_rgb(colour: tuple[float, ...], preprocessing: Preprocessing) -> tuple[int, ...]:
    levels = tuple(min(max(round(level), 0), 255) for level in colour)
    return levels[::-1] if preprocessing.bgr else levels
