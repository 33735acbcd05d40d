"""How a detector's settings that are not given follow from the model and the data."""

import math
from dataclasses import dataclass

from falconet.graph import Graph, Node, ops
from falconet.training.detection import views
from falconet.training.detection.start import DetectorStart
from falconet.training.recipe import PHOTOS_TO_ADAPT, Start
from falconet.training.settings import Settings

# Input pixels to see in all, and the fewest and the most epochs to spend on that.
_LENGTH = {
    "pretrained": (1e9, 12, 64),
    "thinned": (2e9, 24, 128),
    "scratch": (5e9, 60, 320),
}
LEARNING_RATE = 8e-3
# The share of that rate for the layers that are not new.
_PACE = {"pretrained": 0.08, "thinned": 0.25, "scratch": 0.5}
# The most inputs with which a filter that no batch norm steadies bears the full rate. A hidden
# one bears less, since a ReLU that is pushed shut stays so.
_HEAD_INPUTS, _HIDDEN_INPUTS = 192, 64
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
        if is_pretrained and photos < PHOTOS_TO_ADAPT:
            adapting -= old
        strength = views.PUBLISHED if origin.loss == "multibox" else views.GENTLE
        paces = {
            node.name: _pace(graph, node, origin.start if node.name in old else None)
            for node in graph.nodes
        }
        return BoxRecipe(settings, epochs, strength, frozenset(adapting), paces)

    @property
    def spacing(self) -> int:
        """Validation takes about as long as half an epoch on a small data set."""
        return min(max(self.epochs // _VALIDATIONS, 1), _MOST_SPACING)


def _pace(graph: Graph, node: Node, start: Start | None) -> float:
    """A layer's share of the rate. One that is new has no `start`."""
    pace, reader = _PACE[start] if start else 1.0, graph.only_reader(node.name)
    after = reader.op if reader else None
    if not isinstance(node.op, ops.Conv | ops.Linear) or isinstance(after, ops.BatchNorm):
        return pace
    # Adam moves all of a filter's weights at once, so its output moves by their number.
    is_hidden = node.op.activation or isinstance(after, ops.Activate)
    steady = _HIDDEN_INPUTS if is_hidden else _HEAD_INPUTS
    return min(
        pace / 4 if start == "pretrained" else pace,
        1 / math.ceil(node.weights["weight"][0].size / steady),
    )


def default_epochs(origin: DetectorStart, photos: int) -> int:
    pixels, fewest, most = _LENGTH[origin.start]
    each = photos * math.prod(origin.spec.graph.input_shape[1:])
    return min(max(round(pixels / each), fewest), most)


def default_batch(photos: int, processes: int) -> int:
    """Each photo holds many examples, so small batches do, and they give more steps."""
    return max(min(photos // 128, 16 * processes), 4, processes)
