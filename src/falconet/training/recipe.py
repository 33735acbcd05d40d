"""How the settings that are not given follow from the model and the data."""

from dataclasses import dataclass
from typing import Literal

from falconet.graph import Graph, ops
from falconet.training.settings import Settings
from falconet.training.surgery import runs_at

# Whole pretrained weights, some of their channels, or random ones.
Start = Literal["pretrained", "thinned", "scratch"]

# Photos to see in all, and the most epochs to spend on that.
_LENGTH = {"pretrained": (54_000, 30), "thinned": (60_000, 60), "scratch": (150_000, 100)}
_FEWEST_EPOCHS = {"pretrained": 4, "thinned": 10, "scratch": 30}
# At a batch of 32, with batches normalised and without.
_RATE = {"pretrained": (2e-3, 2e-4), "thinned": (3e-3, 5e-4), "scratch": (3e-3, 5e-4)}
# Up to what fraction of the run each share of the image's side is used.
_GROWTH = ((0.3, 4 / 7), (0.6, 5 / 7), (1.0, 6 / 7))
_SMALLEST_SIDE = 96
# A smaller batch's statistics are too noisy to normalise by.
_SMALLEST_NORMALISED_BATCH = 4
PHOTOS_TO_ADAPT = 1000
_EPOCHS_TO_MEMORISE = 8
# A run that drops at random bears a higher rate.
_DROPPING_RATE = 3e-3


@dataclass(frozen=True)
class Recipe:
    """The settings, with what follows from them."""

    start: Start
    epochs: int
    normalises_by_batch: bool
    settings: Settings

    @property
    def drops_at_random(self) -> bool:
        return self.normalises_by_batch and would_memorise(self.start, self.epochs)


def would_memorise(start: Start, epochs: int) -> bool:
    """Whole pretrained weights soon know the photos by heart. Until then, noise only slows them."""
    return start == "pretrained" and epochs >= _EPOCHS_TO_MEMORISE


def default_epochs(start: Start, photos: int) -> int:
    views, most = _LENGTH[start]
    return min(max(round(views / photos), _FEWEST_EPOCHS[start]), most)


def default_batch(photos: int, processes: int) -> int:
    """A small data set gets small batches, and so enough steps."""
    return max(min(photos // 8, 32 * processes), 8, processes)


def normalises_by_batch(start: Start, settings: Settings, photos: int, batch: int) -> bool:
    """Pretrained layers expect their own statistics, and take many photos to adapt to others."""
    if start == "pretrained" and settings.freeze and photos < PHOTOS_TO_ADAPT:
        return False
    return photos // -(-photos // batch) >= _SMALLEST_NORMALISED_BATCH


def default_learning_rate(
    start: Start, graph: Graph, batch: int, by_batch: bool, epochs: int
) -> float:
    has_norms = any(isinstance(node.op, ops.BatchNorm) for node in graph.nodes)
    normalised = has_norms and by_batch
    drops = normalised and would_memorise(start, epochs)
    return float((_DROPPING_RATE if drops else _RATE[start][not normalised]) * (batch / 32) ** 0.5)


def growing_sizes(graph: Graph) -> list[tuple[float, ops.Pair]]:
    """The image size up to each fraction of the run.

    Small images teach nearly as much for far less. Even the last are a little smaller than the
    model's own, because a crop makes things look larger than the whole photo will.
    """
    _, height, width = graph.input_shape
    stages = []
    for until, share in _GROWTH:
        rows, columns = (
            min(max(32 * round(side * share / 32), _SMALLEST_SIDE), side)
            for side in (height, width)
        )
        stages.append((until, (rows, columns) if runs_at(graph, (rows, columns)) else None))
    return [(until, size or (height, width)) for until, size in stages]
