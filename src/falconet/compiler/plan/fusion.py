"""Which layers run together, band by band, so that the tensors between them stay in the cache."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from falconet.compiler.memory import Buffer
from falconet.compiler.plan.layer import Layer

# All that one band touches should fit well inside a second-level cache.
BAND_BYTES = 256 * 1024
# A smaller tensor stays in that cache anyway.
LARGE_TENSOR = 384 * 1024
# Every band reads all of a stage's weights again.
MOST_WEIGHT_BYTES = 96 * 1024
# Or, in a layer that continues the one before, this many times the tensor between them.
HEAVY_WEIGHTS = 3
# Rough cycles lost on each byte of a tensor that threads pass to each other.
HANDOVER_CYCLES = 0.25
# Rough cycles below which a task costs more to hand over than it saves.
LEAST_TASK = 4000


@dataclass(frozen=True)
class Step:
    """One layer's turn in a band: its output must come to hold `needed`, of which `new` is missing.

    Either may reach into the border. `computed` is the part of `new` that does not.
    """

    layer: Layer
    needed: range
    new: range

    @property
    def computed(self) -> range:
        return range(max(self.new.start, 0), min(self.new.stop, self.layer.rows))


def even_ranges(size: int, count: int) -> list[range]:
    return [
        range(*ends) for ends in pairwise(-(-size * part // count) for part in range(count + 1))
    ]


@dataclass(frozen=True)
class Stage:
    """Layers that each read the one before. Its tasks share the rows, and may run at once."""

    layers: tuple[Layer, ...]
    threads: int

    @property
    def work(self) -> float:
        return sum(layer.work for layer in self.layers)

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)

    @property
    def most_tasks(self) -> int:
        return max(min(self.threads, int(self.work // LEAST_TASK)), 1)

    @property
    def shares(self) -> list[range]:
        rows = self.layers[-1].rows
        return even_ranges(rows, min(self.most_tasks, rows))

    @cached_property
    def tasks(self) -> list[list[Step]]:
        return [
            list(self._steps(share, -(-len(share) // self._band_rows))) for share in self.shares
        ]

    @cached_property
    def _band_rows(self) -> int:
        last = self.layers[-1]
        is_heavy = self.weight_bytes > MOST_WEIGHT_BYTES
        continues = any(layer.continues for layer in self.layers[1:])
        if last.window is None or (is_heavy and not continues):
            return last.rows
        touched = sum(layer.output.size for layer in self.layers) + self.layers[0].reads[0].size
        # Each band reads all the weights, so it should have at least as many bytes of its own.
        return max(max(BAND_BYTES, self.weight_bytes) * last.rows // touched, 1)

    def _steps(self, share: range, bands: int) -> Iterator[Step]:
        reached: dict[Layer, int] = {}
        for band in even_ranges(len(share), bands):
            needed = share[band.start : band.stop]
            steps = []
            for layer in reversed(self.layers):
                step = Step(
                    layer,
                    needed,
                    range(max(needed.start, reached.get(layer, needed.start)), needed.stop),
                )
                reached[layer] = needed.stop
                steps.append(step)
                if not step.computed or layer.window is None:
                    break
                needed = layer.window.rows(step.computed)
            yield from reversed(steps)

    @cached_property
    def cycles(self) -> float:
        """The longest task's work. Rows that two shares both need are computed twice."""
        if len(self.layers) == 1:
            return self.work / self.most_tasks
        tasks = (self._steps(share, 1) for share in self.shares)
        return max(
            sum(len(x.computed) * x.layer.work / x.layer.rows for x in task) for task in tasks
        )


def fuse(layers: Sequence[Layer], threads: int, kept: Sequence[Buffer]) -> list[Stage]:
    """`kept` buffers must exist whole, because the caller reads them."""
    uses = Counter(buffer for layer in layers for buffer in (layer.output, *layer.reads))
    uses.update(kept)
    stages: list[Stage] = []
    for layer in layers:
        alone = Stage((layer,), threads)
        if stages and _can_follow(stages[-1].layers[-1], layer, uses):
            joined = Stage((*stages[-1].layers, layer), threads)
            if _is_better(joined, stages[-1], alone):
                stages[-1] = joined
                continue
        stages.append(alone)
    return stages


def _can_follow(first: Layer, second: Layer, uses: Counter[Buffer]) -> bool:
    """Whether `first` makes rows of a tensor that only `second` reads, a window at a time."""
    return (
        first.window is not None
        and second.window is not None
        and second.window.source is first.output
        and first.rows == first.output.height
        and uses[first.output] == 2
    )


def _is_better(joined: Stage, before: Stage, alone: Stage) -> bool:
    link, (layer,) = before.layers[-1].output.size, alone.layers
    if len(joined.shares) > 1:
        streams = layer.continues and joined.weight_bytes > link * HEAVY_WEIGHTS
        return (
            not streams and joined.cycles <= before.cycles + alone.cycles + HANDOVER_CYCLES * link
        )
    most_weights = link * HEAVY_WEIGHTS if layer.continues else MOST_WEIGHT_BYTES
    return link > LARGE_TENSOR and joined.weight_bytes <= most_weights and joined.most_tasks == 1
