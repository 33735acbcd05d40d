"""Very Deep Convolutional Networks for Large-Scale Image Recognition (arXiv 1409.1556)."""

from collections.abc import Sequence

from falconet.graph import RELU, Builder, Graph
from falconet.zoo.layers import dense_head, scale_channels

CHANNELS = (64, 128, 256, 512, 512)
VGG16_DEPTHS = (2, 2, 3, 3, 3)
VGG19_DEPTHS = (2, 2, 4, 4, 4)


def _vgg(net: Builder, depths: Sequence[int], width: float, classes: int) -> Graph:
    x = net.input
    for stage, (depth, channels) in enumerate(zip(depths, CHANNELS, strict=True), start=1):
        for layer in range(1, depth + 1):
            name = f"conv{stage}_{layer}"
            x = net.conv(
                x, scale_channels(channels, width), 3, padding=1, activation=RELU, name=name
            )
        x = net.max_pool(x, 2)
    return net.build(dense_head(net, x, 7, width, classes))


def vgg16(net: Builder, width: float, classes: int) -> Graph:
    return _vgg(net, VGG16_DEPTHS, width, classes)


def vgg19(net: Builder, width: float, classes: int) -> Graph:
    return _vgg(net, VGG19_DEPTHS, width, classes)
