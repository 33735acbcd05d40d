"""`falconet train`: a classifier from labelled photos, or from a teacher."""

import importlib.util
import os
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from falconet.api.load import ModelSource, load_spec
from falconet.api.output_argument import output_path
from falconet.data import training_data
from falconet.errors import FalconetError, MissingExtraError
from falconet.evaluation.records import Epoch, Evaluation
from falconet.evaluation.scoring import evaluate_samples
from falconet.formats.falconet_file import read_model
from falconet.graph import ModelSpec
from falconet.runtime.engine import MAX_THREADS
from falconet.runtime.model import Model, check_can_answer
from falconet.training.material import Material
from falconet.training.recipe import Start
from falconet.training.settings import (
    DEFAULT_AUGMENTATIONS,
    DEFAULT_CACHE_MB,
    Settings,
    augmentations,
    check_whole,
)
from falconet.training.start import check_trainable
from falconet.training.thinning import thinned
from falconet.vision.streams import Progress
from falconet.zoo import PRETRAINED, build
from falconet.zoo.registry import ImageSize

DataPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Training:
    """`validation` scores the saved file through the compiled runtime; it is None without labels.

    Each epoch's `validation_score` is the `score_name`: top-1, mAP, or agreement with the teacher.
    """

    output: Path
    report: Path
    checkpoint: Path
    labels: tuple[str, ...]
    train_images: int
    device: str
    seconds: float
    score_name: str
    epochs: tuple[Epoch, ...]
    best_epoch: int
    validation: Evaluation | None


def train(
    model: ModelSource,
    data: DataPath,
    output: DataPath,
    *,
    weights: Literal["pretrained"] | None = "pretrained",
    width: float | None = None,
    imgsz: ImageSize | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    augment: str | Iterable[str] = DEFAULT_AUGMENTATIONS,
    freeze: bool = True,
    grow: bool = True,
    teacher: ModelSource | None = None,
    unlabelled: DataPath | None = None,
    seed: int = 0,
    resume: bool = False,
    force: bool = False,
    device: str | None = None,
    threads: int | None = None,
    cache_mb: int = DEFAULT_CACHE_MB,
    progress: Progress = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> Training | None:
    """Train a zoo network or a float model on `data`, and save the epoch that validates best.

    `weights=None` trains from scratch. `freeze` leaves pretrained early layers alone, and `grow`
    starts on smaller images. A `teacher` is imitated, also on `unlabelled` photos, and then `data`
    needs no labels. Under torchrun, the result is None in every process but the first.
    """
    started = time.monotonic()
    path = output_path(output, model, teacher)
    chosen = Settings(
        epochs, batch, learning_rate, augmentations(augment), freeze, grow, seed, cache_mb
    )
    check_whole("threads", threads, 1, MAX_THREADS)
    if unlabelled is not None and teacher is None:
        raise FalconetError("unlabelled photos need a --teacher to learn from")
    if not all(map(importlib.util.find_spec, ("torch", "torchvision", "jinja2"))):
        raise MissingExtraError("training", "train")
    from falconet.training.files import RunFiles
    from falconet.training.hardware import open_hardware
    from falconet.training.run import train_classifier

    files = RunFiles(path)
    with open_hardware(device, threads) as hardware, warnings.catch_warnings():
        if hardware.team.leads:
            files.claim(resume, force)
        else:
            warnings.simplefilter("ignore", UserWarning)
        spec, start = _starting_model(model, weights, width, imgsz)
        teacher_spec = None if teacher is None else load_spec(teacher)
        if teacher_spec:
            check_can_answer(teacher_spec)
        photos = training_data(data, labelled=None if teacher_spec else True, threads=threads)
        extra = (
            None
            if unlabelled is None
            else training_data(unlabelled, labelled=False, threads=threads)
        )
        if weights and start == "scratch":
            _warn_of_scratch(spec, width)
        material = Material(photos, teacher_spec, extra)
        record = train_classifier(
            spec,
            start,
            material,
            chosen,
            hardware,
            files,
            resume=resume,
            progress=progress,
            on_epoch=on_epoch,
        )
    if not hardware.team.leads:
        return None
    assert record.best is not None
    saved = Model(read_model(path), threads=threads)
    validation = evaluate_samples(saved, photos.validation) if photos.classes else None
    result = Training(
        output=path,
        report=files.report,
        checkpoint=files.checkpoint,
        labels=saved.labels,
        train_images=len(material.samples),
        device=str(hardware.device),
        seconds=time.monotonic() - started,
        score_name="agreement" if not photos.classes else "mAP" if photos.multi_label else "top-1",
        epochs=tuple(record.history),
        best_epoch=record.best.epoch,
        validation=validation,
    )
    _write_report(result, saved.spec, data)
    return result


def _starting_model(
    model: ModelSource,
    weights: Literal["pretrained"] | None,
    width: float | None,
    imgsz: ImageSize | None,
) -> tuple[ModelSpec, Start]:
    if weights and isinstance(model, str) and model in PRETRAINED and width and width < 1:
        thin, wide = (
            build(model, width=width, imgsz=imgsz, seed=None),
            load_spec(model, imgsz=imgsz),
        )
        return replace(wide, graph=thinned(wide.graph, thin)), "thinned"
    spec = load_spec(model, weights=weights, width=width, imgsz=imgsz)
    check_trainable(spec)
    return spec, "scratch" if spec.provenance.random else "pretrained"


def _warn_of_scratch(spec: ModelSpec, width: float | None) -> None:
    at_width = f" at width {width:g}" if width and width > 1 else ""
    warnings.warn(
        f"{spec.name} has no pretrained weights{at_width}, so it trains from scratch, "
        "which needs far more photos and time",
        stacklevel=3,
    )


def _write_report(result: Training, saved: ModelSpec, data: DataPath) -> None:
    from falconet.report.evaluation_page import write_evaluation_page

    seconds = sum(epoch.seconds for epoch in result.epochs)
    write_evaluation_page(
        result.report,
        f"Training {saved.name}",
        result.validation,
        epochs=result.epochs,
        best_epoch=result.best_epoch,
        score_name=result.score_name,
        facts={
            "Data": f"{Path(data).resolve().name}, {result.train_images:,} training photos",
            "Weights": saved.provenance.source,
            "Time": f"{seconds:,.0f} s on {result.device}",
        },
    )
