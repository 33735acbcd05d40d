"""Each stage as tasks, and each task as a list of kernel calls with every address worked out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from falconet.compiler.kernels.copy import copy_bytes
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, Buffer
from falconet.compiler.plan.fusion import Stage, Step
from falconet.compiler.plan.layer import Layer

# Dividing by rows keeps each thread's pixels in its own cache, which is worth this much imbalance.
_ROW_PREFERENCE = 1.05

Address = tuple[Buffer, int]


@dataclass(frozen=True)
class Call:
    layer: str
    kernel: Kernel
    destination: Address
    sources: tuple[Address, ...]
    rows: range
    blocks: range


Task = list[Call]


@dataclass
class _Strip:
    """The few rows of a fused tensor that one task holds at a time."""

    memory: Buffer
    first_row: int


@dataclass
class Scheduler:
    machine: Machine
    _bordered: set[Buffer] = field(default_factory=set)
    _blanks: dict[Buffer, Buffer] = field(default_factory=dict)
    _copiers: dict[tuple[int, int, int], Kernel] = field(default_factory=dict)

    def tasks(self, stage: Stage) -> list[Task]:
        last = stage.layers[-1]
        tasks = self._by_blocks(stage) if len(stage.layers) == 1 else None
        tasks = tasks or self._by_rows(stage)
        if last.output not in self._bordered:
            # The first layer to write a buffer draws its border, each task beside its own rows.
            self._bordered.add(last.output)
            top, _, bottom, _ = last.output.border
            count = len(tasks)
            ends = [-top, *(-(-last.output.height * task // count) for task in range(1, count))]
            for task, start, stop in zip(
                tasks, ends, [*ends[1:], last.output.height + bottom], strict=True
            ):
                rows = range(start, stop)
                task[:0] = [*self._fill_sides(last, rows, {}), *self._fill_rows(last, rows, {})]
        return tasks

    def _by_blocks(self, stage: Stage) -> list[Task] | None:
        """Share out the channels, if that is more even, or spares each thread many weights."""
        (layer,), count = stage.layers, stage.most_tasks
        heavy = layer.weight_bytes > sum(buffer.size for buffer in layer.reads)
        by_rows = max(map(len, stage.shares)) / layer.rows
        if count == 1 or (by_rows * count <= _ROW_PREFERENCE and not heavy):
            return None
        shares: list[dict[Part, list[int]]] = [defaultdict(list) for _ in range(count)]
        done = 0.0
        for part in layer.emit([layer.rows]):
            for block in part.blocks:
                shares[min(int((done + part.share / 2) * count), count - 1)][part].append(block)
                done += part.share
        by_blocks = max(
            sum(part.share * len(blocks) for part, blocks in share.items()) for share in shares
        )
        if by_rows <= by_blocks * (1 / _ROW_PREFERENCE if heavy else _ROW_PREFERENCE):
            return None
        return [
            [
                _call(layer, part, range(layer.rows), range(blocks[0], blocks[-1] + 1), {})
                for part, blocks in share.items()
            ]
            for share in shares
            if share
        ]

    def _by_rows(self, stage: Stage) -> list[Task]:
        steps = [step for task in stage.tasks for step in task if step.computed]
        parts = {
            layer: layer.emit(counts)
            for layer in stage.layers
            if (counts := [len(step.computed) for step in steps if step.layer is layer])
        }
        threads = range(len(stage.tasks)) if len(stage.tasks) > 1 else [None]
        return [
            list(self._task(stage, *task, parts)) for task in zip(stage.tasks, threads, strict=True)
        ]

    def _task(
        self,
        stage: Stage,
        steps: Sequence[Step],
        thread: int | None,
        parts: dict[Layer, Sequence[Part]],
    ) -> Iterator[Call]:
        strips: dict[Buffer, _Strip] = {}
        for step in steps:
            layer, buffer = step.layer, step.layer.output
            if layer is not stage.layers[-1]:
                if buffer not in strips:
                    height = max(len(other.needed) for other in steps if other.layer is layer)
                    strips[buffer] = _Strip(
                        Buffer(height, 1, buffer.row_bytes, thread=thread), step.needed.start
                    )
                    yield from self._fill_sides(
                        layer, range(step.needed.start, step.needed.start + height), strips
                    )
                yield from self._slide(step, strips[buffer])
                yield from self._fill_rows(layer, step.new, strips)
            if step.computed:
                for part in parts[layer]:
                    yield _call(layer, part, step.computed, part.blocks, strips)

    def _copier(self, size: int, source_step: int, destination_step: int) -> Kernel:
        key = (size, source_step, destination_step)
        if key not in self._copiers:
            self._copiers[key] = copy_bytes(self.machine, *key)
        return self._copiers[key]

    def _slide(self, step: Step, strip: _Strip) -> Iterator[Call]:
        """Move the rows that this band shares with the last to the top of the strip."""
        size, drop = step.layer.output.row_bytes, step.needed.start - strip.first_row
        strip.first_row = step.needed.start
        if drop and (kept := step.new.start - step.needed.start):
            source = (strip.memory, drop * size)
            yield Call(
                step.layer.name,
                self._copier(size, size, size),
                (strip.memory, 0),
                (source,),
                range(kept),
                range(1),
            )

    def _fill(
        self, layer: Layer, rows: range, columns: range, strips: dict[Buffer, _Strip]
    ) -> Iterator[Call]:
        buffer = layer.output
        if rows and columns and buffer.blank is not None:
            blank = self._blanks.setdefault(buffer, Buffer.holding(buffer.blank))
            corner = _address(
                Access(buffer, columns.start * buffer.pitch, buffer.row_bytes),
                rows.start,
                0,
                strips,
            )
            kernel = self._copier(buffer.pitch, 0, buffer.row_bytes)
            yield Call(layer.name, kernel, corner, ((blank, 0),), rows, range(len(columns)))

    def _fill_sides(
        self, layer: Layer, rows: range, strips: dict[Buffer, _Strip]
    ) -> Iterator[Call]:
        _, left, _, right = layer.output.border
        for columns in (range(-left, 0), range(layer.output.width, layer.output.width + right)):
            yield from self._fill(layer, rows, columns, strips)

    def _fill_rows(self, layer: Layer, rows: range, strips: dict[Buffer, _Strip]) -> Iterator[Call]:
        """Fill those of `rows` that lie above or below the image."""
        buffer = layer.output
        for outside in (
            range(rows.start, min(rows.stop, 0)),
            range(max(rows.start, buffer.height), rows.stop),
        ):
            yield from self._fill(layer, outside, range(buffer.width), strips)


def _address(access: Access, row: int, block: int, strips: dict[Buffer, _Strip]) -> Address:
    buffer = access.buffer
    offset = buffer.origin + access.offset + row * access.row_step + block * access.block_step
    if buffer.within is not None:
        return buffer.within[0], buffer.within[1] + offset
    if (strip := strips.get(buffer)) is None:
        return buffer, offset
    return strip.memory, offset - (buffer.border[0] + strip.first_row) * buffer.row_bytes


def _call(
    layer: Layer, part: Part, rows: range, blocks: range, strips: dict[Buffer, _Strip]
) -> Call:
    destination, *sources = (
        _address(x, rows.start, blocks.start - part.blocks.start, strips)
        for x in (part.destination, *part.sources)
    )
    return Call(layer.name, part.kernel, destination, tuple(sources), rows, blocks)
