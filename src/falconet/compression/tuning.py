"""Short training that mends a shrunk model, with its original as the teacher."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from falconet.compression.imitation import Imitation
from falconet.compression.material import Workshop
from falconet.graph import Array, ModelSpec
from falconet.training.checkpoint import Record
from falconet.training.detection.material import BoxMaterial
from falconet.training.detection.recipe import BoxRecipe
from falconet.training.detection.start import DetectorStart
from falconet.training.detection.task import Detection
from falconet.training.detection.views import GENTLE
from falconet.training.hardware import open_hardware
from falconet.training.loop import Loop, Network, Step
from falconet.training.module import GraphModule, Inputs, StandIns
from falconet.training.settings import DEFAULT_BOX_AUGMENTATIONS, Settings

USUAL_RATE = 2e-3
_BATCH, _BOX_BATCH = 16, 4
_AUGMENTATIONS = frozenset({"crop", "light", "flip"})
_PHOTOS_TO_GAUGE = 8

Constraint = Callable[[GraphModule], None]


def fine_tune(
    spec: ModelSpec,
    shop: Workshop,
    *,
    views: int,
    learning_rate: float | None = None,
    constrain: Constraint | None = None,
    stand_ins: Callable[[GraphModule], StandIns] | None = None,
    freeze: bool = True,
    kept: Callable[[str], Array | slice] = lambda _: slice(None),
) -> ModelSpec:
    """The same float layers, after about `views` photos, or the workshop's epochs.

    `learning_rate` is a share of each filter's own size. `constrain` may change the weights before
    each step and after the last, and `stand_ins` run in place of layers. With `freeze`, the early
    layers are left alone, and the module lacks them. `kept` gives the channels of one of the
    original's tensors that are still there.
    """
    photos = shop.photos
    count = len(photos.samples)
    views = views if shop.epochs is None else shop.epochs * count
    if (views := min(views, shop.most_views or views)) < 1:
        return spec
    epochs = max(round(views / count), 1)
    settings = Settings(augment=_AUGMENTATIONS, freeze=freeze, seed=shop.seed)
    with (
        open_hardware(shop.device, shop.threads) as hardware,
        tempfile.TemporaryDirectory() as home,
    ):
        task: Imitation | Detection
        if isinstance(photos, BoxMaterial):
            settings = replace(settings, augment=frozenset(DEFAULT_BOX_AUGMENTATIONS))
            recipe = BoxRecipe(settings, epochs, GENTLE, frozenset(), {})
            origin = DetectorStart.of(spec, "pretrained")
            task, batch = Detection(origin, photos, recipe, hardware, Path(home)), _BOX_BATCH
        else:
            task = Imitation(spec, shop.original, photos.samples, settings, hardware, views, kept)
            batch = _BATCH
        module = task.new_module().to(hardware.device)
        for norm in module.norms:
            norm.uses_batch = False
        mending = _Mending(
            task,
            np.random.default_rng(shop.seed).permutation(count)[:views].tolist(),
            module,
            _paces(spec, module, shop.inputs[:_PHOTOS_TO_GAUGE]),
            constrain,
            stand_ins(module) if stand_ins else {},
        )
        record = Record({}, epochs, learning_rate or USUAL_RATE)
        checkpoint = Path(home, "checkpoint")
        loop = Loop(module, mending, hardware, record, checkpoint, batch=batch, seed=shop.seed)
        loop.run(progress=shop.progress)
        mending.finish_step()
    learned = {node.name: node for node in module.to_graph().nodes if node.weights}
    nodes = tuple(learned.get(node.name, node) for node in spec.graph.nodes)
    return replace(spec, graph=replace(spec.graph, nodes=nodes))


@torch.no_grad()
def _paces(spec: ModelSpec, module: GraphModule, inputs: Sequence[Array]) -> dict[Tensor, Tensor]:
    """The size of each filter, and for a bias that of its channel's values.

    Folded batch norms leave channels of very different scales, which no one step size suits.
    """
    names = [node.name for node in module.graph.nodes if node.weights]
    whole, squares = GraphModule(spec.graph).eval(), dict.fromkeys(names, torch.zeros(1))
    for batch in inputs:
        for name, values in zip(names, whole(torch.from_numpy(batch), names), strict=True):
            squares[name] = squares[name] + _row_squares(values[0]) / len(inputs)
    return {
        weights: (_row_squares(weights) if weights.ndim > 1 else squares[name].to(weights.device))
        .sqrt()
        .reshape(-1, *[1] * (weights.ndim - 1))
        for name in names
        for weights in module.layer(name).parameters()
    }


def _row_squares(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).square().mean(1)


class _Mending:
    """A `Task` on the `chosen` samples of another. The caller judges the compiled result."""

    def __init__(
        self,
        task: Imitation | Detection,
        chosen: Sequence[int],
        module: GraphModule,
        paces: Mapping[Tensor, Tensor],
        constrain: Constraint | None,
        stand_ins: StandIns,
    ) -> None:
        self._task, self._chosen, self._module, self._paces = task, chosen, module, paces
        self._constrain, self._stand_ins = constrain, stand_ins
        self._before = {weights: weights.detach().clone() for weights in paces}

    def __len__(self) -> int:
        return len(self._chosen)

    @torch.no_grad()
    def finish_step(self) -> None:
        """Scale the optimiser's last step by the paces, and keep to the constraint."""
        for weights, before in self._before.items():
            weights.sub_(before).mul_(self._paces[weights]).add_(before)
        if self._constrain:
            self._constrain(self._module)
        for weights, before in self._before.items():
            before.copy_(weights)

    def load(self, step: Step) -> Callable[[], Any]:
        return self._task.load(replace(step, samples=[self._chosen[x] for x in step.samples]))

    def loss(self, network: Network, batch: Any) -> Tensor:
        def run(x: Inputs, names: Sequence[str], others: StandIns | None = None) -> list[Tensor]:
            return network(x, names, {**self._stand_ins, **(others or {})})

        with torch.autocast(next(self._module.parameters()).device.type, enabled=False):
            self.finish_step()
        return self._task.loss(run, batch)

    def cost(self, fraction: float) -> float:
        return 1.0

    def prepare(self, module: GraphModule) -> None:
        pass

    def validate(self, module: GraphModule) -> tuple[float, float]:
        return 0.0, 0.0

    def keep(self, module: GraphModule) -> None:
        pass
