"""What several families share."""

import math

from falconet.graph import RELU, Builder, Tensor, ops

NORM = ops.BatchNorm()


def scale_channels(channels: float, width: float = 1.0) -> int:
    """Channels times the width multiplier, rounded as MobileNet's authors round them.

    That is to the nearest multiple of 8, or to the next one up if over a tenth would be lost.
    """
    exact = channels * width
    rounded = max(8, int(exact + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * exact else rounded


def adaptive_average_pool(net: Builder, x: Tensor, cells: int) -> Tensor:
    """Average any map to `cells` by `cells`, with the windows that PyTorch chooses."""
    for axis in (1, 2):
        size = x.shape[axis]
        if size % cells:
            edges = [(i * size // cells, math.ceil((i + 1) * size / cells)) for i in range(cells)]
            strips = [net.apply(ops.Slice(axis, start, stop), x) for start, stop in edges]
            x = net.concat(*(_average(net, s, axis, s.shape[axis]) for s in strips), axis=axis)
        else:
            x = _average(net, x, axis, size // cells)
    return x


def _average(net: Builder, x: Tensor, axis: int, window: int) -> Tensor:
    return x if window == 1 else net.average_pool(x, (window, 1) if axis == 1 else (1, window))


def dense_head(net: Builder, x: Tensor, cells: int, width: float, classes: int) -> Tensor:
    """AlexNet's three fully connected layers, which ZFNet and VGG kept.

    Pooling first to the map's published size lets one set of weights serve any input size.
    """
    x = adaptive_average_pool(net, x, cells)
    for name in ("fc6", "fc7"):
        x = net.dropout(net.linear(x, scale_channels(4096, width), activation=RELU, name=name), 0.5)
    return net.linear(x, classes, name="classifier")
