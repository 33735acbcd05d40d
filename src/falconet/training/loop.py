"""The training loop. What is learned, and how it is scored, is the business of a `Task`."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from falconet.errors import FalconetError
from falconet.evaluation.records import Epoch
from falconet.training.checkpoint import Checkpoint, Record
from falconet.training.hardware import Hardware
from falconet.training.module import GraphModule
from falconet.training.team import sum_over_team
from falconet.vision.streams import Progress

Batch = TypeVar("Batch")
# A GraphModule, or a team's wrapper of one.
Network = Callable[..., list[Tensor]]
CHECKPOINT_SECONDS = 60
_WARM_UP = 0.1
_WEIGHT_DECAY = 0.05
_LONGEST_GRADIENT = 5.0
_BATCHES_AHEAD = 4
# The average of the weights reaches back over about this share of the steps so far.
_AVERAGED_SHARE = 0.2


class DivergedError(FalconetError):
    """The loss or the weights are no longer finite numbers."""


@dataclass(frozen=True)
class Step:
    """This process's `samples`, which are a `share` of the batch, a `fraction` through the run."""

    epoch: int
    fraction: float
    samples: list[int]
    share: float


class Task(Protocol[Batch]):
    def __len__(self) -> int:
        """The number of training samples."""

    def prepare(self, module: GraphModule) -> None:
        """Whatever a new run does before its first step."""

    def load(self, step: Step) -> Callable[[], Batch]:
        """Start loading a batch in the background. Calling the result waits for it."""

    def loss(self, network: Network, batch: Batch) -> Tensor:
        """The mean over the batch."""

    def cost(self, fraction: float) -> float:
        """The time of a step this far through the run, in any unit."""

    def validate(self, module: GraphModule) -> tuple[float, float]:
        """The loss, and a score of which more is better."""

    def keep(self, module: GraphModule) -> None:
        """Save the model, which is the best so far."""


class Loop(Generic[Batch]):
    """AdamW with warm-up and decay, over a team of processes, with a checkpoint at `path`.

    What the task validates and keeps is a moving average of the module's weights. That happens
    after the last epoch and at every `spacing` before it, and only those epochs are recorded.
    `paces` give some layers another share of the learning rate than 1.
    """

    def __init__(
        self,
        module: GraphModule,
        task: Task[Batch],
        hardware: Hardware,
        record: Record,
        path: Path,
        *,
        batch: int,
        seed: int,
        spacing: int = 1,
        paces: Mapping[str, float] | None = None,
    ) -> None:
        self._module, self._task, self._hardware = module.to(hardware.device), task, hardware
        self._record, self._path, self._seed, self._team = record, path, seed, hardware.team
        if min(batch, len(task)) < self._team.size:
            raise FalconetError(
                f"{self._team.size} processes need at least as many photos in a batch"
            )
        # Batches are evened out, so that none is left with a stray sample or two.
        self._per_epoch = min(math.ceil(len(task) / batch), len(task) // self._team.size)
        self._steps = record.epochs * self._per_epoch
        self._spacing, self._epoch = spacing, 1
        self._optimiser = torch.optim.AdamW(_groups(module, paces or {}), fused=True)
        # float16 has too little range for small gradients.
        self._scaler = torch.GradScaler("cuda", enabled=hardware.dtype == torch.float16)
        self._average = GraphModule(module.graph).to(hardware.device).requires_grad_(False)
        self._state = nn.ModuleDict({"live": module, "average": self._average})
        for norm in module.norms:
            norm.spans_team = self._team.size > 1

    def run(
        self,
        resumed: Checkpoint | None = None,
        progress: Progress = None,
        on_epoch: Callable[[Epoch], object] | None = None,
    ) -> None:
        """Train to the end, and keep the record up to date."""
        record = self._record
        if resumed:
            resumed.restore(self._state, self._optimiser)
        else:
            self._task.prepare(self._module)
            self._average.load_state_dict(self._module.state_dict())
            self._save()
        network = self.network()
        costs = list(accumulate(self._task.cost(n / self._steps) for n in range(self._steps)))
        saved = clock = time.monotonic()
        for step, batch in self._loaded():
            self._epoch = step.epoch + 1
            loss = self.find_gradients(network, step, batch)
            self._update(step)
            record.step += 1
            record.epoch_loss += loss / self._per_epoch
            ends_epoch = record.step % self._per_epoch == 0
            due = ends_epoch and (record.epochs - self._epoch) % self._spacing == 0
            scores = self._validate() if due and self._team.leads else None
            record.epoch_seconds -= clock - (clock := time.monotonic())
            if scores:
                self._end_epoch(step, *scores)
            if ends_epoch:
                record.epoch_loss = 0.0
            if due or clock - saved > CHECKPOINT_SECONDS:
                self._save()
                saved = clock
            if scores and on_epoch:
                on_epoch(record.history[-1])
            if progress and self._team.leads:
                progress(round(1000 * costs[record.step - 1] / costs[-1]), 1000)

    def network(self) -> nn.Module:
        """The module as training calls it: in a team, its gradients are averaged."""
        if self._team.size == 1:
            return self._module
        return nn.parallel.DistributedDataParallel(self._module, broadcast_buffers=False)

    def steps(self) -> Iterator[Step]:
        """The steps that remain."""
        first_epoch, done = divmod(self._record.step, self._per_epoch)
        for epoch in range(first_epoch, self._record.epochs):
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._task))
            for number, batch in list(enumerate(np.array_split(order, self._per_epoch)))[done:]:
                mine = batch[self._team.rank :: self._team.size].tolist()
                fraction = (epoch * self._per_epoch + number) / self._steps
                yield Step(epoch, fraction, mine, len(mine) / len(batch))
            done = 0

    def _loaded(self) -> Iterator[tuple[Step, Batch]]:
        # A GPU must not wait for photos. On a CPU, loading ahead would only take its cores.
        ahead = 0 if self._hardware.is_cpu else _BATCHES_AHEAD
        loading: deque[tuple[Step, Callable[[], Batch]]] = deque()
        for step in self.steps():
            loading.append((step, self._task.load(step)))
            if len(loading) > ahead:
                step, finish = loading.popleft()
                yield step, finish()
        yield from ((step, finish()) for step, finish in loading)

    def find_gradients(self, network: nn.Module, step: Step, batch: Batch) -> float:
        """Leave the gradients of the whole team's batch on the module, and give its loss."""
        entropy = [self._seed, self._record.step, self._team.rank]
        torch.manual_seed(int(np.random.default_rng(entropy).integers(2**63)))
        network.train().zero_grad()
        with self._hardware.mixed_precision():
            loss = self._task.loss(network, batch) * step.share
        torch.autograd.backward(self._scaler.scale(loss * self._team.size))
        total = float(sum_over_team(loss.detach()) if self._team.size > 1 else loss.detach())
        self._check(math.isfinite(total))
        return total

    def _update(self, step: Step) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = self._rate(step) * group["pace"]
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._module.parameters(), _LONGEST_GRADIENT)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        share = 1 / (1 + _AVERAGED_SHARE * self._record.step)
        for mean, live in zip(self._average.parameters(), self._module.parameters(), strict=True):
            mean.lerp_(live.detach(), share)

    def _rate(self, step: Step) -> float:
        rising = (step.fraction + 1 / self._steps) / _WARM_UP
        falling = (1 - step.fraction) / (1 - _WARM_UP)
        return self._record.learning_rate * min(rising, falling, 1)

    def _validate(self) -> tuple[float, float]:
        with torch.no_grad():
            loss, score = self._task.validate(self._average.eval())
        self._check(math.isfinite(loss) and self._weights_are_finite())
        return loss, score

    def _end_epoch(self, step: Step, loss: float, score: float) -> None:
        record = self._record
        epoch = Epoch(
            step.epoch + 1, record.epoch_loss, loss, score, self._rate(step), record.epoch_seconds
        )
        if record.best is None or score >= record.best.validation_score:
            self._task.keep(self._average)
            record.best = epoch
        record.history.append(epoch)
        record.epoch_seconds = 0.0

    def _save(self) -> None:
        if self._team.leads:
            self._check(self._weights_are_finite())
            Checkpoint.of(self._record, self._state, self._optimiser).write(self._path)

    def _weights_are_finite(self) -> bool:
        return all(values.isfinite().all() for values in self._state.state_dict().values())

    def _check(self, finite: bool) -> None:
        if not finite:
            best = self._record.best
            kept = (
                f"epoch {best.epoch}'s model, the best, is kept" if best else "no model was saved"
            )
            raise DivergedError(
                f"the loss became NaN or infinite in epoch {self._epoch}, and "
                f"{kept}: try a --learning-rate below {self._record.learning_rate:g}"
            )


def _groups(module: GraphModule, paces: Mapping[str, float]) -> list[dict[str, Any]]:
    """The optimiser's groups. A checkpoint numbers the weights in this order."""
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    for node in module.graph.nodes:
        for each in module.layer(node.name).parameters():
            groups.setdefault((paces.get(node.name, 1.0), each.ndim > 1), []).append(each)
    return [
        {"params": members, "pace": pace, "weight_decay": _WEIGHT_DECAY * are_filters}
        for (pace, are_filters), members in sorted(groups.items(), reverse=True)
    ]
