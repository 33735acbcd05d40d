"""`falconet compress`: a float32 model and a budget in, a checked int8 model that meets it out."""

import importlib.util
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from falconet.api.amounts import size_in_bytes
from falconet.api.load import ModelSource, load_spec
from falconet.api.output_argument import check_replaceable, output_path
from falconet.api.workshop import open_workshop
from falconet.compression.material import Workshop
from falconet.compression.size import check_room, share_weights
from falconet.compression.timing import least_times
from falconet.errors import FalconetError, MissingExtraError
from falconet.formats.falconet_file import file_bytes, read_model, write_model
from falconet.graph import ModelSpec
from falconet.graph.costs import mult_adds
from falconet.quantization.comparison import Comparison
from falconet.report.fit_records import FitReport
from falconet.runtime.engine import MAX_THREADS
from falconet.runtime.model import Model, check_can_answer
from falconet.storage import atomic_write
from falconet.training.settings import check_whole
from falconet.vision.streams import Progress
from falconet.zoo.registry import ImageSize

MAX_POINTS_LOST = 2.0


@dataclass(frozen=True)
class Figures:
    """`latency_ms` is the network alone, on one thread. `accuracy` is None without labels."""

    file_bytes: int
    mult_adds: int
    latency_ms: float
    accuracy: float | None


@dataclass(frozen=True)
class CompressReport:
    """`after` and `check` are of the saved file, `output`. `accuracy_name` is "top-1" or "mAP".

    `speedup` is over the original in int8, which takes `int8_latency_ms`; both are None unless one
    was asked for. `shortfalls` say what was not met, and then `output` is not the name asked for.
    """

    model: str
    output: str
    before: Figures
    after: Figures
    accuracy_name: str | None
    check: Comparison
    int8_latency_ms: float | None
    speedup: float | None
    shortfalls: tuple[str, ...]
    seconds: float


class BudgetError(FalconetError):
    """The model misses its budget, or loses too much. `report` says where it was kept."""

    def __init__(self, report: CompressReport | FitReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{', and '.join(self.report.shortfalls)}: it is kept as {self.report.output}"


def compress(
    model: ModelSource | Model,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    speedup: float | None = None,
    max_size: int | str | None = None,
    max_points_lost: float = MAX_POINTS_LOST,
    epochs: int | None = None,
    seed: int = 0,
    force: bool = False,
    imgsz: ImageSize | None = None,
    device: str | None = None,
    threads: int | None = None,
    on_step: Callable[[str], object] = lambda _: None,
    progress: Progress = None,
) -> CompressReport:
    """Make a model `speedup` times as fast as its int8 form, or no larger than `max_size`, or both.

    It learns from the original on `data`, which needs no labels. Its test split is never read.
    With neither budget it makes int8, and trains that if it loses too much.
    `epochs` is the length of each round of training, and 0 means none. A result that misses the
    budget, or loses over `max_points_lost`, is saved under another name, and raises `BudgetError`.
    """
    started = time.monotonic()
    path = output_path(output, model)
    check_replaceable(path, force)
    most_bytes = None if max_size is None else size_in_bytes("the most size", max_size)
    _check_settings(speedup, most_bytes, max_points_lost, epochs)
    check_whole("seed", seed, 0, 2**32 - 1)
    check_whole("threads", threads, 1, MAX_THREADS)
    check_can_answer(
        spec := load_spec(model.spec if isinstance(model, Model) else model, imgsz=imgsz)
    )
    if spec.precision == "int8":
        raise FalconetError(f"{spec.name} is int8 already: compress its float32 original")
    if most_bytes:
        check_room(spec, most_bytes)
    try:
        with atomic_write(path) as draft:
            on_step("Reading the photos")
            shop = open_workshop(
                spec,
                data,
                epochs=epochs,
                seed=seed,
                device=device,
                threads=threads,
                on_step=on_step,
                progress=progress,
            )
            write_model(_shrunk(shop, speedup, most_bytes, max_points_lost), draft)
            on_step("Measuring the saved file")
            report = _measured(model, shop, draft, bool(speedup), started)
            missed = _shortfalls(report, speedup, most_bytes, max_points_lost)
            if os.path.lexists(path) and not force:
                missed.append(f"another program has written {path}")
            if missed:
                kept = draft.rename(unused_name(path))
                raise BudgetError(replace(report, output=str(kept), shortfalls=tuple(missed)))
    except OSError as error:
        raise FalconetError(f"cannot write {path}: {error.strerror or error}") from error
    return replace(report, output=str(path))


def _check_settings(
    speedup: float | None, most_bytes: int | None, max_points_lost: float, epochs: int | None
) -> None:
    if speedup is not None and not 1 < speedup < math.inf:
        raise FalconetError(f"speedup is {speedup:g}, but must be a number above 1")
    check_max_loss(max_points_lost)
    check_whole("epochs", epochs, 0, 10_000)
    needs_torch = speedup or epochs != 0 or not most_bytes
    if needs_torch and not all(map(importlib.util.find_spec, ("torch", "torchvision"))):
        raise MissingExtraError("compress", "train")


def check_max_loss(max_points_lost: float) -> None:
    if not 0 <= max_points_lost <= 100:
        raise FalconetError(
            f"the most loss is {max_points_lost:g} points, but must be from 0 to 100"
        )


def _shrunk(
    shop: Workshop, speedup: float | None, most_bytes: int | None, max_points_lost: float
) -> ModelSpec:
    spec = shop.original
    if speedup:
        from falconet.compression.speed import prune_for_speed

        spec = prune_for_speed(spec, shop, speedup)
    if most_bytes:
        return share_weights(spec, shop, most_bytes, bool(speedup))
    from falconet.compression.int8 import to_int8

    return to_int8(spec, shop, max_points_lost)


def _measured(
    source: object, shop: Workshop, file: Path, against_int8: bool, started: float
) -> CompressReport:
    original, saved = shop.original, read_model(file)
    graphs = [original.graph, saved.graph]
    if against_int8:
        from falconet.compression.int8 import plain_int8

        graphs.append(plain_int8(original, shop).graph)
    before_ms, after_ms, *int8_ms = least_times(graphs)
    check = shop.judge(Model(saved, threads=shop.threads))
    name, before, after = check.accuracies()
    return CompressReport(
        model=original.name,
        output=str(file),
        before=Figures(
            _source_bytes(source, original), mult_adds(original.graph), before_ms, before
        ),
        after=Figures(file.stat().st_size, mult_adds(saved.graph), after_ms, after),
        accuracy_name=name,
        check=check,
        int8_latency_ms=int8_ms[0] if int8_ms else None,
        speedup=int8_ms[0] / after_ms if int8_ms else None,
        shortfalls=(),
        seconds=time.monotonic() - started,
    )


def _source_bytes(source: object, spec: ModelSpec) -> int:
    if isinstance(source, str | os.PathLike) and (file := Path(source)).is_file():
        return file.stat().st_size
    return file_bytes(spec)


def _shortfalls(
    report: CompressReport, speedup: float | None, most_bytes: int | None, max_points_lost: float
) -> list[str]:
    missed, size, check = [], report.after.file_bytes, report.check
    if most_bytes and size > most_bytes:
        missed.append(f"it takes {size:,} bytes (limit {most_bytes:,})")
    if speedup and report.speedup and report.speedup < speedup:
        reached = math.floor(100 * report.speedup) / 100
        missed.append(f"it is {reached:.2f} times as fast as int8 (asked for {speedup:g})")
    return missed + too_much_lost(check, max_points_lost)


def too_much_lost(check: Comparison, max_points_lost: float) -> list[str]:
    if check.points_lost is not None:
        # Training may change the outputs as it likes, so long as the labels bear it out.
        check = replace(check, answers_kept=None, similarity=1.0)
    lost = check.shortfall(max_points_lost)
    return [f"on {check.photos} held-out photos {lost}"] if lost else []


def unused_name(path: Path) -> Path:
    names = (path.with_suffix(f".candidate{n if n > 1 else ''}.falconet") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))
