"""Which layers run together, band by band, so that the tensors between them stay in the cache."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from falconet.compiler.memory import Buffer
from falconet.compiler.plan.layer import Layer

# All that one band touches should fit well inside a second-level cache.
BAND_BYTES = 192 * 1024
# A smaller tensor stays in that cache anyway.
LARGE_TENSOR = 256 * 1024
# Every band reads all of a stage's weights again.
MOST_WEIGHT_BYTES = 96 * 1024
# Or, in a layer that continues the one before, this many times the tensor between them.
HEAVY_WEIGHTS = 3
# Threads each compute the rows that their bands share. This much extra work is worth the saving.
MOST_OVERLAP = 1.06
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
        if last.window is None or (self.weight_bytes > MOST_WEIGHT_BYTES and len(self.layers) == 1):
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

    def slowest_task(self) -> float:
        """The work of the longest task, overlap included."""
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
        if stages and layer.window is not None:
            before, link = stages[-1], layer.window.source
            joined = Stage((*before.layers, layer), threads)
            if (
                link is before.layers[-1].output
                and before.layers[-1].window is not None
                and before.layers[-1].rows == link.height
                and uses[link] == 2
                and link.size > LARGE_TENSOR
                and joined.weight_bytes
                <= (link.size * HEAVY_WEIGHTS if layer.continues else MOST_WEIGHT_BYTES)
                and joined.slowest_task()
                <= MOST_OVERLAP * (before.slowest_task() + alone.slowest_task())
            ):
                stages[-1] = joined
                continue
        stages.append(alone)
    return stages
