"""How a detector's settings that are not given follow from the model and the data."""

import math
from dataclasses import dataclass

from falconet.graph import ops
from falconet.training.detection import views
from falconet.training.detection.start import DetectorStart
from falconet.training.settings import Settings

# Input pixels to see in all, and the fewest and the most epochs to spend on that.
_LENGTH = {
    "pretrained": (1.2e9, 12, 80),
    "thinned": (2.4e9, 24, 160),
    "scratch": (6e9, 60, 300),
}
# At a batch of 4.
_RATE = 8e-3
# Of that rate, for pretrained layers and for any that no batch norm keeps steady.
_GENTLE_PACE = 0.04
_PHOTOS_TO_ADAPT = 1000
_VALIDATIONS, _MOST_SPACING = 8, 5


@dataclass(frozen=True)
class BoxRecipe:
    """The norms in `adapting` use each batch's statistics. `paces` are shares of the rate."""

    settings: Settings
    epochs: int
    strength: views.Strength
    adapting: frozenset[str]
    paces: dict[str, float]

    @staticmethod
    def of(
        origin: DetectorStart, settings: Settings, photos: int, batch: int, epochs: int
    ) -> "BoxRecipe":
        graph, is_pretrained = origin.spec.graph, origin.start == "pretrained"
        old = {node.name for node in graph.nodes} - origin.new_layers
        norms = {node.name for node in graph.nodes if isinstance(node.op, ops.BatchNorm)}
        # A map of one cell needs several photos to have any statistics.
        smallest_batch = photos // math.ceil(photos / batch)
        adapting = {x for x in norms if smallest_batch * math.prod(graph.shapes[x][1:]) >= 4}
        if is_pretrained and photos < _PHOTOS_TO_ADAPT:
            adapting -= old
        gentle = old if is_pretrained else set()
        if (not norms - origin.new_layers and not is_pretrained) or not norms:
            gentle = set(graph.shapes)
        strength = views.PUBLISHED if origin.loss == "multibox" else views.GENTLE
        paces = dict.fromkeys(gentle, _GENTLE_PACE)
        return BoxRecipe(settings, epochs, strength, frozenset(adapting), paces)

    @property
    def spacing(self) -> int:
        """Validation takes about as long as half an epoch on a small data set."""
        return min(max(self.epochs // _VALIDATIONS, 1), _MOST_SPACING)


def default_epochs(origin: DetectorStart, photos: int) -> int:
    pixels, fewest, most = _LENGTH[origin.start]
    each = photos * math.prod(origin.spec.graph.input_shape[1:])
    return min(max(round(pixels / each), fewest), most)


def default_batch(photos: int, processes: int) -> int:
    """Each photo holds many examples, so small batches do, and they give more steps."""
    return max(min(photos // 128, 16 * processes), 4, processes)


def default_learning_rate(batch: int) -> float:
    return _RATE * math.sqrt(batch / 4)
