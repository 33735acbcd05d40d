"""From photo files to a network's input: a bounded cache, random views, and normalisation."""

import math
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional as transforms

from falconet.graph import Array, Preprocessing
from falconet.graph.ops import Pair
from falconet.graph.spec import LUMA
from falconet.vision.images import Pixels, read_pixels

# Detail to spare, so that a crop need not be enlarged.
_SPARE = 1.5
_LEAST_AREA = 0.5
_MOST_STRETCH = 1.2
_MOST_LIGHT = 0.2
_ERASED = 0.25
_GREY = [128]


class PhotoCache:
    """Decoded photos, no larger than training at `size` needs, up to `limit` bytes in all.

    The first to come stay: every epoch reads each photo once, so replacing them gains nothing.
    """

    def __init__(self, size: Pair, limit: int) -> None:
        self._largest = [math.ceil(side * _SPARE) for side in size]
        self._held: dict[Path, Pixels] = {}
        self._lock = threading.Lock()
        self.room = limit

    def __getitem__(self, path: Path) -> Image.Image:
        if (pixels := self._held.get(path)) is not None:
            return Image.fromarray(pixels)
        photo = Image.fromarray(read_pixels(path)).convert("RGB")
        height, width = map(min, self._largest, (photo.height, photo.width))
        photo = photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
        with self._lock:
            if path not in self._held and 3 * width * height <= self.room:
                self._held[path] = np.asarray(photo)
                self.room -= 3 * width * height
        return photo


def augmented(
    photo: Image.Image, changes: Collection[str], random: np.random.Generator
) -> Image.Image:
    """The draws are made here, since torchvision's own come from one generator for all threads."""
    if "rotate" in changes and random.random() < 0.5:
        photo = transforms.rotate(
            photo, random.uniform(-15, 15), Image.Resampling.BILINEAR, fill=_GREY
        )
    if "crop" in changes:
        side = math.sqrt(random.uniform(_LEAST_AREA, 1))
        stretch = _MOST_STRETCH ** random.uniform(-1, 1)
        height = math.ceil(photo.height * min(side * stretch, 1))
        width = math.ceil(photo.width * min(side / stretch, 1))
        top, left = random.integers([photo.height - height + 1, photo.width - width + 1]).tolist()
        photo = transforms.crop(photo, top, left, height, width)
    if "flip" in changes and random.random() < 0.5:
        photo = transforms.horizontal_flip(photo)
    if "vflip" in changes and random.random() < 0.5:
        photo = transforms.vertical_flip(photo)
    if "light" in changes:
        brightness, contrast = 1 + random.uniform(-_MOST_LIGHT, _MOST_LIGHT, 2)
        photo = transforms.adjust_brightness(photo, brightness)
        photo = transforms.adjust_contrast(photo, contrast)
    if "colour" in changes:
        photo = transforms.adjust_saturation(photo, random.uniform(0.6, 1.4))
        photo = transforms.adjust_hue(photo, random.uniform(-0.1, 0.1))
    if "erase" in changes and random.random() < _ERASED:
        patch = np.ceil(photo.size * random.uniform(0.15, 0.5, 2)).astype(int)
        corner = random.integers(photo.size - patch + 1)
        photo = photo.copy()
        photo.paste(tuple(_GREY * 3), (*corner.tolist(), *(corner + patch).tolist()))
    return photo


def stretched(photo: Image.Image, size: Pair) -> Pixels:
    return np.asarray(photo.resize(size[::-1], Image.Resampling.BILINEAR))


def normalised(
    views: Sequence[Array], preprocessing: Preprocessing, channels: int, device: torch.device
) -> Tensor:
    """RGB views as a network's input. They travel to the device as bytes."""
    pixels = torch.from_numpy(np.stack(views))
    if device.type == "cuda":
        pixels = pixels.pin_memory()
    pixels = pixels.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)
    x = pixels.contiguous().float()
    if channels == 1:
        x = (x * x.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
    elif preprocessing.bgr:
        x = x.flip(1)
    mean, std = x.new_tensor([preprocessing.mean, preprocessing.std])[:, :channels, None, None]
    return x.sub_(mean).div_(std)
