"""Tiny classifiers whose right answers are known without training."""

import numpy as np

from falconet.graph import RELU, Builder, ModelSpec, Preprocessing, ops

PREPROCESSING = Preprocessing(mean=(120, 115, 105), std=(60, 58, 62), resize=18)


def colour_model(labels=("red", "green", "blue"), winners=(0, 1, 2), classes=None, **fields):
    """Answers class `winners[c]` for a picture whose strongest channel is c."""
    weight = np.zeros((classes or len(labels), 3), np.float32)
    weight[list(winners), range(3)] = 2
    net = Builder((3, 16, 16))
    x = net.flatten(net.global_average_pool(net.input))
    bias = np.linspace(0, -1, len(weight), dtype=np.float32)  # No two classes tie.
    x = net.apply(ops.Linear(), x, weights={"weight": weight, "bias": bias})
    fields = {"preprocessing": PREPROCESSING, "labels": tuple(labels), **fields}
    return ModelSpec("colours", net.build(x), **fields)


def layout_model():
    """Eight classes whose scores depend on where each colour lies, so any wrong pixel shows."""
    net = Builder((3, 16, 16), seed=1)
    x = net.conv(net.input, 8, 3, stride=2, padding=1, activation=RELU)
    return ModelSpec("layout", net.build(net.linear(x, 8)), PREPROCESSING, labels=tuple("abcdefgh"))
