"""From labelled photos to what a detector's trainable layers and its losses take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from falconet.data.box_records import BoxSample
from falconet.evaluation.classes import match_classes
from falconet.graph import Array, ModelSpec
from falconet.training.detection import views
from falconet.training.detection.objects import Objects
from falconet.training.detection.recipe import BoxRecipe
from falconet.training.hardware import Hardware
from falconet.training.photos import PhotoCache, normalised

# An object narrower than this many of the input's pixels cannot be seen, and is ignored.
_LEAST_SIDE = 1.0


@dataclass(frozen=True)
class Scenes:
    """Normalised pixels, and what each photo holds."""

    pixels: Tensor
    objects: list[Objects]


class SceneLoader:
    """`classes` are the data's. `class_id` gives each one's place among the model's."""

    def __init__(
        self, spec: ModelSpec, classes: Sequence[str], recipe: BoxRecipe, hardware: Hardware
    ) -> None:
        assert spec.preprocessing is not None
        self._preprocessing, self._recipe, self._hardware = spec.preprocessing, recipe, hardware
        self._channels, height, width = spec.graph.input_shape
        self._size = height, width
        self._cache = PhotoCache(self._size, recipe.settings.cache_mb * 10**6)
        self._fill = views.as_rgb(spec.preprocessing.mean, spec.preprocessing)
        self.class_id = {name: index for index, name in enumerate(spec.labels)}
        if not self.class_id.keys() >= set(classes):
            self.class_id = {name: min(ids) for name, ids in match_classes(spec, classes).items()}

    def load(
        self, samples: Sequence[BoxSample], seeds: Sequence[Sequence[int]] | None = None
    ) -> Callable[[], Scenes]:
        """Random views with `seeds`, and else whole photos. Calling the result waits for them."""
        loading = self._hardware.pool.map(self._scene, samples, seeds or [None] * len(samples))

        def finish() -> Scenes:
            pixels, objects = zip(*loading, strict=True)
            device = self._hardware.device
            batch = normalised(pixels, self._preprocessing, self._channels, device)
            return Scenes(batch, [each.to(device) for each in objects])

        return finish

    def _scene(self, sample: BoxSample, seed: Sequence[int] | None) -> tuple[Array, Objects]:
        fractions = sample.xyxy / (sample.size[::-1] * 2)
        present = np.ones(len(fractions), bool)
        view = views.View(self._cache[sample.path], sample.size, fractions, present)
        if seed is not None:
            changes, random = self._recipe.settings.augment or (), np.random.default_rng(seed)
            view = views.random_view(view, changes, self._recipe.strength, self._fill, random)
        pixels, xyxy = views.placed(view, self._size, self._preprocessing)
        # Only a validation photo can hold a class that training lacks.
        class_id = np.array([self.class_id.get(name, -1) for name in sample.labels], np.int64)
        ignored = sample.difficult | sample.crowd | (class_id < 0)
        ignored |= (xyxy[:, 2:] - xyxy[:, :2] < _LEAST_SIDE).any(1)
        learnt, boxes = view.present & ~ignored, xyxy.astype(np.float32)
        kept, ids, regions = map(
            torch.from_numpy, (boxes[learnt], class_id[learnt], boxes[ignored])
        )
        return pixels, Objects(kept, ids, regions, view.named)
