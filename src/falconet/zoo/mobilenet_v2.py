"""MobileNetV2: Inverted Residuals and Linear Bottlenecks (arXiv 1801.04381)."""

from falconet.graph import RELU6, Builder, Graph, Tensor
from falconet.zoo.layers import NORM, scale_channels

# expansion, channels, blocks, the first block's stride
STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def inverted_residual(
    net: Builder, x: Tensor, expansion: int, channels: int, stride: int
) -> Tensor:
    y = x
    if expansion > 1:
        y = net.conv(y, x.channels * expansion, norm=NORM, activation=RELU6, name="expand")
    y = net.depthwise(y, stride=stride, norm=NORM, activation=RELU6)
    y = net.conv(y, channels, norm=NORM, name="project")
    return net.add(y, x) if stride == 1 and x.channels == channels else y


def mobilenet_v2(net: Builder, width: float, classes: int) -> Graph:
    stem = scale_channels(32, width)
    x = net.conv(net.input, stem, 3, stride=2, padding=1, norm=NORM, activation=RELU6, name="stem")
    for stage, (expansion, channels, blocks, stride) in enumerate(STAGES):
        for block in range(blocks):
            with net.scope(f"blocks.{stage}.{block}"):
                x = inverted_residual(
                    net, x, expansion, scale_channels(channels, width), 1 if block else stride
                )
    # The paper never thins the last layer.
    x = net.conv(x, scale_channels(1280, max(width, 1)), norm=NORM, activation=RELU6, name="head")
    return net.build(net.linear(net.global_average_pool(x), classes, name="classifier"))
