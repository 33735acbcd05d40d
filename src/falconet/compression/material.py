"""What shrinking a model works from. No photo of a test split is in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from falconet.graph import Array, ModelSpec
from falconet.quantization import Calibration, calibrate
from falconet.quantization.comparison import Comparison
from falconet.runtime.model import Model
from falconet.training.detection.material import BoxMaterial
from falconet.training.material import Material
from falconet.vision.streams import Progress


@dataclass(frozen=True)
class Workshop:
    """`photos` are to train on, with or without labels, and the float32 `original` teaches.

    `inputs` are some of them as the network takes them, in batches of one, to measure it on.
    `judge` compares a compiled model with the original, on photos that are in neither.
    `epochs` is for each round of training: None leaves it to the recipe, and 0 forbids any.
    """

    original: ModelSpec
    photos: Material | BoxMaterial
    inputs: Sequence[Array]
    judge: Callable[[Model], Comparison]
    epochs: int | None = None
    seed: int = 0
    device: str | None = None
    threads: int | None = None
    on_step: Callable[[str], object] = lambda _: None
    progress: Progress = None
    most_views: int | None = None

    def within(self, views: int) -> "Workshop":
        """With each round of training cut to so many photos. What is measured already is kept."""
        shop = replace(self, most_views=views, epochs=self.epochs if views else 0)
        vars(shop)["calibration"] = self.calibration
        return shop

    @cached_property
    def calibration(self) -> Calibration:
        """The original's. Its plain int8 form is what a speedup is measured against."""
        spec = self.original
        return calibrate(spec.graph, self.inputs, spec.preprocessing, detector=spec.detector)
