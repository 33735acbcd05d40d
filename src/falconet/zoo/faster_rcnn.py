"""Faster R-CNN: Towards Real-Time Object Detection with Region Proposal Networks (1506.01497)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from falconet.graph import (
    RELU,
    Array,
    Builder,
    Detector,
    Letterbox,
    ModelSpec,
    Node,
    Tensor,
    ops,
)
from falconet.graph.anchors import Point
from falconet.zoo import box_fitting
from falconet.zoo.backbone import NEW_LAYERS, Backbone, FeatureMap
from falconet.zoo.default_boxes import BOX_SCALE
from falconet.zoo.detector_layers import prior_logits, pyramid, separable, with_quiet_heads

PUBLISHED_SIZE = (600, 1000)
PUBLISHED_ANCHORS = tuple(
    (side * math.sqrt(ratio), side / math.sqrt(ratio))
    for ratio in (0.5, 1, 2)
    for side in (128, 256, 512)
)
_PUBLISHED_STRIDE = 16


@dataclass(frozen=True)
class FasterRcnnDesign:
    """`anchors_per_cell` counts fitted anchors. The last five shape the light network, for
    backbones without fully connected layers: its map, its RoI bins, its head's width, and whether
    the Backbone is `wide`."""

    anchors_per_cell: int = 9
    candidates: int = 6000
    proposals: int = 300
    stride: int = _PUBLISHED_STRIDE
    channels: int = 64
    bins: int = 7
    hidden: int = 256
    wide: bool = False


def faster_rcnn(
    classifier: ModelSpec,
    size: ops.Pair,
    labels: Sequence[str],
    shapes: Array | None = None,
    design: FasterRcnnDesign | None = None,
    seed: int | None = 0,
) -> ModelSpec:
    """`shapes` holds the (height, width) of the data's boxes, in the pixels of an input of `size`.

    Photos keep their shape in its top left corner. Without `shapes`, anchors are as published.
    With `seed=None` the new weights are placeholders.
    """
    design = design or FasterRcnnDesign()
    backbone = Backbone(classifier, design.wide)
    net, columns = backbone.builder(size, seed), len(labels) + 1
    dense = backbone.dense_layers(_PUBLISHED_STRIDE)
    features, hidden = _published(net, backbone) if dense else _light(net, backbone, design)
    grid = features.grid(size, _anchors(shapes, design.anchors_per_cell))
    with net.scope(NEW_LAYERS):
        object_map = net.conv(hidden, 2 * len(grid.sizes), name="rpn.score_map")
        shift_map = net.conv(
            hidden, 4 * len(grid.sizes), 1 if dense else 3, padding="same", name="rpn.offset_map"
        )
        objects = net.apply(ops.Rows(2), object_map, name="rpn.scores")
        shifts = net.apply(ops.Rows(4), shift_map, name="rpn.offsets")
        propose = ops.Proposals((grid,), size, design.candidates, design.proposals)
        regions = net.apply(propose, objects, shifts, name="proposals")
        bins = backbone.pooled_size(dense[0]) if dense else (design.bins, design.bins)
        pool = ops.RoiPool(bins, 1 / features.stride)
        x = net.apply(pool, features.tensor, regions, name="roi_pool")
        if not dense:
            x = net.conv(x, design.hidden, activation=RELU, name="fc6")
            x = net.conv(x, design.hidden, activation=RELU, name="fc7")
    if dense:
        x = _on_each_region(net, x, dense, bins)
    with net.scope(NEW_LAYERS):
        scores = net.apply(ops.Rows(columns), net.conv(x, columns, name="score_map"), name="scores")
        offset_map = net.conv(x, 4 * columns, name="offset_map")
        offsets = net.apply(ops.Rows(4 * columns), offset_map, name="offsets")
    starts = {each.name: [0.0] for each in (shifts, scores, offsets)}
    starts[objects.name] = prior_logits(1, background=True)
    # The mean colour is zero once it is normalised.
    corner = Letterbox(centred=False, fill=backbone.preprocessing.mean)
    return ModelSpec(
        "faster_rcnn",
        with_quiet_heads(net.build(scores, offsets, regions), starts),
        msgspec.structs.replace(backbone.preprocessing, resize=corner, interpolation="bilinear"),
        Detector("softmax", True, "offsets", BOX_SCALE, iou=0.4, limit=100),
        tuple(labels),
        provenance=classifier.provenance,
    )


def _anchors(shapes: Array | None, count: int) -> Sequence[Point]:
    shapes = box_fitting.usable(shapes)
    return PUBLISHED_ANCHORS if shapes is None else box_fitting.fitted_sizes(shapes, count)


def _published(net: Builder, backbone: Backbone) -> tuple[FeatureMap, Tensor]:
    """The last convolution's map, and the proposal network's hidden layer on it."""
    (features,) = backbone.attach(net, [_PUBLISHED_STRIDE])
    x, name = features.tensor, f"{NEW_LAYERS}.rpn.hidden"
    return features, net.conv(x, x.channels, 3, padding=1, activation=RELU, name=name)


def _light(net: Builder, backbone: Backbone, design: FasterRcnnDesign) -> tuple[FeatureMap, Tensor]:
    """A thin map that the whole backbone feeds, so that each region costs little (1711.07264)."""
    strides = [stride for stride in backbone.maps if stride >= design.stride]
    maps = backbone.attach(net, strides or [max(backbone.maps)])
    with net.scope(NEW_LAYERS):
        merged = pyramid(net, maps, design.channels)[0]
        x = separable(net, merged.tensor, design.channels, "features")
        return FeatureMap(x, merged.stride), separable(net, x, 2 * design.channels, "rpn.hidden")


def _on_each_region(net: Builder, x: Tensor, layers: Sequence[Node], bins: ops.Pair) -> Tensor:
    """The classifier's fully connected layers as 1x1 convolutions, in RoiPool's channel order."""
    for node in layers:
        op, weights = node.op, dict(node.weights)
        if isinstance(op, ops.Linear):
            op, weight = ops.Conv(activation=op.activation), weights["weight"]
            if node is layers[0]:
                weight = weight.reshape(len(weight), -1, *bins).transpose(0, 2, 3, 1)
            weights["weight"] = weight.reshape(len(weight), -1, 1, 1)
        x = net.apply(op, x, weights=weights, name=node.name)
    return x
