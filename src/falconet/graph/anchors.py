"""Anchors, which SSD calls default boxes: the fixed boxes that a detector's outputs correct."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

Point = tuple[float, float]


class AnchorGrid(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One feature map's anchors, in the input's pixels. Every pair is (vertical, horizontal).

    Cell (i, j) is centred on `origin + (i, j) * step`, and has an anchor of each of the `sizes`.
    """

    cells: tuple[int, int]
    origin: Point
    step: Point
    sizes: tuple[Point, ...]

    @property
    def count(self) -> int:
        return self.cells[0] * self.cells[1] * len(self.sizes)


def anchor_boxes(grids: Sequence[AnchorGrid]) -> NDArray[np.float32]:
    """Rows of (x1, y1, x2, y2), by grid, then row, then column, then size: the order of `Rows`."""
    boxes = []
    for grid in grids:
        centres = np.indices(grid.cells).reshape(2, -1, 1).transpose(1, 2, 0) * grid.step
        centres, halves = (centres + grid.origin)[..., ::-1], np.array(grid.sizes)[:, ::-1] / 2
        boxes.append(np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4))
    return np.concatenate(boxes).astype(np.float32)
