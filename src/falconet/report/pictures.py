"""Photos inside a page."""

import base64
import io

from PIL import Image

from falconet.errors import FalconetError
from falconet.vision.images import ImageLike, read_pixels


def thumbnail(image: ImageLike, side: int = 240) -> str | None:
    """A small JPEG as an address. Only pixels are kept, so no photo's metadata is passed on."""
    try:
        picture = Image.fromarray(read_pixels(image))
    except FalconetError:  # It was moved after it was scored.
        return None
    picture.thumbnail((side, side))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
