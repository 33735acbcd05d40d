"""A whole model: the graph, and what turns pixels into its input and its output into an answer."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from falconet.graph.graph import Graph

Precision = Literal["float32", "int8"]
Task = Literal["classify"]
Triple = tuple[float, float, float]


class Preprocessing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """From a photo to the network's input.

    The photo's short side is scaled to `resize` and its centre is cropped; with `resize=None` the
    whole photo is stretched to fit. `mean` and `std` are on the 0-255 scale, in the network's
    channel order. A network with one input channel gets the photo's luma, under their first values.
    """

    mean: Triple
    std: Triple
    resize: int | None = None
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    bgr: bool = False


class Provenance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where the weights came from. Random weights serve `run` and `bench`, and never an answer."""

    source: str = ""
    licence: str = ""
    random: bool = False


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """What a `.falconet` file holds.

    `labels` name the classes, and `label_ids` give each another key, such as its WordNet id. Either
    may be empty. Without `preprocessing`, a model runs on tensors only.
    """

    name: str
    graph: Graph
    preprocessing: Preprocessing | None = None
    task: Task = "classify"
    labels: tuple[str, ...] = ()
    label_ids: tuple[str, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def precision(self) -> Precision:
        return "int8" if self.graph.is_quantized else "float32"
