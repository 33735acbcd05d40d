"""Deep Residual Learning for Image Recognition (arXiv 1512.03385)."""

from collections.abc import Callable, Sequence

from falconet.graph import RELU, Builder, Graph, Tensor
from falconet.zoo.layers import NORM, scale_channels

Branch = Callable[[Builder, Tensor, int, int], Tensor]
CHANNELS = (64, 128, 256, 512)


def basic(net: Builder, x: Tensor, channels: int, stride: int) -> Tensor:
    x = net.conv(x, channels, 3, stride=stride, padding=1, norm=NORM, activation=RELU, name="conv1")
    return net.conv(x, channels, 3, padding=1, norm=NORM, name="conv2")


def bottleneck(net: Builder, x: Tensor, channels: int, stride: int) -> Tensor:
    """The stride is on the 3x3, as in the released weights; the paper has it on the first 1x1."""
    x = net.conv(x, channels, norm=NORM, activation=RELU, name="conv1")
    x = net.conv(x, channels, 3, stride=stride, padding=1, norm=NORM, activation=RELU, name="conv2")
    return net.conv(x, 4 * channels, norm=NORM, name="conv3")


def residual(net: Builder, x: Tensor, branch: Branch, channels: int, stride: int) -> Tensor:
    y = branch(net, x, channels, stride)
    if stride > 1 or x.channels != y.channels:
        x = net.conv(x, y.channels, stride=stride, norm=NORM, name="shortcut")
    return net.add(x, y, activation=RELU)


def _resnet(
    net: Builder, branch: Branch, depths: Sequence[int], width: float, classes: int
) -> Graph:
    stem = scale_channels(64, width)
    x = net.conv(net.input, stem, 7, stride=2, padding=3, norm=NORM, activation=RELU, name="stem")
    x = net.max_pool(x, 3, stride=2, padding=1)
    for stage, (depth, channels) in enumerate(zip(depths, CHANNELS, strict=True), start=1):
        for block in range(depth):
            with net.scope(f"layer{stage}.{block}"):
                stride = 2 if stage > 1 and block == 0 else 1
                x = residual(net, x, branch, scale_channels(channels, width), stride)
    return net.build(net.linear(net.global_average_pool(x), classes, name="classifier"))


def resnet18(net: Builder, width: float, classes: int) -> Graph:
    return _resnet(net, basic, (2, 2, 2, 2), width, classes)


def resnet50(net: Builder, width: float, classes: int) -> Graph:
    return _resnet(net, bottleneck, (3, 4, 6, 3), width, classes)
