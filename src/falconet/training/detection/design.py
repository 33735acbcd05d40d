"""A zoo detector, shaped for a data set: its input, its maps and its anchors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from falconet.data.box_records import BoxSample
from falconet.graph import Array, Letterbox, ModelSpec
from falconet.graph.ops import Pair
from falconet.graph.placement import place_photo
from falconet.training.detection.start import DetectorStart, Loss
from falconet.training.recipe import Start
from falconet.training.surgery import with_gentle_start
from falconet.zoo import box_fitting
from falconet.zoo.backbone import NEW_LAYERS
from falconet.zoo.detectors import DETECTORS
from falconet.zoo.faster_rcnn import FasterRcnnDesign, faster_rcnn
from falconet.zoo.ssd import MULTIBOX, SsdDesign, ssd

# The side in the input's pixels that small objects are given, room allowing.
_SMALL_SIDE = {"ssd": 24, "faster_rcnn": 22}
# The input has the area of a square of between these sides.
_LEAST_SIDE, _MOST_SIDE = 224, 512
_SMALL_SHARE = 0.1
_MOST_ASPECT = 4
_MULTIPLE = 16
_MOST_REPEATS = 16


def zoo_detector(
    name: str,
    backbone: ModelSpec,
    start: Start,
    samples: Sequence[BoxSample],
    classes: Sequence[str],
    *,
    size: Pair | None = None,
    boxes_per_cell: int | None = None,
    loss: Loss | None = None,
) -> DetectorStart:
    if name == "ssd":
        size, loss = size or default_input(samples), loss or "quality"
        design = MULTIBOX if loss == "multibox" else SsdDesign()
        design = replace(design, boxes_per_cell=boxes_per_cell or design.boxes_per_cell)
        spec = ssd(backbone, size, classes, box_shapes(samples, size, None), design)
    elif name == "faster_rcnn":
        size = size or fitted_input(samples, _SMALL_SIDE[name])
        shapes = box_shapes(samples, size, Letterbox(False, (0, 0, 0)))
        stages = _two_stages(samples, shapes, boxes_per_cell)
        spec = faster_rcnn(backbone, size, classes, shapes, stages)
    else:
        spec = DETECTORS[name].define(backbone, size or DETECTORS[name].size, classes, seed=0)
    if start == "scratch":
        spec = replace(spec, graph=with_gentle_start(spec.graph))
    new = frozenset(node.name for node in spec.graph.nodes if node.name.startswith(NEW_LAYERS))
    return DetectorStart.of(spec, start, new, loss)


def _two_stages(
    samples: Sequence[BoxSample], shapes: Array, anchors: int | None
) -> FasterRcnnDesign:
    """Regions are pooled in whole cells, so small objects need a fine map."""
    is_fine = len(shapes) and np.quantile(box_fitting.sides(shapes), _SMALL_SHARE) < 48
    proposals = min(max(4 * max(len(sample.xyxy) for sample in samples), 50), 1000)
    stride = 8 if is_fine else 16
    return FasterRcnnDesign(anchors or 4, 10 * proposals, proposals, stride, bins=5, wide=True)


def default_input(samples: Sequence[BoxSample]) -> Pair:
    """Of `ssd`."""
    return fitted_input(samples, _SMALL_SIDE["ssd"])


def fitted_input(samples: Sequence[BoxSample], small_side: float) -> Pair:
    """The photos' usual shape, as small as their small objects allow."""
    height, width = np.median([sample.size for sample in samples], axis=0)
    aspect = np.median([sample.size[1] / sample.size[0] for sample in samples])
    root = math.sqrt(np.clip(aspect, 1 / _MOST_ASPECT, _MOST_ASPECT))
    shares = box_fitting.sides(box_shapes(samples, (1, 1), None))
    side = small_side / np.quantile(shares, _SMALL_SHARE) if len(shares) else 0
    # Enlarging a photo adds no detail.
    side = max(min(side, math.sqrt(height * width), _MOST_SIDE), _LEAST_SIDE)
    rows, columns = (_MULTIPLE * round(side * each / _MULTIPLE) for each in (1 / root, root))
    return rows, columns


def box_shapes(samples: Sequence[BoxSample], size: Pair, letterbox: Letterbox | None) -> Array:
    """The (height, width) of objects in an input of this size.

    Every class counts alike in the score, so a rare one's shapes are repeated.
    """
    by_class = defaultdict(list)
    for sample in samples:
        scale = np.divide(place_photo(sample.size, size, letterbox)[2:], sample.size)
        shapes = (sample.xyxy[:, 2:] - sample.xyxy[:, :2])[:, ::-1] * scale
        for index in np.flatnonzero(~(sample.difficult | sample.crowd)).tolist():
            by_class[sample.labels[index]].append(shapes[index])
    most = max(map(len, by_class.values()), default=0)
    repeated = [own * min(most // len(own), _MOST_REPEATS) for own in by_class.values()]
    return np.reshape([shape for own in repeated for shape in own], (-1, 2))
