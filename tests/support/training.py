"""Tiny data sets and networks that train in a moment."""

import numpy as np
from support.pictures import encode, write

from falconet.graph import RELU, Builder, ModelSpec, Preprocessing, Provenance, ops

COLOURS = {"blue": (60, 60, 190), "green": (60, 190, 60), "red": (190, 60, 60)}
PIXELS = Preprocessing(mean=(120, 115, 105), std=(60, 58, 62), resize=18)


def photo(colour, seed):
    noise = np.random.default_rng(seed).normal(0, 25, (20, 24, 3))
    return encode(np.clip(noise + colour, 0, 255).astype(np.uint8))


def class_folders(folder, counts=(8, 8, 8), first=0):
    for index, ((name, colour), count) in enumerate(zip(COLOURS.items(), counts, strict=False)):
        for number in range(first, first + count):
            write(folder / name / f"{number}.png", photo(colour, [index, number]))
    return folder


def split_folders(folder, train=(8, 8, 8), val=(3, 3, 3)):
    class_folders(folder / "train", train)
    class_folders(folder / "val", val, first=100)
    return folder


def small_model(dropout=0.0, channels=3, preprocessing=PIXELS, random=False):
    """Unless `random`, it passes for pretrained."""
    net = Builder((channels, 16, 16))
    x = net.input
    for width in (8, 16, 32):
        x = net.conv(x, width, 3, stride=2, padding=1, norm=ops.BatchNorm(), activation=RELU)
    x = net.dropout(net.global_average_pool(x), dropout)
    graph = net.build(net.softmax(net.linear(x, 7, name="classifier")))
    return ModelSpec("small", graph, preprocessing, provenance=Provenance(random=random))


def weights_of(graph):
    return np.concatenate([x.ravel() for node in graph.nodes for x in node.weights.values()])
