"""What `inspect` finds. The JSON, the tables and the page are all made from these."""

from dataclasses import dataclass
from typing import Literal

from falconet.graph import Precision

LayerKind = Literal[
    "convolution", "pointwise", "depthwise", "linear", "pool", "arithmetic", "movement"
]


@dataclass(frozen=True)
class Layer:
    """A layer as it runs, with its batch norm, residual sum and activation folded in.

    `receptive_field` leaves out paths through a global pool or a fully connected layer, which
    `sees_whole_image` reports. `live_bytes` is all the activations held while the layer runs.
    """

    name: str
    kind: LayerKind
    operation: str
    inputs: tuple[str, ...]
    shape: tuple[int, ...]
    parameters: int
    mult_adds: int
    receptive_field: tuple[int, int] | None
    sees_whole_image: bool
    weight_precision: Precision | None
    weight_bytes: int
    activation_bytes: int
    live_bytes: int
    time_ms: float | None = None
    time_share: float | None = None
    peak_share: float | None = None


@dataclass(frozen=True)
class MapBoxes:
    """A detector's default boxes on one feature map. Pairs are (height, width), in input pixels."""

    cells: tuple[int, int]
    step: tuple[float, float]
    sizes: tuple[tuple[float, float], ...]
    boxes: int


@dataclass(frozen=True)
class Inspection:
    """One model at one width, size and precision. The fields from `latency_ms` to
    `random_weights` need a profile, and the last two a detector with default boxes or anchors.

    `peak_share` is the time that the mult-adds would take at the core's peak, over the time taken.
    `multiply_peak` is that peak for each precision in use, in mult-adds a second.
    `random_weights` says whether the network was timed with those in place of trained ones.
    """

    model: str
    width: float | None
    precision: Precision
    input_shape: tuple[int, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    parameters: int
    mult_adds: int
    receptive_field: tuple[int, int] | None
    weight_bytes: int
    peak_activation_bytes: int
    layers: tuple[Layer, ...]
    latency_ms: float | None = None
    peak_share: float | None = None
    multiply_peak: dict[Precision, float] | None = None
    workspace_bytes: int | None = None
    target: str | None = None
    random_weights: bool | None = None
    default_boxes: int | None = None
    feature_maps: tuple[MapBoxes, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """Several models, widths, sizes or precisions, in the order given."""

    models: tuple[Inspection, ...]
