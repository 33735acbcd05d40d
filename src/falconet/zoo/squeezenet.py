"""SqueezeNet: AlexNet-level accuracy with 50x fewer parameters (arXiv 1602.07360)."""

from collections.abc import Container

from falconet.graph import RELU, Builder, Graph, Tensor
from falconet.zoo.layers import scale_channels

# Fire 2 to 9: the squeeze, and each of the two expansions
FIRES = ((16, 64), (16, 64), (32, 128), (32, 128), (48, 192), (48, 192), (64, 256), (64, 256))


def fire(net: Builder, x: Tensor, squeeze: int, expand: int) -> Tensor:
    x = net.conv(x, squeeze, 1, activation=RELU, name="squeeze")
    return net.concat(
        net.conv(x, expand, 1, activation=RELU, name="expand1x1"),
        net.conv(x, expand, 3, padding=1, activation=RELU, name="expand3x3"),
    )


def _squeezenet(
    net: Builder,
    width: float,
    classes: int,
    *,
    stem: tuple[int, int],
    pool_after: Container[int],
    bypass: Container[int] = (),
) -> Graph:
    channels, kernel = stem
    x = net.conv(
        net.input, scale_channels(channels, width), kernel, stride=2, activation=RELU, name="stem"
    )
    x = net.max_pool(x, 3, stride=2, ceil_mode=True)
    for number, (squeeze, expand) in enumerate(FIRES, start=2):
        with net.scope(f"fire{number}"):
            y = fire(net, x, scale_channels(squeeze, width), scale_channels(expand, width))
            x = net.add(y, x) if number in bypass else y
            if number in pool_after:
                x = net.max_pool(x, 3, stride=2, ceil_mode=True)
    x = net.conv(net.dropout(x, 0.5), classes, activation=RELU, name="classifier")
    return net.build(net.flatten(net.global_average_pool(x)))


def squeezenet1_0(net: Builder, width: float, classes: int) -> Graph:
    return _squeezenet(net, width, classes, stem=(96, 7), pool_after=(4, 8))


def squeezenet1_0_bypass(net: Builder, width: float, classes: int) -> Graph:
    return _squeezenet(net, width, classes, stem=(96, 7), pool_after=(4, 8), bypass=(3, 5, 7, 9))


def squeezenet1_1(net: Builder, width: float, classes: int) -> Graph:
    return _squeezenet(net, width, classes, stem=(64, 3), pool_after=(3, 5))
