"""AlexNet (Krizhevsky, Sutskever and Hinton, 2012), and ZFNet (arXiv 1311.2901), which tuned it."""

from functools import partial

from falconet.graph import RELU, Builder, Graph, ops
from falconet.zoo.layers import dense_head, scale_channels

# The paper's alpha, 1e-4, multiplies the sum of five squares; this one multiplies their mean.
LOCAL_NORM = ops.LocalResponseNorm(size=5, alpha=5e-4, beta=0.75, bias=2.0)


def alexnet(net: Builder, width: float, classes: int) -> Graph:
    """torchvision's layout, the single column of arXiv 1404.5997."""
    conv, scaled = partial(net.conv, activation=RELU), partial(scale_channels, width=width)
    x = conv(net.input, scaled(64), 11, stride=4, padding=2, name="conv1")
    x = net.max_pool(x, 3, stride=2)
    x = conv(x, scaled(192), 5, padding=2, name="conv2")
    x = net.max_pool(x, 3, stride=2)
    x = conv(x, scaled(384), 3, padding=1, name="conv3")
    x = conv(x, scaled(256), 3, padding=1, name="conv4")
    x = conv(x, scaled(256), 3, padding=1, name="conv5")
    return net.build(dense_head(net, net.max_pool(x, 3, stride=2), 6, width, classes))


def alexnet_paper(net: Builder, width: float, classes: int) -> Graph:
    """Two groups, one for each of the authors' GPUs, with local response normalisation."""
    conv, scaled = partial(net.conv, activation=RELU), partial(scale_channels, width=width)
    x = conv(net.input, scaled(96), 11, stride=4, name="conv1")
    x = net.max_pool(net.apply(LOCAL_NORM, x, name="norm1"), 3, stride=2)
    x = conv(x, scaled(256), 5, padding=2, groups=2, name="conv2")
    x = net.max_pool(net.apply(LOCAL_NORM, x, name="norm2"), 3, stride=2)
    x = conv(x, scaled(384), 3, padding=1, name="conv3")
    x = conv(x, scaled(384), 3, padding=1, groups=2, name="conv4")
    x = conv(x, scaled(256), 3, padding=1, groups=2, name="conv5")
    return net.build(dense_head(net, net.max_pool(x, 3, stride=2), 6, width, classes))


def zfnet(net: Builder, width: float, classes: int) -> Graph:
    """The paper's best single network, with 512, 1024 and 512 channels in layers 3 to 5."""
    conv, scaled = partial(net.conv, activation=RELU), partial(scale_channels, width=width)
    x = conv(net.input, scaled(96), 7, stride=2, padding=1, name="conv1")
    x = net.apply(LOCAL_NORM, net.max_pool(x, 3, stride=2, ceil_mode=True), name="norm1")
    x = conv(x, scaled(256), 5, stride=2, name="conv2")
    x = net.apply(LOCAL_NORM, net.max_pool(x, 3, stride=2, ceil_mode=True), name="norm2")
    x = conv(x, scaled(512), 3, padding=1, name="conv3")
    x = conv(x, scaled(1024), 3, padding=1, name="conv4")
    x = conv(x, scaled(512), 3, padding=1, name="conv5")
    return net.build(dense_head(net, net.max_pool(x, 3, stride=2), 6, width, classes))
