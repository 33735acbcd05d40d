"""The records that every reader of labelled boxes gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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


@dataclass(frozen=True, eq=False, slots=True)
class Marks:
    """What the file `origin` says of one photo, before anyone has looked at the photo.

    `xyxy` are pixels of a picture of the `recorded` (height, width), if the file gives one, or else
    `fractions` of the picture. `categories` are the data set's own class ids.
    """

    origin: Path
    xyxy: Sequence[Sequence[float]] = ()
    labels: Sequence[str] = ()
    recorded: tuple[float, float] | None = None
    fractions: bool = False
    difficult: Sequence[bool] = ()
    crowd: Sequence[bool] = ()
    area: Sequence[float] = ()
    image_id: int | str | None = None
    categories: Mapping[str, int | str] = field(default_factory=dict)


@dataclass(frozen=True)
class BoxLabels:
    """How a data set's boxes are kept. `notes` say what was chosen or passed over in reading it.

    `unlabelled` lists the photos that lie beside its own but that its labels do not mention.
    """

    format: str
    notes: tuple[str, ...]
    unlabelled: Callable[[], list[Path]]
