"""From a model and a data set to what `compress` and `fit` work from."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

from falconet.api.accuracy_checks import check_against
from falconet.compression.material import Workshop
from falconet.data import Sample, TrainingData, box_training_data, holds_boxes, training_data
from falconet.data.box_records import BoxSample, Marks
from falconet.data.opening import DataSource
from falconet.errors import FalconetError
from falconet.evaluation.classes import match_classes
from falconet.graph import ModelSpec
from falconet.quantization.photos import MOST_HELD_OUT, choose_photos, read_inputs, shuffled
from falconet.runtime.model import Model
from falconet.training.detection.material import BoxMaterial, from_teacher
from falconet.training.material import Material
from falconet.vision.streams import Progress

# Held-out photos stay in memory as the network's inputs.
_HELD_OUT_VALUES, _LEAST_HELD_OUT = 10**8, 100
_ENOUGH_UNLABELLED = 200


def open_workshop(
    spec: ModelSpec,
    data: DataSource,
    *,
    epochs: int | None = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    on_step: Callable[[str], object] = lambda _: None,
    progress: Progress = None,
) -> Workshop:
    """Models are judged on the validation split, or on photos held out in its place."""
    photos = (_boxes if spec.detector else _classes)(spec, data, threads)
    parts = photos if isinstance(photos, BoxMaterial) else photos.photos
    labelled = isinstance(photos, Material) or photos.labelled
    train, validation = (_samples(part, labelled) for part in (parts.train, parts.validation))
    original = Model(spec, threads=threads)
    calibration, _ = choose_photos(original, train, (), hold_out=False)
    most = min(
        max(_HELD_OUT_VALUES // math.prod(original.input_shape), _LEAST_HELD_OUT), MOST_HELD_OUT
    )
    held_out = list(islice(read_inputs(original, shuffled(validation), set()), most))
    check = check_against(original, held_out, lambda: None)
    return Workshop(
        original=spec,
        photos=photos,
        inputs=[photo.tensor for photo in calibration],
        judge=lambda model: check(model).comparison,
        epochs=epochs,
        seed=seed,
        device=device,
        threads=threads,
        on_step=on_step,
        progress=progress,
    )


def _classes(spec: ModelSpec, data: DataSource, threads: int | None) -> Material:
    photos = training_data(data, labelled=None, threads=threads)
    if photos.classes and _knows(spec, photos.classes):
        return Material(photos, spec)
    return Material(_unlabelled(photos), spec)


def _boxes(spec: ModelSpec, data: DataSource, threads: int | None) -> BoxMaterial:
    if holds_boxes(data):
        own = box_training_data(data, threads=threads)
        if _knows(spec, own.classes):
            ids = own.class_ids
            return BoxMaterial(own.train, own.validation, own.classes, ids, own.fingerprint, spec)
        train, validation = ([x.path for x in part] for part in (own.train, own.validation))
        return from_teacher(spec, train, validation, own.fingerprint)
    photos = _unlabelled(training_data(data, labelled=False, threads=threads))
    train, validation = ([x.path for x in part] for part in (photos.train, photos.validation))
    return from_teacher(spec, train, validation, photos.fingerprint)


def _knows(spec: ModelSpec, classes: Sequence[str]) -> bool:
    try:
        match_classes(spec, classes)
    except FalconetError as error:
        warnings.warn(f"working without labels, because {error}", stacklevel=5)
        return False
    return True


def _unlabelled(photos: TrainingData) -> TrainingData:
    """Up to a third are held out, since one changed answer weighs too much among a few."""
    train, validation = (
        [Sample(x.path) for x in shuffled(part)] for part in (photos.train, photos.validation)
    )
    wanted = min((len(train) + len(validation)) // 3, _ENOUGH_UNLABELLED)
    moved = max(wanted - len(validation), 0)
    return replace(
        photos,
        train=tuple(train[moved:]),
        validation=(*validation, *train[:moved]),
        classes=(),
        multi_label=False,
    )


def _samples(part: Sequence[Sample | BoxSample], labelled: bool) -> list[Sample]:
    """A teacher's boxes are no labels to judge by."""
    return [
        x if isinstance(x, Sample) else Sample(x.path, marks=_marks(x) if labelled else None)
        for x in part
    ]


def _marks(sample: BoxSample) -> Marks:
    return Marks(
        sample.path,
        sample.xyxy.tolist(),
        sample.labels,
        sample.size,
        difficult=sample.difficult.tolist(),
        crowd=sample.crowd.tolist(),
        area=sample.area.tolist(),
    )
