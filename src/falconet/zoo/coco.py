"""COCO's categories, and the records of torchvision's detectors that were trained on them."""

from dataclasses import dataclass

from falconet.graph import Preprocessing
from falconet.zoo import layer_names
from falconet.zoo.weights import TORCHVISION

# Categories 1 to 90. Ten numbers were never used, but the networks have a score for each.
_CATEGORIES = """
    person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
    fire hydrant, N/A, stop sign, parking meter, bench, bird, cat, dog, horse, sheep,
    cow, elephant, bear, zebra, giraffe, N/A, backpack, umbrella, N/A, N/A,
    handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, bottle, N/A, wine glass, cup, fork, knife,
    spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
    cake, chair, couch, potted plant, bed, N/A, dining table, N/A, N/A, toilet,
    N/A, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster,
    sink, refrigerator, N/A, book, clock, vase, scissors, teddy bear, hair drier, toothbrush
"""
COCO_LABELS = tuple(name.strip() for name in _CATEGORIES.split(","))
COCO_IDS = tuple(str(number) for number in range(1, len(COCO_LABELS) + 1))


@dataclass(frozen=True)
class CocoWeights:
    """`map` is the publisher's figure on COCO's val2017, as a fraction."""

    source: str
    map: float
    renames: layer_names.Renames
    preprocessing: Preprocessing
    licence: str = "BSD-3-Clause"


COCO_WEIGHTS = {
    "ssd300": CocoWeights(
        f"{TORCHVISION}ssd300_vgg16_coco-b556d3b4.pth",
        0.251,
        layer_names.SSD300,
        Preprocessing((122.99925, 116.9991, 103.9992), (1.0, 1.0, 1.0), interpolation="linear"),
    ),
    "ssdlite320": CocoWeights(
        f"{TORCHVISION}ssdlite320_mobilenet_v3_large_coco-a79551df.pth",
        0.213,
        layer_names.SSDLITE320,
        Preprocessing((127.5, 127.5, 127.5), (127.5, 127.5, 127.5), interpolation="linear"),
    ),
}
