"""The records that every reader of labelled boxes gives."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, slots=True)
class BoxSample:
    """One photo and its objects, of which there may be none.

    `size` (height, width) and `xyxy` are in the pixels of the upright photo, as `read_pixels` gives
    it. `difficult` and `crowd` objects are neither learnt nor counted as missed. `area` is COCO's,
    where the data set gives one, and else the box's. `image_id` is the data set's own.
    """

    path: Path
    size: tuple[int, int]
    xyxy: NDArray[np.float64]
    labels: tuple[str, ...]
    difficult: NDArray[np.bool_]
    crowd: NDArray[np.bool_]
    area: NDArray[np.float64]
    image_id: int | str
