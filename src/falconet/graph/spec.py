"""A whole model: the graph, and what turns pixels into its input and its output into an answer."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from falconet.graph.anchors import AnchorGrid
from falconet.graph.graph import Graph

Precision = Literal["float32", "int8"]
Task = Literal["classify", "detect"]
ScoreKind = Literal["softmax", "sigmoid", "probabilities"]
BoxKind = Literal["offsets", "corners", "centres"]
Triple = tuple[float, float, float]

LUMA: Triple = (0.299, 0.587, 0.114)


class Letterbox(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The whole photo keeps its shape, at the centre or the top left. The rest is the colour
    `fill`, on the 0-255 scale in the network's channel order."""

    centred: bool
    fill: Triple


class Preprocessing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """From a photo to the network's input.

    The photo's short side is scaled to `resize` and its centre is cropped; with `resize=None` the
    whole photo is stretched to fit, and with a `Letterbox` it is padded. `mean` and `std` are on
    the 0-255 scale, in the network's channel order. A network with one input channel gets the
    photo's luma, under their first values. "linear" is "bilinear" without antialiasing.
    """

    mean: Triple
    std: Triple
    resize: int | Letterbox | None = None
    interpolation: Literal["bilinear", "bicubic", "linear"] = "bilinear"
    bgr: bool = False


class Detector(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """From a network's outputs to boxes.

    The first output has a row of `scores` for each candidate, and with `background` its first
    column is no class. The second has a row of four numbers, or four for each column of scores.
    Times `box_scale`, these are `boxes` in the input's pixels: "corners" (x1, y1, x2, y2),
    "centres" (x, y, width, height), or R-CNN's "offsets". Offsets correct the `anchors` or, without
    any, the regions in a third output.

    Each class's best `candidates` are clipped to the photo and pass NMS at `iou`. The best `limit`
    of all classes remain.
    """

    scores: ScoreKind
    background: bool
    boxes: BoxKind
    box_scale: tuple[float, float, float, float]
    anchors: tuple[AnchorGrid, ...] = ()
    iou: float = 0.45
    candidates: int = 400
    limit: int = 200

    def class_count(self, graph: Graph) -> int:
        return graph.output_shapes[0][-1] - self.background


class Provenance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where the weights came from. Random weights serve `run` and `bench`, and never an answer."""

    source: str = ""
    licence: str = ""
    random: bool = False


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """What a `.falconet` file holds.

    `labels` name the classes, and `label_ids` give each another key, such as its WordNet id. Either
    may be empty. Without `preprocessing`, a model runs on tensors only. Without a `detector` it
    classifies. A `compressed` model has few distinct weights, so its file and its exports hold
    them entropy coded.
    """

    name: str
    graph: Graph
    preprocessing: Preprocessing | None = None
    detector: Detector | None = None
    labels: tuple[str, ...] = ()
    label_ids: tuple[str, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)
    compressed: bool = False

    @property
    def task(self) -> Task:
        return "classify" if self.detector is None else "detect"

    @property
    def precision(self) -> Precision:
        return "int8" if self.graph.is_quantized else "float32"
