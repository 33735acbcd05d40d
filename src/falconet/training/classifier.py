"""Teaching a classifier: its batches, its loss, its validation and the file that it ends in."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from falconet.data import Sample
from falconet.evaluation.average_precision import mean_average_precision
from falconet.formats.falconet_file import write_model
from falconet.graph import SIGMOID, Array, Graph, ModelSpec, Node, ops
from falconet.training import losses, surgery
from falconet.training.dropping import Dropping
from falconet.training.frozen import Frozen
from falconet.training.hardware import Hardware
from falconet.training.loop import Network, Step
from falconet.training.material import Material
from falconet.training.module import GraphModule, StandIns
from falconet.training.photos import PhotoCache, augmented, normalised, stretched
from falconet.training.recipe import Recipe, growing_sizes
from falconet.training.teacher import Lesson, Teacher

_AUXILIARY_WEIGHT = 0.3
_FEATURE_WEIGHT = 4.0
_PLAIN_BATCH = 32
_PHOTOS_TO_SETTLE = 256
_PHOTOS_TO_FIT_HEAD = 1024


@dataclass(frozen=True)
class Batch:
    """`inputs` have been through the frozen layers. `truth` counts where a photo is `labelled`.

    A mirror may turn one class into another, so the labels of `mirrored` photos teach a head of
    their own, which is not saved. The layers below learn from both.
    """

    inputs: Tensor
    truth: Tensor
    labelled: Tensor
    mirrored: Tensor
    lesson: Lesson | None
    stand_ins: StandIns


class Classification:
    """A `Task`. `spec` is the model to be, with new heads that give logits."""

    def __init__(
        self, spec: ModelSpec, material: Material, recipe: Recipe, hardware: Hardware, output: Path
    ) -> None:
        self._spec, self._recipe, self._hardware, self._output = spec, recipe, hardware, output
        self._data = data = material.photos
        self._samples, self._multi_label = material.samples, material.multi_label
        self._labelled = {*data.train, *data.validation} if data.classes else set()
        self._settings, views = recipe.settings, recipe.epochs * len(self)
        self._teacher = None
        if material.teacher:
            self._teacher = Teacher(
                material.teacher, data.classes, self._multi_label, hardware, views
            )
        graph = spec.graph
        self._size = graph.input_shape[1], graph.input_shape[2]
        self._stages = growing_sizes(graph) if self._settings.grow else [(1.0, self._size)]
        self._cache = PhotoCache(
            max(self._size, self._teacher.size if self._teacher else (0, 0)),
            self._settings.cache_mb * 10**6,
        )
        freezes = self._settings.freeze and recipe.start == "pretrained"
        cut = surgery.early_layers_end(graph) if freezes else graph.nodes[0].name
        self._early, self._body = surgery.split(graph, cut)
        self._frozen = Frozen(self._early, hardware, views)
        self._head = graph[graph.outputs[0]]
        self._mirrors = "mirror" in (self._settings.augment or ())
        self._dropping = None
        if recipe.drops_at_random:
            self._dropping = Dropping(self._body, self._head.inputs[0])

    def __len__(self) -> int:
        return len(self._samples)

    def new_module(self) -> GraphModule:
        """The layers that learn, then the mirror's head and a guess at the teacher's features."""
        graph = self._body
        extra = {"mirror": len(self._spec.labels)} if self._mirrors else {}
        for name, size in (
            extra | ({"hint": self._teacher.features} if self._teacher else {})
        ).items():
            graph = surgery.append_linear(graph, name, self._head.inputs[0], size)
            graph = replace(
                graph, auxiliary_outputs=(*graph.auxiliary_outputs, graph.nodes[-1].name)
            )
        module = GraphModule(graph)
        for norm in module.norms:
            norm.uses_batch = self._recipe.normalises_by_batch
        return module

    def prepare(self, module: GraphModule) -> None:
        size, pretrained = self._stages[0][1], self._recipe.start == "pretrained"
        # Only whole pretrained weights come with statistics that fit them.
        if self._recipe.normalises_by_batch == pretrained:
            self._settle(module, size)
        if pretrained:
            self._fit_head(module, self._head.name, size)
        if pretrained and self._mirrors:
            head = module.graph.nodes[len(self._body.nodes)]
            self._fit_head(module, head.name, size, mirrored=True)

    def _fit_head(
        self, module: GraphModule, head: str, size: ops.Pair, mirrored: bool = False
    ) -> None:
        features, targets = [], []
        photos = self._some(max(_PHOTOS_TO_FIT_HEAD, 16 * len(self._spec.labels)))
        with torch.no_grad(), self._hardware.mixed_precision():
            for batch in self._plain(photos, size, answers=True, mirrored=mirrored):
                features += module.eval()(batch.inputs, self._head.inputs)
                targets.append(self._targets(batch))
        fitted = losses.fit_head(torch.cat(features).float(), torch.cat(targets), self._multi_label)
        for role, values in zip(("weight", "bias"), fitted, strict=True):
            module.weights(head)[role].detach().copy_(values)

    def load(self, step: Step) -> Callable[[], Batch]:
        seeds = [(self._settings.seed, step.epoch, index, 1) for index in step.samples]
        samples = [self._samples[index] for index in step.samples]
        mirrored = [self._mirrors and (step.epoch + index) % 2 == 1 for index in step.samples]
        return self._load(samples, self._size_at(step.fraction), self._teacher, mirrored, seeds)

    def cost(self, fraction: float) -> float:
        return math.prod(self._size_at(fraction))

    def loss(self, network: Network, batch: Batch) -> Tensor:
        outputs = [output.float() for output in network(batch.inputs, stand_ins=batch.stand_ins)]
        lesson, total = batch.lesson, torch.zeros_like(batch.labelled)
        if lesson:
            total += _FEATURE_WEIGHT * (outputs.pop() - lesson.features).square().mean(1)
        mirrors = outputs.pop() if self._mirrors else outputs[0]
        for index, logits in enumerate(outputs):
            own = torch.where(batch.mirrored[:, None], mirrors, logits)
            loss = losses.label_loss(own, batch.truth, self._multi_label)
            if lesson:
                taught = losses.distillation_loss(logits, lesson.logits, self._multi_label)
                loss = torch.lerp(taught, loss, batch.labelled / 2)
            total += loss * (_AUXILIARY_WEIGHT if index else 1)
        return total.mean()

    def validate(self, module: GraphModule) -> tuple[float, float]:
        """In float32, as the saved model will run."""
        if self._recipe.normalises_by_batch:
            self._settle(module, self._size)
        batches = self._plain(self._data.validation, self._size, answers=True)
        pairs = [(module(batch.inputs)[0], self._targets(batch)) for batch in batches]
        logits, targets = (torch.cat(parts).cpu() for parts in zip(*pairs, strict=True))
        loss = float(losses.cross_entropy(logits, targets, self._multi_label).mean())
        if not self._multi_label:
            return loss, float((logits.argmax(1) == targets.argmax(1)).double().mean())
        if not self._data.classes:
            return loss, float(((logits > 0) == (targets > 0.5)).double().mean())
        return loss, mean_average_precision(logits.numpy(), targets.numpy() > 0.5)

    def keep(self, module: GraphModule) -> None:
        body = replace(self._body, nodes=module.to_graph().nodes[: len(self._body.nodes)])
        graph = surgery.join(self._early, body)
        write_model(replace(self._spec, graph=_finished(graph, self._multi_label)), self._output)

    def _size_at(self, fraction: float) -> ops.Pair:
        return next(size for until, size in self._stages if fraction < until)

    def _some(self, count: int) -> list[Sample]:
        order = np.random.default_rng(self._settings.seed).permutation(len(self))
        return [self._samples[index] for index in order[:count]]

    def _settle(self, module: GraphModule, size: ops.Pair) -> None:
        module.settle(batch.inputs for batch in self._plain(self._some(_PHOTOS_TO_SETTLE), size))

    def _targets(self, batch: Batch) -> Tensor:
        if batch.lesson is None:
            return batch.truth
        taught = losses.probabilities(batch.lesson.logits, self._multi_label)
        return torch.lerp(taught, batch.truth, batch.labelled[:, None])

    def _plain(
        self,
        samples: Sequence[Sample],
        size: ops.Pair,
        answers: bool = False,
        mirrored: bool = False,
    ) -> Iterator[Batch]:
        """Whole photos, in even batches. `answers` has the teacher see to unlabelled ones."""
        count = math.ceil(len(samples) / _PLAIN_BATCH)
        for part in (samples[first::count] for first in range(count)):
            asks = answers and not self._labelled.issuperset(part)
            yield self._load(part, size, self._teacher if asks else None, [mirrored] * len(part))()

    def _load(
        self,
        samples: Sequence[Sample],
        size: ops.Pair,
        teacher: Teacher | None,
        mirrored: list[bool],
        seeds: Sequence[Sequence[int]] | None = None,
    ) -> Callable[[], Batch]:
        preprocessing, device = self._spec.preprocessing, self._hardware.device
        assert preprocessing is not None

        def view(index: int) -> list[Array]:
            photo = self._cache[samples[index].path]
            if mirrored[index]:
                photo = ImageOps.mirror(photo)
            if seeds:
                photo = augmented(
                    photo, self._settings.augment or (), np.random.default_rng(seeds[index])
                )
            return [
                stretched(photo, each) for each in ([size, teacher.size] if teacher else [size])
            ]

        views = self._hardware.pool.map(view, range(len(samples)))

        def finish() -> Batch:
            own, *teachers = zip(*views, strict=True)
            pixels = normalised(own, preprocessing, self._early.input_shape[0], device)
            labelled = [sample in self._labelled for sample in samples]
            truth = np.zeros((len(samples), len(self._spec.labels)), np.float32)
            for row in np.flatnonzero(labelled).tolist():
                truth[row, list(self._data.class_ids(samples[row]))] = 1
            stand_ins: StandIns = {}
            if seeds and self._dropping:
                stand_ins = self._dropping.stand_ins(self._dropping.factors(seeds).to(device))
            return Batch(
                self._frozen(pixels)[0],
                torch.from_numpy(truth).to(device),
                pixels.new_tensor(labelled),
                torch.tensor(mirrored, device=device),
                teacher(*teachers) if teacher else None,
                stand_ins,
            )

        return finish


def _finished(graph: Graph, multi_label: bool) -> Graph:
    if not multi_label:
        return graph
    graph = surgery.append(graph, Node("sigmoid", ops.Activate(SIGMOID), graph.outputs))
    return replace(graph, outputs=(graph.nodes[-1].name,))
