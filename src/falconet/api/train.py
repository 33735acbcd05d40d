"""`falconet train`: a classifier or a detector from labelled photos, or from a teacher."""

import importlib.util
import os
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from falconet.api.load import ModelSource
from falconet.api.output_argument import output_path
from falconet.api.train_start import ModelChoice, box_material, class_material, load_teacher
from falconet.errors import FalconetError, MissingExtraError
from falconet.evaluation.boxes import evaluate_boxes
from falconet.evaluation.records import BoxEvaluation, Epoch, Evaluation
from falconet.evaluation.scoring import evaluate_samples
from falconet.formats.falconet_file import read_model
from falconet.graph import ModelSpec
from falconet.runtime.engine import MAX_THREADS
from falconet.runtime.model import Model
from falconet.training.detection.material import BoxMaterial
from falconet.training.detection.start import Loss
from falconet.training.material import Material
from falconet.training.settings import (
    AUGMENTATIONS,
    BOX_AUGMENTATIONS,
    DEFAULT_CACHE_MB,
    Settings,
    augmentations,
    check_whole,
)
from falconet.vision.streams import Progress
from falconet.zoo.registry import ImageSize

DataPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Training:
    """`validation` scores the saved file through the compiled runtime; it is None without labels.

    Each epoch's `validation_score` is the `score_name`: top-1, mAP, or agreement with the teacher.
    A long run of a detector validates, and so lists, only every few `epochs`.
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
    validation: Evaluation | BoxEvaluation | None


def train(
    model: ModelSource,
    data: DataPath,
    output: DataPath,
    *,
    weights: Literal["pretrained"] | None = "pretrained",
    width: float | None = None,
    imgsz: ImageSize | None = None,
    backbone: ModelSource | None = None,
    boxes_per_cell: int | None = None,
    loss: Loss | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    augment: str | Iterable[str] | None = None,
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
    `backbone`, `boxes_per_cell` and `loss` are for detectors.
    """
    started = time.monotonic()
    path = output_path(output, model, teacher, backbone)
    choice = ModelChoice(model, weights, width, imgsz, backbone, boxes_per_cell, loss)
    chosen = Settings(epochs, batch, learning_rate, None, freeze, grow, seed, cache_mb)
    check_whole("threads", threads, 1, MAX_THREADS)
    if unlabelled is not None and teacher is None:
        raise FalconetError("unlabelled photos need a --teacher to learn from")
    if not all(map(importlib.util.find_spec, ("torch", "torchvision", "jinja2"))):
        raise MissingExtraError("training", "train")
    from falconet.training.detection.run import train_detector
    from falconet.training.files import RunFiles
    from falconet.training.hardware import open_hardware
    from falconet.training.run import Run, train_classifier

    files = RunFiles(path)
    with open_hardware(device, threads) as hardware, warnings.catch_warnings():
        if hardware.team.leads:
            files.claim(resume, force)
        else:
            warnings.simplefilter("ignore", UserWarning)
        spec, start = choice.load()
        detects = bool(choice.zoo_detector or spec.detector)
        if augment is not None:
            known = BOX_AUGMENTATIONS if detects else AUGMENTATIONS
            chosen = replace(chosen, augment=augmentations(augment, known))
        gather = box_material if detects else class_material
        material = gather(data, load_teacher(teacher, detects), unlabelled, threads)
        choice.warn_of_scratch(spec)
        run = Run(chosen, hardware, files, resume, progress, on_epoch)
        if isinstance(material, BoxMaterial):
            record = train_detector(choice.detector(spec, start, material), material, run)
        else:
            record = train_classifier(spec, start, material, run)
    if not hardware.team.leads:
        return None
    assert record.best is not None
    saved = Model(read_model(path), threads=threads)
    score_name, validation = _scored(saved, material)
    result = Training(
        output=path,
        report=files.report,
        checkpoint=files.checkpoint,
        labels=saved.labels,
        train_images=len(material.samples),
        device=str(hardware.device),
        seconds=time.monotonic() - started,
        score_name=score_name,
        epochs=tuple(record.history),
        best_epoch=record.best.epoch,
        validation=validation,
    )
    _write_report(result, saved.spec, data)
    return result


def _scored(
    saved: Model, material: Material | BoxMaterial
) -> tuple[str, Evaluation | BoxEvaluation | None]:
    if isinstance(material, BoxMaterial):
        if material.labelled:
            return "mAP", evaluate_boxes(saved, material.validation)
    elif (photos := material.photos).classes:
        name = "mAP" if photos.multi_label else "top-1"
        return name, evaluate_samples(saved, photos.validation)
    return "agreement", None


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
