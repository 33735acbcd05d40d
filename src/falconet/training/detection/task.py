"""Teaching a detector: its batches, its loss, its validation and the file that it ends in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from falconet.data.box_records import BoxSample
from falconet.evaluation.boxes import EVAL_CONFIDENCE, score_detections
from falconet.formats.falconet_file import write_model
from falconet.graph.detection import detect
from falconet.graph.placement import place_photo
from falconet.runtime.model import class_labels
from falconet.training import surgery
from falconet.training.detection import criteria, losses
from falconet.training.detection.batches import SceneLoader, Scenes
from falconet.training.detection.material import BoxMaterial, teachers_boxes
from falconet.training.detection.objects import Objects
from falconet.training.detection.outputs import Reader
from falconet.training.detection.recipe import BoxRecipe
from falconet.training.detection.start import DetectorStart, last_filters, proposals_of
from falconet.training.detection.teacher import RowTeacher, lines_up
from falconet.training.frozen import Frozen
from falconet.training.hardware import Hardware
from falconet.training.loop import Network, Step
from falconet.training.module import GraphModule, Norm
from falconet.training.team import sum_over_team
from falconet.vision.results import Detections

_PLAIN_BATCH = 16
_PHOTOS_TO_SETTLE = 64


@dataclass(frozen=True)
class Batch:
    """`inputs` have been through the frozen layers. It is a `share` of the team's batch."""

    inputs: list[Tensor]
    objects: list[Objects]
    lesson: tuple[Tensor, Tensor] | None = None
    share: float = 1.0


class Detection:
    """A `Task`."""

    def __init__(
        self,
        origin: DetectorStart,
        material: BoxMaterial,
        recipe: BoxRecipe,
        hardware: Hardware,
        output: Path,
    ) -> None:
        self._origin, self._recipe, self._hardware, self._output = origin, recipe, hardware, output
        self._material, self._samples, self._seed = material, material.samples, recipe.settings.seed
        self._spec = spec = origin.spec
        assert spec.detector is not None
        graph, views = spec.graph, recipe.epochs * len(self)
        self._loader = SceneLoader(spec, material.classes, recipe, hardware)
        self._reader = Reader(spec.detector, hardware.device)
        self._criterion = criteria.choose(self._reader, origin.loss, proposals_of(graph))
        cut = graph.nodes[0].name
        if recipe.settings.freeze and origin.start == "pretrained":
            cut = surgery.early_layers_end(graph, origin.new_layers | last_filters(graph))
        self._early, self._body = surgery.split(graph, cut)
        self._frozen = Frozen(self._early, hardware, views)
        self._needs = graph.outputs + self._criterion.needs
        self._teacher: RowTeacher | None = None
        self._second_opinions: Sequence[BoxSample] = ()
        if material.teacher and lines_up(material.teacher, spec):
            self._teacher = RowTeacher(material.teacher, spec, hardware, views)
        elif material.teacher and material.labelled:
            paths = [sample.path for sample in material.train]
            self._second_opinions = teachers_boxes(
                material.teacher, paths, material.classes, hardware.threads
            )

    def __len__(self) -> int:
        return len(self._samples)

    def new_module(self) -> GraphModule:
        module = GraphModule(self._body)
        for node in self._body.nodes:
            if isinstance(norm := module.layer(node.name), Norm):
                norm.uses_batch = node.name in self._recipe.adapting
        return module

    def prepare(self, module: GraphModule) -> None:
        """Only whole pretrained layers come with statistics that fit them."""
        unknown = set(self._body.shapes)
        if self._origin.start == "pretrained":
            unknown &= self._origin.new_layers
        fixed = unknown - self._recipe.adapting
        if any(isinstance(module.layer(name), Norm) for name in fixed):
            self._settle(module, unknown)

    def load(self, step: Step) -> Callable[[], Batch]:
        seeds = [(self._seed, step.epoch, index, 1) for index in step.samples]
        # A teacher's boxes stand in for a photo's labels in every second epoch.
        samples = [
            self._second_opinions[index]
            if index < len(self._second_opinions) and (index + step.epoch) % 2
            else self._samples[index]
            for index in step.samples
        ]
        loading = self._loader.load(samples, seeds)

        def finish() -> Batch:
            scenes = loading()
            lesson = self._teacher(scenes.pixels) if self._teacher else None
            return replace(self._batch(scenes), lesson=lesson, share=step.share)

        return finish

    def cost(self, fraction: float) -> float:
        return 1.0

    def loss(self, network: Network, batch: Batch) -> Tensor:
        outputs = network(batch.inputs, self._needs, self._criterion.stand_ins(batch.objects))
        with torch.autocast(self._hardware.device.type, enabled=False):
            sums, counts = self._totals([output.float() for output in outputs], batch)
        if self._hardware.team.size > 1:
            # Objects are spread unevenly over the processes, so each divides by the team's count.
            counts = sum_over_team(counts)
        terms = sums / counts.clamp(min=1) / batch.share
        return terms.mean() if batch.lesson else terms.sum()

    def validate(self, module: GraphModule) -> tuple[float, float]:
        """In float32, as the saved model will run."""
        self._settle(module, self._recipe.adapting & self._body.shapes.keys())
        samples, totals = self._material.validation, []
        found: list[Detections] = []
        for batch in self._batches(samples):
            outputs = module(batch.inputs, self._needs)
            totals.append(torch.stack(self._totals(outputs, batch)))
            for own in zip(*outputs[: len(self._body.outputs)], strict=True):
                found.append(self._detections(own, samples[len(found)]))
        sums, counts = torch.stack(totals).sum(0)
        score = score_detections(samples, found, self._labels()).map
        return float((sums / counts.clamp(min=1)).sum()), score

    def keep(self, module: GraphModule) -> None:
        graph = surgery.join(self._early, module.to_graph())
        write_model(replace(self._spec, graph=graph), self._output)

    def _totals(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
        """For each of the losses, its sum over the batch and what that is to be divided by."""
        photos = []
        for index, (objects, *own) in enumerate(zip(batch.objects, *outputs, strict=True)):
            terms = self._criterion.terms(own, objects)
            if batch.lesson:
                ours = self._reader.logits(own[0]), self._reader.boxes(own[1])[:, 0]
                terms.append(losses.imitation(*ours, *(each[index] for each in batch.lesson)))
            photos.append(terms)
        by_loss = list(zip(*photos, strict=True))
        sums = torch.stack([torch.stack([loss for loss, _ in each]).sum() for each in by_loss])
        return sums, sums.new_tensor([float(sum(count for _, count in each)) for each in by_loss])

    def _labels(self) -> list[str]:
        """The model's classes, under the data's names for them."""
        names = {index: name for name, index in self._loader.class_id.items()}
        return [names.get(index, label) for index, label in enumerate(class_labels(self._spec))]

    def _detections(self, outputs: Sequence[Tensor], sample: BoxSample) -> Detections:
        (_, height, width), steps = self._early.input_shape, self._spec.preprocessing
        assert steps is not None
        place = place_photo(sample.size, (height, width), steps.resize)
        arrays = [output.numpy(force=True) for output in outputs]
        found = detect(arrays, self._reader.detector, sample.size, place, EVAL_CONFIDENCE)
        labels = self._labels()
        return Detections(*found, [labels[index] for index in found.class_id.tolist()])

    def _settle(self, module: GraphModule, names: set[str] | frozenset[str]) -> None:
        """On random views, as in training. Whole photos' statistics would bias the boxes' sizes."""
        order = np.random.default_rng(self._seed).permutation(len(self))[:_PHOTOS_TO_SETTLE]
        batches = self._batches([self._samples[index] for index in order], augmented=True)
        module.settle((batch.inputs for batch in batches), names)

    def _batches(self, samples: Sequence[BoxSample], augmented: bool = False) -> Iterator[Batch]:
        """In order, and of even size."""
        for part in np.array_split(np.arange(len(samples)), -(-len(samples) // _PLAIN_BATCH)):
            seeds = [(self._seed, index, 2) for index in part] if augmented else None
            yield self._batch(self._loader.load([samples[index] for index in part], seeds)())

    def _batch(self, scenes: Scenes) -> Batch:
        return Batch(self._frozen(scenes.pixels), scenes.objects)
