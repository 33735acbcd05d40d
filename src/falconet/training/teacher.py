"""A trained model that a student imitates, on the same views of the same photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from falconet.errors import FalconetError
from falconet.evaluation.classes import match_classes
from falconet.graph import Array, ModelSpec
from falconet.graph.passes import ends_in_probabilities, without_training_heads
from falconet.runtime.model import is_multi_label
from falconet.training.frozen import Frozen
from falconet.training.hardware import Hardware
from falconet.training.photos import normalised
from falconet.training.surgery import with_features


@dataclass(frozen=True)
class Lesson:
    """The teacher's logits, in the student's order of classes, and the features behind them."""

    logits: Tensor
    features: Tensor


class Teacher:
    """`classes` are the student's, matched by name. With none, it has the teacher's."""

    def __init__(
        self,
        spec: ModelSpec,
        classes: Sequence[str],
        multi_label: bool,
        hardware: Hardware,
        images: int,
    ) -> None:
        if is_multi_label(spec) != multi_label:
            many, one = ("the data", spec.name) if multi_label else (spec.name, "the data")
            raise FalconetError(f"{many} gives a photo several labels, but {one} gives it one")
        self._columns: slice | list[int] = slice(None)
        if classes:
            matches = match_classes(spec, classes)
            self._columns = [min(matches[name]) for name in classes]
        graph = without_training_heads(spec.graph)
        graph, features = with_features(graph, graph.outputs[0])
        self._network = Frozen(replace(graph, outputs=(*graph.outputs, features)), hardware, images)
        self._spec, self._device, self._multi_label = spec, hardware.device, multi_label
        self.size = graph.input_shape[1], graph.input_shape[2]
        (self.features,) = graph.shapes[features]

    def __call__(self, views: Sequence[Array]) -> Lesson:
        graph, preprocessing = self._spec.graph, self._spec.preprocessing
        assert preprocessing is not None
        batch = normalised(views, preprocessing, graph.input_shape[0], self._device)
        scores, features = self._network(batch)
        scores = scores.flatten(1)[:, self._columns]
        if self._multi_label:
            scores = torch.logit(scores, eps=1e-6)
        elif ends_in_probabilities(graph):
            scores = scores.clamp(min=1e-6).log()
        return Lesson(scores, functional.layer_norm(features, features.shape[1:]))
