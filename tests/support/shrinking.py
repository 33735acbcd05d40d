"""Small networks with shared weights."""

from functools import cache

from support.quantizing import PIXELS, photos

from falconet.compression.sharing import Sharing
from falconet.graph import RELU, RELU6, Builder, ModelSpec


def weighty(seed=0):
    """About 30,000 weights, so that they outweigh all else in its file."""
    net = Builder((3, 24, 24), seed)
    x = net.conv(net.input, 16, 3, stride=2, padding=1, activation=RELU)
    x = net.depthwise(x, 3, activation=RELU6)
    x = net.conv(x, 48, 3, stride=2, padding=1, activation=RELU)
    x = net.conv(x, 48, 3, padding=1, activation=RELU, name="wide")
    graph = net.build(net.linear(net.global_average_pool(x), 20))
    return ModelSpec("weighty", graph, PIXELS, labels=tuple("abcdefghijklmnopqrst"))


@cache
def sharing_of(seed=0):
    return Sharing(weighty(seed), photos(12))


@cache
def shared(most_bytes, seed=0):
    return sharing_of(seed).model(sharing_of(seed).within(most_bytes))
