"""Photos of coloured blocks, and a backbone that learns to find them in a moment."""

import numpy as np
from support.pictures import encode, write
from support.training import PIXELS

from falconet.graph import RELU, Builder, ModelSpec, Provenance, ops

BLOCKS = {"blue": (30, 60, 230), "red": (230, 40, 40)}


def block_photo(seed, count, size=(48, 64), sides=(12, 22)):
    """Pixels and (label, x1, y1, x2, y2) rows. Each block has a column of the photo to itself."""
    random = np.random.default_rng(seed)
    pixels, rows = random.integers(100, 150, (*size, 3), np.uint8), []
    for index in range(count):
        label, room = random.choice(list(BLOCKS)), size[1] // count
        height, width = random.integers(*sides, 2, endpoint=True)
        top, left = random.integers(size[0] - height), index * room + random.integers(room - width)
        pixels[top : top + height, left : left + width] = BLOCKS[label]
        rows.append((label, left, top, left + width, top + height))
    return pixels, rows


def block_data(folder, train=(2,) * 16, val=(2,) * 6, **options):
    """A YOLO data set, with as many blocks in each photo as given."""
    for part, (split, counts) in enumerate({"train": train, "val": val}.items()):
        for number, count in enumerate(counts):
            pixels, rows = block_photo([part, number], count, **options)
            write(folder / "images" / split / f"{split}{number}.png", encode(pixels))
            height, width = pixels.shape[:2]
            lines = [
                f"{list(BLOCKS).index(label)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
                f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
                for label, x1, y1, x2, y2 in rows
            ]
            write(folder / "labels" / split / f"{split}{number}.txt", "".join(lines).encode())
    write(folder / "data.yaml", b"train: images/train\nval: images/val\nnames: [blue, red]\n")
    return folder


def small_backbone(random=False):
    """Unless `random`, it passes for pretrained."""
    net = Builder((3, 32, 32))
    x = net.input
    for width in (12, 16, 24, 24):
        x = net.conv(x, width, 3, stride=2, padding=1, norm=ops.BatchNorm(), activation=RELU)
    graph = net.build(net.linear(net.global_average_pool(x), 7, name="classifier"))
    return ModelSpec("small", graph, PIXELS, provenance=Provenance(random=random))
