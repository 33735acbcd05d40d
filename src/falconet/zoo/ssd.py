"""The SSD to train: separable heads on any backbone, with maps and boxes that suit the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Builder, Detector, ModelSpec, ops
from falconet.graph.anchors import Point
from falconet.zoo import box_fitting
from falconet.zoo.backbone import NEW_LAYERS, Backbone, FeatureMap
from falconet.zoo.default_boxes import BOX_SCALE, published_sizes
from falconet.zoo.detector_layers import prior_logits, pyramid, separable, with_quiet_heads

MAX_BOXES_PER_CELL = 16
_EXTRA_CHANNELS = 256


@dataclass(frozen=True)
class SsdDesign:
    """`strides` are by default fitted to the data. `channels` are the pyramid's and the heads',
    and `wide` is the Backbone's."""

    boxes_per_cell: int = 1
    scores: Literal["softmax", "sigmoid"] = "sigmoid"
    iou: float = 0.5
    box_scale: tuple[float, float, float, float] = (0.2, 0.2, 0.4, 0.4)
    pyramid: bool = True
    channels: int = 96
    layers: int = 2
    strides: tuple[int, ...] | None = None
    wide: bool = True

    def __post_init__(self) -> None:
        if self.boxes_per_cell not in range(1, MAX_BOXES_PER_CELL + 1):
            raise FalconetError(
                f"boxes per cell is {self.boxes_per_cell!r}, but must be a whole number from 1 to "
                f"{MAX_BOXES_PER_CELL}"
            )


# The multibox loss matches by overlap alone, so it needs more shapes, and a background class.
MULTIBOX = SsdDesign(boxes_per_cell=4, scores="softmax", iou=0.45, box_scale=BOX_SCALE)


def ssd(
    classifier: ModelSpec,
    size: ops.Pair,
    labels: Sequence[str],
    shapes: Array | None = None,
    design: SsdDesign | None = None,
    seed: int | None = 0,
) -> ModelSpec:
    """`shapes` holds the (height, width) of the data's boxes, in the pixels of an input of `size`.

    Photos are stretched to that size. With `seed=None` the new weights are placeholders.
    """
    design, shapes = design or SsdDesign(), box_fitting.usable(shapes)
    backbone = Backbone(classifier, design.wide)
    net = backbone.builder(size, seed)
    maps = _feature_maps(net, backbone, design.strides or _strides(size, shapes), design)
    sizes = _default_boxes([feature.stride for feature in maps], shapes, design.boxes_per_cell)
    background = design.scores == "softmax"
    columns = len(labels) + background
    with net.scope(NEW_LAYERS):
        score_maps, offset_maps = [], []
        for feature, cell in zip(maps, sizes, strict=True):
            name, x = f"head{feature.stride}", feature.tensor
            for layer in range(design.layers):
                x = separable(net, x, design.channels, f"{name}.{layer}")
            score_maps.append(net.conv(x, len(cell) * columns, name=f"{name}.scores"))
            # Which way an object lies shows in how a cell's neighbours differ.
            offset_maps.append(net.conv(x, len(cell) * 4, 3, padding=1, name=f"{name}.offsets"))
        scores = net.apply(ops.Rows(columns), *score_maps, name="scores")
        offsets = net.apply(ops.Rows(4), *offset_maps, name="offsets")
    starts = {scores.name: prior_logits(len(labels), background), offsets.name: [0.0]}
    grids = tuple(feature.grid(size, cell) for feature, cell in zip(maps, sizes, strict=True))
    return ModelSpec(
        "ssd",
        with_quiet_heads(net.build(scores, offsets), starts),
        msgspec.structs.replace(backbone.preprocessing, resize=None, interpolation="bilinear"),
        Detector(design.scores, background, "offsets", design.box_scale, grids, design.iou),
        tuple(labels),
        provenance=classifier.provenance,
    )


def _strides(size: ops.Pair, shapes: Array | None) -> list[int]:
    """Without data, from 8 up to the map on which an object that fills the photo belongs."""
    if shapes is not None:
        return box_fitting.fitted_strides(shapes)
    return [2**level for level in range(3, max(min(size) // 2, 8).bit_length())]


def _feature_maps(
    net: Builder, backbone: Backbone, strides: Sequence[int], design: SsdDesign
) -> list[FeatureMap]:
    """The backbone's maps at these strides, and extra layers for those beyond its last."""
    own = [stride for stride in backbone.maps if stride >= min(strides)] or [max(backbone.maps)]
    if not design.pyramid:
        own = [stride for stride in own if stride <= max(strides)] or own[:1]
    maps = backbone.attach(net, own)
    with net.scope(NEW_LAYERS):
        while maps[-1].stride < max(strides):
            stride = 2 * maps[-1].stride
            x = separable(net, maps[-1].tensor, _EXTRA_CHANNELS, f"extra{stride}", stride=2)
            maps.append(FeatureMap(x, stride))
        if design.pyramid:
            maps = pyramid(net, maps, design.channels)
    # Where the backbone skips a stride, the next map stands in.
    chosen = {min(each.stride for each in maps if each.stride >= stride) for stride in strides}
    return [feature for feature in maps if feature.stride in chosen]


def _default_boxes(strides: list[int], shapes: Array | None, count: int) -> list[list[Point]]:
    """Each map's boxes: fitted to its objects, or as published where it has none."""
    groups = box_fitting.shapes_by_map(np.empty((0, 2)) if shapes is None else shapes, strides)
    sizes = []
    for stride, own in zip(strides, groups, strict=True):
        side = float(box_fitting.CELLS_ACROSS * stride)
        published = published_sizes(side, 2 * side, range(2, MAX_BOXES_PER_CELL))[:count]
        sizes.append(box_fitting.fitted_sizes(own, count) if len(own) else published)
    return sizes
