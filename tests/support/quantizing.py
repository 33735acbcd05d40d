"""Small networks and inputs for the quantiser's tests."""

from dataclasses import replace

import numpy as np
from support.pictures import scene

from falconet.graph import (
    HARD_SIGMOID,
    HARD_SWISH,
    RELU,
    RELU6,
    SILU,
    Builder,
    Preprocessing,
    ops,
    reference,
)
from falconet.graph.fixed_point import fixed_point
from falconet.graph.headroom import longest_chain, weight_runs

PIXELS = Preprocessing(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


def normalised(pixels, preprocessing=PIXELS):
    values = (pixels - np.float32(preprocessing.mean)) / np.float32(preprocessing.std)
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)


def photos(count, size=24, first=0):
    return [normalised(scene(size, size, seed)) for seed in range(first, first + count)]


def mobile(size=24):
    """Hard-swish, a 5x5 depthwise layer, squeeze-excite and a residual."""
    net = Builder((3, size, size))
    x = net.conv(net.input, 16, 3, stride=2, padding=1, activation=HARD_SWISH, name="stem")
    y = net.conv(x, 48, activation=RELU6, norm=ops.BatchNorm(), name="widen")
    y = net.depthwise(y, 5, activation=RELU)
    y = net.squeeze_excite(y, 8, activation=RELU, gate=HARD_SIGMOID)
    x = net.add(net.conv(y, 16, name="project"), x)
    return net.build(net.linear(net.global_average_pool(x), 20, name="classifier"))


def shuffling(size=24):
    """Every operation that only moves values, between groups, SiLU and a flattened classifier."""
    net = Builder((3, size, size))
    x = net.conv(net.input, 12, 3, padding=1, activation=SILU, name="stem")
    x = net.max_pool(x, 3, stride=2, ceil_mode=True)
    kept, rest = (net.apply(ops.Slice(0, start, start + 6), x) for start in (0, 6))
    x = net.concat(kept, net.conv(rest, 10, 3, padding=1, groups=2, activation=RELU))
    x = net.apply(ops.Pad((0, 1, 0), (4, 0, 1)), net.apply(ops.ChannelShuffle(2), x))
    x = net.max_pool(net.conv(x, 8, 3, stride=2, dilation=2, activation=RELU), 2)
    return net.build(net.softmax(net.linear(x, 20, name="classifier")))


def detector(size=24):
    """Scores and boxes of very different sizes, from two maps that a resize joins."""
    net = Builder((3, size, size))
    fine = net.conv(net.input, 8, 3, stride=2, padding=1, activation=RELU)
    coarse = net.conv(net.average_pool(fine, 2), 8, activation=RELU)
    upscale = ops.Resize(fine.shape[1:], "nearest", (0, 0), (0.5, 0.5))
    fine = net.add(fine, net.apply(upscale, coarse))

    def head(values, name):
        maps = (net.conv(x, values, 3, padding=1, name=name) for x in (fine, coarse))
        last = (net.apply(ops.Transpose((1, 2, 0)), x) for x in maps)
        rows = (net.apply(ops.Reshape((x.shape[0] * x.shape[1], values)), x) for x in last)
        return net.concat(*rows)

    boxes = net.multiply(head(4, "boxes"), net.constant(np.full((1, 4), 300.0)))
    return net.build(net.softmax(head(3, "scores"), axis=1), boxes)


def with_weights(graph, name, **weights):
    arrays = {role: np.asarray(values, np.float32) for role, values in weights.items()}
    nodes = (
        replace(node, weights={**node.weights, **arrays}) if node.name == name else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def noise(original, quantized, inputs):
    """The worst output's squared error, as a share of its variance."""
    batch = np.concatenate(inputs)
    pairs = zip(reference.run(original, batch), reference.run(quantized, batch), strict=True)
    return max(np.mean((ours - theirs) ** 2) / (theirs.var() + 1e-12) for theirs, ours in pairs)


def chain_of(node):
    return longest_chain(weight_runs(node.weights["weight"], getattr(node.op, "groups", 1)))


def off_the_integer_route(graph):
    """Layers that could requantise with integers alone, and do not."""
    return [
        node.name
        for node in graph.nodes
        if node.is_integer and node.quantization is not None and len(node.inputs) == 1
        if node.op.activation is None or node.op.activation.kind in ("clip", "hard_swish")
        if fixed_point(node) is None
    ]
