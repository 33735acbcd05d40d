"""`falconet fit`: labelled photos and a budget in, the best model found that meets it out."""

import importlib.util
import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from falconet.api import amounts
from falconet.api.compress import (
    MAX_POINTS_LOST,
    BudgetError,
    check_max_loss,
    too_much_lost,
    unused_name,
)
from falconet.api.output_argument import check_replaceable, output_path
from falconet.api.train_start import box_material, class_material
from falconet.api.workshop import open_workshop
from falconet.compression.budget import Budget, measure
from falconet.compression.candidates import Candidate, Search
from falconet.compression.journal import Journal
from falconet.compression.material import Workshop
from falconet.compression.size import share_weights
from falconet.data import holds_boxes
from falconet.errors import FalconetError, MissingExtraError
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import ModelSpec
from falconet.graph.costs import mult_adds
from falconet.graph.spec import Task
from falconet.report.fit_records import FitReport, Trial
from falconet.runtime.engine import MAX_THREADS
from falconet.runtime.model import Model
from falconet.storage import atomic_write
from falconet.training.detection.design import default_input
from falconet.training.detection.material import BoxMaterial
from falconet.training.settings import check_whole
from falconet.vision.streams import Progress
from falconet.zoo.registry import ImageSize, find, image_size

if TYPE_CHECKING:
    from falconet.api.fit_training import Trainer

NETWORKS = ("mobilenet_v2", "mobilenet_v3_large", "mobilenet_v3_small", "resnet18")
_FULL_SIZE = (224, 224)
# Of the time, after which no more candidates are compiled if some fit.
_MEASURING_SHARE = 0.1
# Shrinking trains up to so many times, in steps that cost this many of `train`'s.
_MENDING_ROUNDS, _MENDING_COST, _LEAST_MENDING_VIEWS = 3, 2, 64


def fit(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    max_latency: float | str | None = None,
    max_size: int | str | None = None,
    max_mult_adds: int | str | None = None,
    max_memory: int | str | None = None,
    time_limit: float | str = "30min",
    max_points_lost: float = MAX_POINTS_LOST,
    latency_threads: int = 1,
    networks: str | Sequence[str] = NETWORKS,
    imgsz: ImageSize | None = None,
    task: Task | None = None,
    weights: Literal["pretrained"] | None = "pretrained",
    seed: int = 0,
    resume: bool = False,
    force: bool = False,
    device: str | None = None,
    threads: int | None = None,
    on_step: Callable[[str], object] = lambda _: None,
    progress: Progress = None,
) -> FitReport:
    """Search `networks`, widths and input sizes up to `imgsz`, then train and shrink the best.

    As numbers, `max_latency` is in milliseconds and `time_limit` in seconds. The test split of
    `data` is never read. A result that misses the budget, or loses over `max_points_lost` in
    shrinking, is saved under another name, and raises `BudgetError`.
    """
    started, path = time.monotonic(), output_path(output)
    budget = _budget(max_latency, max_size, max_mult_adds, max_memory)
    seconds = amounts.duration("the time", time_limit, "s")
    names = _networks(networks)
    largest = None if imgsz is None else image_size(imgsz)
    check_max_loss(max_points_lost)
    check_whole("seed", seed, 0, 2**32 - 1)
    check_whole("threads", threads, 1, MAX_THREADS)
    check_whole("latency threads", latency_threads, 1, MAX_THREADS)
    if task not in (None, *get_args(Task)):
        raise FalconetError(f"task is {task!r}, but must be classify or detect")
    check_replaceable(path, force)
    if not all(map(importlib.util.find_spec, ("torch", "torchvision", "jinja2"))):
        raise MissingExtraError("fit", "train")
    from falconet.api.fit_training import TEACHER_NETWORK, Trainer, untrained
    from falconet.training.hardware import open_hardware

    journal = Journal(path, resume, force, started)
    detects = holds_boxes(data) if task is None else task == "detect"
    material = (box_material if detects else class_material)(data, None, None, threads)
    if largest is None:
        largest = (
            default_input(material.samples) if isinstance(material, BoxMaterial) else _FULL_SIZE
        )
    settled = {"data": material.fingerprint, "budget": (budget, latency_threads), "seed": seed}
    settled |= {"networks": names, "imgsz": largest, "task": detects, "weights": weights}
    journal.identify({name: str(value) for name, value in settled.items()})
    try:
        with open_hardware(device, threads) as hardware:
            if hardware.team.size > 1:
                raise FalconetError("fit runs as one process: start it without torchrun")
            trainer = Trainer(
                material, weights, budget, seconds, seed, journal, hardware, on_step, progress
            )
            if not journal.entries.candidates:
                build = partial(untrained, material)
                _start(trainer, Search(build, largest, budget, latency_threads, on_step), names)
            try:
                chosen = journal.entries.candidates[winner := trainer.winner()]
                teacher = trainer.teacher(chosen, largest)
                trained = replace(trainer.finalist(winner, teacher), name=path.stem)
            finally:
                journal.save()
        shop = open_workshop(
            trained,
            data,
            seed=seed,
            device=device,
            threads=threads,
            on_step=on_step,
            progress=progress,
        )
        with atomic_write(path) as draft:
            write_model(_shrunk(shop, trainer, latency_threads, max_points_lost), draft)
            on_step("Measuring the saved file")
            report = _measured(shop, trainer, chosen, draft, path, latency_threads)
            missed = budget.shortfalls(report.after) + too_much_lost(report.check, max_points_lost)
            if os.path.lexists(path) and not force:
                missed.append(f"another program has written {path}")
            taught_by = TEACHER_NETWORK if teacher and journal.entries.teaches else None
            report = replace(report, teacher=taught_by, shortfalls=tuple(missed))
            if missed:
                report = replace(report, output=str(draft.rename(unused_name(path))))
                _write_page(report, path)
                raise BudgetError(report)
        _write_page(report, path)
    except OSError as error:
        raise FalconetError(f"cannot write {path}: {error.strerror or error}") from error
    if report.seconds > 1.1 * seconds:
        late = f"fit took {report.seconds:.0f} s, not {seconds:.0f}: its shortest steps needed that"
        warnings.warn(late, stacklevel=2)
    return report


def _budget(
    latency: float | str | None,
    size: int | str | None,
    work: int | str | None,
    memory: int | str | None,
) -> Budget:
    budget = Budget(
        None if latency is None else 1000 * amounts.duration("the most latency", latency, "ms"),
        None if size is None else amounts.size_in_bytes("the most size", size),
        None if work is None else amounts.count("the most mult-adds", work),
        None if memory is None else amounts.size_in_bytes("the most memory", memory),
    )
    if budget == Budget():
        raise FalconetError(
            "fit needs a budget: --max-latency, --max-size, --max-mult-adds or --max-memory"
        )
    return budget


def _networks(given: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(
        dict.fromkeys(given.replace(",", " ").split() if isinstance(given, str) else given)
    )
    if not names:
        raise FalconetError("networks is empty, but must name some of the zoo's classifiers")
    for name in names:
        find(name)
    return names


def _start(trainer: "Trainer", search: Search, networks: Sequence[str]) -> None:
    journal, began, worked = trainer.journal, trainer.journal.seconds, time.process_time()
    end = began + _MEASURING_SHARE * trainer.seconds
    journal.entries.candidates = search.candidates(networks, lambda: journal.seconds > end)
    # Other work on the machine will slow the first trial as it slowed this.
    journal.entries.pace = max((journal.seconds - began) / (time.process_time() - worked + 0.1), 1)
    trainer.clear()


def _shrunk(shop: Workshop, trainer: "Trainer", threads: int, max_points_lost: float) -> ModelSpec:
    """In int8: pruned if it turned out too slow, and with shared weights if it is too large."""
    from falconet.compression.int8 import plain_int8, to_int8
    from falconet.compression.speed import prune_for_speed

    spec, budget = shop.original, trainer.budget
    shop.on_step("Calibrating")
    shares = budget.shares(measure(plain_int8(spec, shop), threads))
    view_seconds = _MENDING_COST * trainer.view_seconds(mult_adds(spec.graph))
    views = int((trainer.seconds - trainer.journal.seconds) / _MENDING_ROUNDS / view_seconds)
    shop = shop.within(views if views >= _LEAST_MENDING_VIEWS else 0)
    try:
        if (speedup := shares.get("latency_ms", 0)) > 1:
            spec = prune_for_speed(spec, shop, speedup)
        if budget.file_bytes and shares["file_bytes"] > 1:
            return share_weights(spec, shop, budget.file_bytes, bool(budget.latency_ms))
    except FalconetError as error:
        # The training is not thrown away, and the last check says what was reached.
        warnings.warn(str(error), stacklevel=3)
    return to_int8(spec, shop, max_points_lost)


def _measured(
    shop: Workshop, trainer: "Trainer", chosen: Candidate, draft: Path, path: Path, threads: int
) -> FitReport:
    saved, journal = read_model(draft), trainer.journal
    check = shop.judge(Model(saved, threads=shop.threads))
    name, before, after = check.accuracies()
    if name is None or before is None or after is None:
        raise FalconetError("none of the validation photos has a label that the model knows")
    return FitReport(
        output=str(path),
        report=str(path.with_suffix(".fit.html")),
        float32_model=str(trainer.files("final").model),
        budget=trainer.budget,
        latency_threads=threads,
        trials=tuple(
            Trial(candidate, trainer.scores(index))
            for index, candidate in enumerate(journal.entries.candidates)
        ),
        chosen=chosen,
        teacher=None,
        before=measure(shop.original, threads),
        after=replace(measure(saved, threads), file_bytes=draft.stat().st_size),
        accuracy_name=name,
        float32_accuracy=before,
        accuracy=after,
        check=check,
        shortfalls=(),
        seconds=journal.seconds,
    )


def _write_page(report: FitReport, path: Path) -> None:
    from falconet.report.fit_page import write_fit_page

    write_fit_page(report, path.stem)
