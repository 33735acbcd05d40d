"""Default boxes as the SSD paper lays them out (arXiv 1512.02325, section 2.2)."""

import math
from collections.abc import Sequence

from falconet.graph.anchors import Point

# The paper's variances: what one unit of an offset's x, y, width and height comes to.
BOX_SCALE = (0.1, 0.1, 0.2, 0.2)


def published_sizes(side: float, next_side: float, ratios: Sequence[float]) -> list[Point]:
    """(height, width) of two squares, then of a wide and a tall box for each aspect ratio."""
    between = math.sqrt(side * next_side)
    sizes = [(side, side), (between, between)]
    for root in map(math.sqrt, ratios):
        sizes += [(side / root, side * root), (side * root, side / root)]
    return sizes
