"""SSD on VGG (arXiv 1512.02325) and SSDLite on MobileNetV3 (arXiv 1905.02244), as published.

SSD300 and SSDLite have torchvision's layout. At another input size the default boxes keep their
size in pixels, since the layers that correct them see no more and no less than before.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from falconet.errors import FalconetError
from falconet.graph import (
    RELU,
    RELU6,
    Activation,
    AnchorGrid,
    Builder,
    Detector,
    Graph,
    ModelSpec,
    Tensor,
    ops,
)
from falconet.zoo import mobilenet_v3
from falconet.zoo.backbone import NEW_LAYERS, Backbone
from falconet.zoo.default_boxes import BOX_SCALE, published_sizes
from falconet.zoo.detector_layers import prior_logits, with_quiet_heads
from falconet.zoo.layers import scale_channels

LITE_NORM = ops.BatchNorm(epsilon=1e-3)
L2_SCALE = f"{NEW_LAYERS}.l2.scale"


@dataclass(frozen=True)
class Layout:
    """`scales` are the boxes' sides on each map and one beyond, as shares of the input's `side`.

    Without `steps`, a map's cells share the input evenly. `candidates` and the rest are for NMS.
    """

    name: str
    side: int
    scales: Sequence[float]
    ratios: Sequence[Sequence[int]]
    steps: Sequence[int] = ()
    iou: float = 0.45
    candidates: int = 400
    limit: int = 200


SSD300 = Layout(
    "ssd300",
    300,
    scales=(0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05),
    ratios=([2], [2, 3], [2, 3], [2, 3], [2], [2]),
    steps=(8, 16, 32, 64, 100, 300),
)
SSD512 = Layout(
    "ssd512",
    512,
    scales=(0.07, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.05),
    ratios=([2], [2, 3], [2, 3], [2, 3], [2, 3], [2], [2]),
)
SSDLITE320 = Layout(
    "ssdlite320",
    320,
    scales=(0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1.0),
    ratios=[[2, 3]] * 6,
    iou=0.55,
    candidates=300,
    limit=300,
)
# conv8 onwards: channels, then the second layer's kernel, stride and padding
_EXTRAS_300 = ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0))
_EXTRAS_512 = ((512, 3, 2, 1), *[(256, 3, 2, 1)] * 3, (256, 4, 1, 1))


def ssd300(
    classifier: ModelSpec, size: ops.Pair, labels: Sequence[str], *, seed: int | None = 0
) -> ModelSpec:
    """On a VGG, whose fc6 and fc7 are thinned into convolutions. The other layers are new."""
    return _on_vgg(SSD300, _EXTRAS_300, Backbone(classifier), size, labels, seed)


def ssd512(
    classifier: ModelSpec, size: ops.Pair, labels: Sequence[str], *, seed: int | None = 0
) -> ModelSpec:
    return _on_vgg(SSD512, _EXTRAS_512, Backbone(classifier), size, labels, seed)


def ssdlite320(
    classifier: ModelSpec, size: ops.Pair, labels: Sequence[str], *, seed: int | None = 0
) -> ModelSpec:
    """On a MobileNet's widest features at strides 16 and 32."""
    backbone = Backbone(classifier, wide=True)
    if not {16, 32} <= backbone.maps.keys():
        raise _needs("ssdlite320", "maps at strides 16 and 32, as in a MobileNet", backbone)
    net = backbone.builder(size, seed)
    maps = [feature.tensor for feature in backbone.attach(net, [16, 32])]
    conv = partial(net.conv, norm=LITE_NORM, activation=RELU6)
    depthwise = partial(net.depthwise, norm=LITE_NORM, activation=RELU6)
    for index, channels in enumerate((512, 256, 256, 128)):
        with net.scope(f"{NEW_LAYERS}.extra.{index}"):
            x = depthwise(conv(maps[-1], channels // 2, name="reduce"), stride=2)
            maps.append(conv(x, channels, name="project"))

    def head(x: Tensor, channels: int) -> Tensor:
        return net.conv(depthwise(x), channels, name="project")

    return _with_heads(SSDLITE320, net, backbone, maps, head, labels)


def reduced_mobilenet_v3(net: Builder, width: float, classes: int) -> Graph:
    """SSDLite's own backbone, whose last stage is half as wide."""
    *stages, last = mobilenet_v3.LARGE
    last = [block._replace(channels=block.channels // 2) for block in last]
    graph = mobilenet_v3.mobilenet_v3(net, [*stages, last], 640, width, classes)
    nodes = (
        replace(node, op=LITE_NORM) if isinstance(node.op, ops.BatchNorm) else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _needs(name: str, what: str, backbone: Backbone) -> FalconetError:
    return FalconetError(
        f"{name} needs a backbone with {what}, and {backbone.classifier.name} has not: "
        "the network `ssd` takes any"
    )


def _on_vgg(
    layout: Layout,
    extras: Sequence[tuple[int, int, int, int]],
    backbone: Backbone,
    size: ops.Pair,
    labels: Sequence[str],
    seed: int | None,
) -> ModelSpec:
    dense = backbone.dense_layers(16)
    filters = [node.weights for node in dense if isinstance(node.op, ops.Linear)]
    if len(filters) != 2 or backbone.pooled_size(dense[0]) != (7, 7):
        raise _needs(layout.name, "VGG's fully connected layers", backbone)
    net = backbone.builder(size, seed)
    conv4_3, x = (feature.tensor for feature in backbone.attach(net, [8, 16]))
    x = net.max_pool(x, 3, stride=1, padding=1)
    # A quarter of each layer's outputs, and every third tap of fc6.
    fc6, fc7 = (layer["weight"][::4] for layer in filters)
    fc6, fc7 = fc6.reshape(len(fc6), -1, 7, 7)[..., ::3, ::3], fc7[:, ::4, None, None]
    atrous = ops.Conv(padding=(6, 6, 6, 6), dilation=(6, 6), activation=RELU)
    for name, op, weight, layer in (
        ("fc6", atrous, fc6, filters[0]),
        ("fc7", ops.Conv(activation=RELU), fc7, filters[1]),
    ):
        weights = {"weight": weight.copy(), "bias": layer["bias"][::4].copy()}
        x = net.apply(op, x, weights=weights, name=name)
    scaled = partial(scale_channels, width=conv4_3.channels / 512)
    with net.scope(NEW_LAYERS):
        maps = [_l2_normalised(net, conv4_3), x]
        for number, (channels, kernel, stride, padding) in enumerate(extras, start=8):
            x = net.conv(x, scaled(channels // 2), activation=RELU, name=f"conv{number}_1")
            fits = min(x.shape[1:]) + 2 * padding >= kernel
            conv = partial(net.conv, stride=stride, padding=padding if fits else "same")
            x = conv(x, scaled(channels), kernel, activation=RELU, name=f"conv{number}_2")
            maps.append(x)
    return _with_heads(layout, net, backbone, maps, partial(net.conv, kernel=3, padding=1), labels)


def _l2_normalised(net: Builder, x: Tensor) -> Tensor:
    """Each position's features at length 20, times a learned scale a channel.

    The length is a root mean square here, so the scale holds the root of the channel count.
    """
    channels, height, width = x.shape
    root = math.sqrt(channels)
    with net.scope("l2"):
        squares = net.apply(ops.Transpose((1, 0, 2)), net.multiply(x, x))
        mean = net.apply(ops.Reshape((1, height, width)), net.average_pool(squares, (channels, 1)))
        length = net.activate(mean, Activation("sqrt"))
        length = net.activate(length, Activation("clip", low=1e-12 / root))
        unit = net.apply(ops.Binary("divide"), x, length, name="divide")
        return net.multiply(unit, net.constant(np.full((channels, 1, 1), 20 / root), name="scale"))


def _with_heads(
    layout: Layout,
    net: Builder,
    backbone: Backbone,
    maps: Sequence[Tensor],
    head: Callable[[Tensor, int], Tensor],
    labels: Sequence[str],
) -> ModelSpec:
    grids = tuple(_grid(layout, index, x, net.input.shape[1:]) for index, x in enumerate(maps))
    tables = []
    for name, width in (("scores", len(labels) + 1), ("offsets", 4)):
        heads = []
        for index, (x, grid) in enumerate(zip(maps, grids, strict=True)):
            with net.scope(f"{NEW_LAYERS}.{name}.{index}"):
                heads.append(head(x, len(grid.sizes) * width))
        tables.append(net.apply(ops.Rows(width), *heads, name=f"{NEW_LAYERS}.{name}"))
    starts = {tables[0].name: prior_logits(len(labels), background=True), tables[1].name: [0.0]}
    return ModelSpec(
        layout.name,
        with_quiet_heads(net.build(*tables), starts),
        msgspec.structs.replace(backbone.preprocessing, resize=None, interpolation="bilinear"),
        Detector(
            "softmax",
            True,
            "offsets",
            BOX_SCALE,
            grids,
            layout.iou,
            layout.candidates,
            layout.limit,
        ),
        tuple(labels),
        provenance=backbone.classifier.provenance,
    )


def _grid(layout: Layout, index: int, x: Tensor, size: ops.Shape) -> AnchorGrid:
    _, rows, columns = x.shape
    down, across = size[0] / rows, size[1] / columns
    if layout.steps and size == (layout.side, layout.side):
        down = across = float(layout.steps[index])
    side, next_side = (scale * layout.side for scale in layout.scales[index : index + 2])
    sizes = np.minimum(published_sizes(side, next_side, layout.ratios[index]), layout.side)
    pairs = tuple((height, width) for height, width in sizes.tolist())
    return AnchorGrid((rows, columns), (down / 2, across / 2), (down, across), pairs)
