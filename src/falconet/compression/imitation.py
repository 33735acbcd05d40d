"""A classifier that keeps its own head, and learns to answer as its original does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from falconet.data import Sample
from falconet.graph import Array, ModelSpec
from falconet.graph.passes import final_curve, for_inference
from falconet.runtime.model import is_multi_label
from falconet.training import losses, surgery
from falconet.training.frozen import Frozen
from falconet.training.hardware import Hardware
from falconet.training.loop import Network, Step
from falconet.training.module import GraphModule
from falconet.training.photos import PhotoCache, augmented, normalised, stretched
from falconet.training.settings import Settings

_FEATURE_WEIGHT = 2.0


@dataclass(frozen=True)
class Batch:
    """`inputs` have been through the frozen layers. The rest is the original's."""

    inputs: list[Tensor]
    scores: Tensor
    features: Tensor


class Imitation:
    """Both see the same views, so no label is needed, and a mirror cannot make one wrong.

    The features behind the scores are imitated too. `kept` says which of the original's they are,
    where some are gone.
    """

    def __init__(
        self,
        spec: ModelSpec,
        original: ModelSpec,
        samples: Sequence[Sample],
        settings: Settings,
        hardware: Hardware,
        views: int,
        kept: Callable[[str], Array | slice],
    ) -> None:
        self._spec, self._samples, self._settings = spec, samples, settings
        self._hardware, self._multi_label = hardware, is_multi_label(spec)
        graph, teacher = spec.graph, for_inference(original.graph)
        self._size = graph.input_shape[1], graph.input_shape[2]
        self._cache = PhotoCache(self._size, settings.cache_mb * 10**6)
        ours, theirs = (surgery.last_filter(x, x.outputs[0]).inputs[0] for x in (graph, teacher))
        self._names, self._kept = (graph.outputs[0], ours), kept(theirs)
        self._teacher = Frozen(
            replace(teacher, outputs=(teacher.outputs[0], theirs)), hardware, views
        )
        cut = surgery.early_layers_end(graph, {ours}) if settings.freeze else graph.nodes[0].name
        self._early, self._body = surgery.split(graph, cut)
        self._frozen = Frozen(self._early, hardware, views)

    def __len__(self) -> int:
        return len(self._samples)

    def new_module(self) -> GraphModule:
        return GraphModule(self._body)

    def load(self, step: Step) -> Callable[[], Batch]:
        settings, preprocessing = self._settings, self._spec.preprocessing
        assert preprocessing is not None

        def view(index: int) -> Array:
            random = np.random.default_rng((settings.seed, step.epoch, index))
            photo = augmented(
                self._cache[self._samples[index].path], settings.augment or (), random
            )
            return stretched(photo, self._size)

        views = self._hardware.pool.map(view, step.samples)

        def finish() -> Batch:
            channels = self._early.input_shape[0]
            pixels = normalised(list(views), preprocessing, channels, self._hardware.device)
            scores, features = self._teacher(pixels)
            return Batch(self._frozen(pixels), scores, features[:, self._kept])

        return finish

    def loss(self, network: Network, batch: Batch) -> Tensor:
        scores, features = (each.float() for each in network(batch.inputs, self._names))
        ours, theirs = self._logits(scores), self._logits(batch.scores)
        loss = losses.distillation_loss(
            ours, theirs, self._multi_label or ours.shape[1] == 1
        ).mean()
        if features.shape != batch.features.shape:
            return loss
        error = (features - batch.features).square().mean() / (batch.features.var() + 1e-12)
        return loss + _FEATURE_WEIGHT * error

    def _logits(self, scores: Tensor) -> Tensor:
        scores, curve = scores.flatten(1), final_curve(self._spec.graph)
        if curve == "sigmoid":
            return torch.logit(scores, eps=1e-6)
        return (scores + 1e-9).log() if curve == "softmax" else scores
