"""The operations between Faster R-CNN's two stages."""

from collections.abc import Sequence

from falconet.graph.anchors import AnchorGrid
from falconet.graph.ops.base import Op, Pair, Shape, WeightShapes, as_image, require

MAX_BOXES = 2**16
MAX_GRIDS = 64


class Proposals(Op, frozen=True):
    """The `count` likeliest regions, from a row of scores and a row of offsets for each anchor.

    Scores are the logits of (background, object), or the object's alone. The best `candidates` are
    decoded and clipped to the `image`. Those with a side under `least_side` go, and the rest pass
    NMS at `iou`. Rows are (x1, y1, x2, y2) in the input's pixels, best first; spare ones are zero.
    """

    anchors: tuple[AnchorGrid, ...]
    image: Pair
    candidates: int = 6000
    count: int = 300
    iou: float = 0.7
    least_side: float = 1.0
    arity = range(2, 3)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        check_anchors(self.anchors)
        rows = sum(grid.count for grid in self.anchors)
        require(
            inputs[0] in ((rows, 1), (rows, 2)) and inputs[1] == (rows, 4),
            f"needs scores and offsets for {rows} anchors, not {list(inputs)}",
        )
        require(
            1 <= self.count <= self.candidates <= MAX_BOXES,
            f"needs 1 <= count <= candidates <= {MAX_BOXES:,}",
        )
        require(0 <= self.iou <= 1, f"iou is {self.iou}, but must be from 0 to 1")
        require(0 < min(self.image) <= max(self.image) <= 2**28, f"the image is {self.image}")
        return (self.count, 4)


class RoiPool(Op, frozen=True):
    """The maximum of a feature map in each of `size` bins of each region, as in Fast R-CNN.

    `scale` takes the regions' pixels to the map's. A region becomes one pixel of the output, with
    channels ordered by bin row, bin column and then map channel, so the head is 1x1 convolutions.
    """

    size: Pair
    scale: float
    arity = range(2, 3)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        channels, regions = as_image(inputs[0])[0], inputs[1]
        require(regions[1:] == (4,), f"needs regions of (count, 4), not {regions}")
        require(all(1 <= side <= 32 for side in self.size), f"size is {self.size}, not 1 to 32")
        require(0 < self.scale <= 1, f"scale is {self.scale}, but must be above 0 and at most 1")
        return (self.size[0] * self.size[1] * channels, regions[0], 1)


def check_anchors(grids: Sequence[AnchorGrid]) -> None:
    require(len(grids) <= MAX_GRIDS, f"there are over {MAX_GRIDS} grids of anchors")
    for grid in grids:
        require(min(grid.cells) > 0 and grid.sizes, f"a grid of {grid.cells} cells has no anchors")
        sides = [side for size in grid.sizes for side in size]
        require(
            all(side > 0 for side in sides)
            and all(abs(value) <= 1e6 for value in (*sides, *grid.origin, *grid.step)),
            "an anchor is empty, or beyond a million pixels",
        )
