"""Searching for MobileNetV3 (arXiv 1905.02244)."""

from collections.abc import Sequence
from typing import NamedTuple

from falconet.graph import HARD_SIGMOID, HARD_SWISH, RELU, Activation, Builder, Graph, Tensor
from falconet.zoo.layers import NORM, scale_channels


class Block(NamedTuple):
    """A row of the paper's tables 1 and 2, with the expansion as a multiple of the input."""

    kernel: int
    expansion: float
    channels: int
    squeeze_excite: bool
    activation: Activation
    stride: int = 1


SMALL = (
    [Block(3, 1, 16, True, RELU, stride=2)],
    [Block(3, 4.5, 24, False, RELU, stride=2), Block(3, 3.67, 24, False, RELU)],
    [Block(5, 4, 40, True, HARD_SWISH, stride=2), *[Block(5, 6, 40, True, HARD_SWISH)] * 2],
    [Block(5, 3, 48, True, HARD_SWISH)] * 2,
    [Block(5, 6, 96, True, HARD_SWISH, stride=2), *[Block(5, 6, 96, True, HARD_SWISH)] * 2],
)
LARGE = (
    [Block(3, 1, 16, False, RELU)],
    [Block(3, 4, 24, False, RELU, stride=2), Block(3, 3, 24, False, RELU)],
    [Block(5, 3, 40, True, RELU, stride=2), *[Block(5, 3, 40, True, RELU)] * 2],
    [
        Block(3, 6, 80, False, HARD_SWISH, stride=2),
        Block(3, 2.5, 80, False, HARD_SWISH),
        *[Block(3, 2.3, 80, False, HARD_SWISH)] * 2,
    ],
    [Block(3, 6, 112, True, HARD_SWISH)] * 2,
    [Block(5, 6, 160, True, HARD_SWISH, stride=2), *[Block(5, 6, 160, True, HARD_SWISH)] * 2],
)


def bottleneck(net: Builder, x: Tensor, block: Block, width: float) -> Tensor:
    y = x
    if block.expansion > 1:
        expanded = scale_channels(x.channels * block.expansion)
        y = net.conv(y, expanded, norm=NORM, activation=block.activation, name="expand")
    y = net.depthwise(y, block.kernel, stride=block.stride, norm=NORM, activation=block.activation)
    if block.squeeze_excite:
        with net.scope("se"):
            squeezed = scale_channels(y.channels / 4)
            y = net.squeeze_excite(y, squeezed, activation=RELU, gate=HARD_SIGMOID)
    y = net.conv(y, scale_channels(block.channels, width), norm=NORM, name="project")
    return net.add(y, x) if block.stride == 1 and x.channels == y.channels else y


def mobilenet_v3(
    net: Builder, stages: Sequence[Sequence[Block]], hidden: int, width: float, classes: int
) -> Graph:
    # Thin networks keep the whole stem, as the released ones do.
    stem = 16 if width < 0.75 else scale_channels(16, width)
    x = net.conv(
        net.input, stem, 3, stride=2, padding=1, norm=NORM, activation=HARD_SWISH, name="stem"
    )
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            with net.scope(f"blocks.{stage}.{index}"):
                x = bottleneck(net, x, block, width)
    features = scale_channels(6 * stages[-1][-1].channels, width)
    x = net.conv(x, features, norm=NORM, activation=HARD_SWISH, name="head")
    x = net.conv(net.global_average_pool(x), hidden, activation=HARD_SWISH, name="hidden")
    return net.build(net.linear(x, classes, name="classifier"))


def mobilenet_v3_small(net: Builder, width: float, classes: int) -> Graph:
    return mobilenet_v3(net, SMALL, 1024, width, classes)


def mobilenet_v3_large(net: Builder, width: float, classes: int) -> Graph:
    return mobilenet_v3(net, LARGE, 1280, width, classes)
