"""GoogLeNet: Going Deeper with Convolutions (arXiv 1409.4842)."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from falconet.graph import RELU, Builder, Graph, Tensor, ops
from falconet.zoo.layers import adaptive_average_pool, scale_channels

# The paper's table 1: 1x1; 3x3 reduce, 3x3; 5x5 reduce, 5x5; pool projection
MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
AUXILIARY_HEADS = {"4a": "aux1", "4d": "aux2"}


class Layout(NamedTuple):
    """Where torchvision's network departs from the paper's."""

    norm: ops.BatchNorm | None
    local_norm: ops.LocalResponseNorm | None
    wide_kernel: int
    pool_after: dict[str, int]
    dropout: float


PAPER = Layout(None, ops.LocalResponseNorm(), 5, {"3b": 3, "4e": 3}, 0.4)
TORCHVISION = Layout(ops.BatchNorm(epsilon=1e-3), None, 3, {"3b": 3, "4e": 2}, 0.2)


def inception(net: Builder, x: Tensor, channels: Sequence[int], layout: Layout) -> Tensor:
    ones, reduce3, threes, reduce5, fives, projected = channels
    conv = partial(net.conv, padding="same", norm=layout.norm, activation=RELU)
    return net.concat(
        conv(x, ones, name="1x1"),
        conv(conv(x, reduce3, name="3x3_reduce"), threes, 3, name="3x3"),
        conv(conv(x, reduce5, name="5x5_reduce"), fives, layout.wide_kernel, name="5x5"),
        conv(net.max_pool(x, 3, stride=1, padding=1), projected, name="pool_projection"),
    )


def auxiliary_head(net: Builder, x: Tensor, layout: Layout, width: float, classes: int) -> Tensor:
    as_published = layout is PAPER and x.shape[1:] == (14, 14)
    x = net.average_pool(x, 5, stride=3) if as_published else adaptive_average_pool(net, x, 4)
    x = net.conv(x, scale_channels(128, width), norm=layout.norm, activation=RELU, name="conv")
    x = net.linear(x, scale_channels(1024, width), activation=RELU, name="hidden")
    return net.linear(net.dropout(x, 0.7), classes, name="classifier")


def _googlenet(net: Builder, layout: Layout, width: float, classes: int) -> Graph:
    conv = partial(net.conv, padding="same", norm=layout.norm, activation=RELU)
    pool = partial(net.max_pool, stride=2, ceil_mode=True)
    scaled = partial(scale_channels, width=width)

    def local_norm(x: Tensor) -> Tensor:
        return net.apply(layout.local_norm, x, name="local_norm") if layout.local_norm else x

    x = local_norm(pool(conv(net.input, scaled(64), 7, stride=2, name="conv1"), 3))
    x = conv(x, scaled(64), name="conv2")
    x = pool(local_norm(conv(x, scaled(192), 3, name="conv3")), 3)
    auxiliary = []
    for module, channels in MODULES.items():
        with net.scope(f"inception{module}"):
            x = inception(net, x, [scaled(count) for count in channels], layout)
        if module in AUXILIARY_HEADS:
            with net.scope(AUXILIARY_HEADS[module]):
                auxiliary.append(auxiliary_head(net, x, layout, width, classes))
        if module in layout.pool_after:
            x = pool(x, layout.pool_after[module])
    x = net.dropout(net.global_average_pool(x), layout.dropout)
    return net.build(net.linear(x, classes, name="classifier"), auxiliary=auxiliary)


def googlenet(net: Builder, width: float, classes: int) -> Graph:
    return _googlenet(net, TORCHVISION, width, classes)


def googlenet_paper(net: Builder, width: float, classes: int) -> Graph:
    return _googlenet(net, PAPER, width, classes)
