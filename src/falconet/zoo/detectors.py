"""The zoo's detectors by name, with random weights or with COCO's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from falconet.errors import FalconetError
from falconet.graph import Builder, Graph, ModelSpec, Provenance
from falconet.graph.ops import Pair
from falconet.zoo.coco import COCO_IDS, COCO_LABELS, COCO_WEIGHTS
from falconet.zoo.faster_rcnn import PUBLISHED_SIZE, faster_rcnn
from falconet.zoo.pretrained import with_checkpoint, with_converted_weights
from falconet.zoo.published_ssd import L2_SCALE, reduced_mobilenet_v3, ssd300, ssd512, ssdlite320
from falconet.zoo.random_weights import RANDOM, random_model
from falconet.zoo.registry import ImageSize, check_width, image_size
from falconet.zoo.ssd import ssd
from falconet.zoo.weights import Recipe

_VOC_CLASSES = 20


class Design(Protocol):
    def __call__(
        self, classifier: ModelSpec, size: Pair, labels: Sequence[str], *, seed: int | None
    ) -> ModelSpec: ...


@dataclass(frozen=True)
class DetectorNetwork:
    """`define` puts new layers on a classifier. The rest is what it has unless told otherwise."""

    define: Design
    size: Pair
    backbone: str
    classes: int


DETECTORS = {
    "ssd": DetectorNetwork(ssd, (320, 320), "mobilenet_v2", _VOC_CLASSES),
    "ssd300": DetectorNetwork(ssd300, (300, 300), "vgg16", len(COCO_LABELS)),
    "ssd512": DetectorNetwork(ssd512, (512, 512), "vgg16", len(COCO_LABELS)),
    "ssdlite320": DetectorNetwork(ssdlite320, (320, 320), "mobilenet_v3_large", len(COCO_LABELS)),
    "faster_rcnn": DetectorNetwork(faster_rcnn, PUBLISHED_SIZE, "mobilenet_v2", _VOC_CLASSES),
}


def random_detector(
    name: str,
    backbone: str | ModelSpec | None = None,
    width: float = 1.0,
    imgsz: ImageSize | None = None,
    seed: int | None = 0,
) -> ModelSpec:
    """For `run` and `bench`. With `seed=None` the weights are placeholders, for counting."""
    network = DETECTORS[name]
    size = network.size if imgsz is None else image_size(imgsz)
    is_published = backbone is None and name in COCO_WEIGHTS
    if name == "ssdlite320" and backbone is None:
        graph = reduced_mobilenet_v3(Builder((3, 224, 224), seed), check_width(width), 1)
        backbone = ModelSpec(network.backbone, graph, Recipe().at((224, 224)))
    elif not isinstance(backbone, ModelSpec):
        backbone = random_model(backbone or network.backbone, width, seed=seed)
    spec = network.define(backbone, size, [""] * network.classes, seed=seed)
    preprocessing = COCO_WEIGHTS[name].preprocessing if is_published else spec.preprocessing
    return replace(spec, preprocessing=preprocessing, labels=(), provenance=RANDOM)


def coco_detector(name: str, imgsz: ImageSize | None = None) -> ModelSpec:
    """The network with torchvision's weights, which are downloaded and converted once."""
    record = COCO_WEIGHTS[name]
    spec = replace(
        random_detector(name, imgsz=imgsz, seed=None),
        labels=COCO_LABELS,
        label_ids=COCO_IDS,
        provenance=Provenance(record.source, record.licence),
    )
    return with_converted_weights(spec, record.renames, lambda: _download(name, spec.graph))


def _download(name: str, graph: Graph) -> Graph:
    from falconet.formats.checkpoint import fetch_from_torchvision

    record = COCO_WEIGHTS[name]
    tensors = fetch_from_torchvision(record.source)
    if L2_SCALE in graph.shapes:
        if (scale := tensors.pop("backbone.scale_weight", None)) is None:
            raise FalconetError(f"{record.source} has no backbone.scale_weight")
        tensors[f"{L2_SCALE}.value"] = scale.reshape(-1, 1, 1) / math.sqrt(scale.size)
    return with_checkpoint(graph, tensors, record.renames, record.source)
