"""Feature maps and anchors that suit a data set. Shapes are rows of (height, width), in pixels."""

import numpy as np

from falconet.graph import Array
from falconet.graph.anchors import Point

FINEST_STRIDE = 4
# An object belongs to the map on which it spans from this many cells to twice as many.
CELLS_ACROSS = 3
_OUTLIERS = 0.02
_ROUNDS = 30


def sides(shapes: Array) -> Array:
    """The side of a square of each box's area."""
    side: Array = np.sqrt(shapes.prod(axis=1))
    return side


def fitted_strides(shapes: Array) -> list[int]:
    """Every stride from that of the small objects to that of the large ones."""
    small, large = np.quantile(sides(shapes), [_OUTLIERS, 1 - _OUTLIERS]).tolist()
    # The finest map costs as much as all the others, so it is for what the next one would miss.
    least = FINEST_STRIDE if small < CELLS_ACROSS * FINEST_STRIDE else 2 * FINEST_STRIDE
    finest, coarsest = (int(np.log2(max(side / CELLS_ACROSS, least))) for side in (small, large))
    return [2**level for level in range(finest, coarsest + 1)]


def shapes_by_map(shapes: Array, strides: list[int]) -> list[Array]:
    """The boxes that belong to each map. The first and the last take all that are beyond them."""
    level = np.searchsorted(CELLS_ACROSS * np.array(strides[1:]), sides(shapes), side="right")
    return [shapes[level == index] for index in range(len(strides))]


def centred_iou(shapes: Array, sizes: Array) -> Array:
    """The overlap of each shape with each size, were they to share a centre."""
    shared = np.minimum(shapes[:, None], sizes).prod(axis=2)
    iou: Array = shared / (shapes.prod(axis=1)[:, None] + sizes.prod(axis=1) - shared)
    return iou


def fitted_sizes(shapes: Array, count: int) -> list[Point]:
    """`count` anchors by k-means with overlap as the measure, smallest first."""
    # Blurring keeps the anchors apart where the objects are few, or all alike.
    random = np.random.default_rng(0)
    logs = np.log(random.choice(shapes, 4096)) + random.normal(0, 0.1, (4096, 2))
    centres = logs[:count].copy()
    for _ in range(_ROUNDS):
        nearest = centred_iou(np.exp(logs), np.exp(centres)).argmax(axis=1)
        for index in np.unique(nearest):
            centres[index] = logs[nearest == index].mean(axis=0)
    sizes = np.exp(centres[centres.sum(axis=1).argsort()]).round(2)
    return [(height, width) for height, width in sizes.tolist()]


def usable(shapes: Array | None) -> Array | None:
    """The shapes with an area, each side at least a pixel, or None if there are none."""
    rows = np.reshape(() if shapes is None else shapes, (-1, 2)).astype(float)
    rows = rows[(rows > 0).all(axis=1)]
    return np.maximum(rows, 1) if len(rows) else None
