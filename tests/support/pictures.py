"""Small pictures for tests, made from a seed."""

import io

import numpy as np
from PIL import Image


def scene(width=60, height=44, seed=0):
    """Smooth RGB pixels with no symmetry, so that any turn or channel swap shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))


def encode(picture, kind="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    image.save(file, kind, **options)
    return file.getvalue()


def write(path, contents=None):
    """Write bytes, or a flat colour as a PNG whatever the name says, making folders on the way."""
    if not isinstance(contents, bytes):
        contents = encode(Image.new("RGB", (24, 20), contents or "grey"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path
