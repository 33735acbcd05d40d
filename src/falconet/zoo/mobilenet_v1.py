"""MobileNets: Efficient Convolutional Neural Networks for Mobile Vision (arXiv 1704.04861)."""

from falconet.graph import RELU6, Builder, Graph
from falconet.zoo.layers import NORM, scale_channels

# channels, blocks, the first block's stride
STAGES = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))


def mobilenet_v1(net: Builder, width: float, classes: int) -> Graph:
    stem = scale_channels(32, width)
    x = net.conv(net.input, stem, 3, stride=2, padding=1, norm=NORM, activation=RELU6, name="stem")
    for stage, (channels, blocks, stride) in enumerate(STAGES):
        for block in range(blocks):
            with net.scope(f"blocks.{stage}.{block}"):
                x = net.depthwise(x, stride=1 if block else stride, norm=NORM, activation=RELU6)
                x = net.conv(
                    x, scale_channels(channels, width), norm=NORM, activation=RELU6, name="project"
                )
    return net.build(net.linear(net.global_average_pool(x), classes, name="classifier"))
