"""Labelled boxes, ready to score or to train on."""

import hashlib
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from falconet.data.box_records import BoxSample
from falconet.data.boxes.findings import box_faults, fault_warnings
from falconet.data.boxes.placing import place
from falconet.data.boxes.survey import (
    BoxCheck,
    MissingPhoto,
    categories_of,
    missing_warning,
    survey_boxes,
)
from falconet.data.opening import DataSource, open_data
from falconet.data.splits import take_split
from falconet.errors import FalconetError, MissingExtraError
from falconet.vision.images import ImageError
from falconet.vision.streams import OnError, Progress


@dataclass(frozen=True)
class BoxSplit:
    """`name` is None for an undivided data set. `categories` are its own class ids, if any."""

    name: str | None
    samples: tuple[BoxSample, ...]
    categories: Mapping[str, int | str]


@dataclass(frozen=True)
class BoxTrainingData:
    """Every photo can be read, both parts have boxes, and every label is one of `classes`.

    `class_ids` are the data set's own, if it has any. `fingerprint` changes with any photo's
    contents, boxes, side or place in the order.
    """

    train: tuple[BoxSample, ...]
    validation: tuple[BoxSample, ...]
    classes: tuple[str, ...]
    class_ids: tuple[str, ...]
    fingerprint: str
    check: BoxCheck


def read_box_split(
    data: DataSource, split: str | None = None, *, on_error: OnError = None
) -> BoxSplit:
    """The split that `take_split` picks. An unreadable photo raises, unless `on_error` takes it."""
    source = open_data(data, "detect")
    assert source.boxes
    chosen = take_split(source, split)
    placed, missing = [], []
    for sample in chosen.samples:
        if not sample.marks:
            continue
        if not os.path.lexists(sample.path):
            missing.append(MissingPhoto(str(sample.path), str(sample.marks.origin)))
            continue
        try:
            placed.append(place(sample.path, sample.marks))
        except (ImageError, MissingExtraError) as error:
            if on_error is None:
                raise
            on_error(error)
    lost = [missing_warning(missing)] if missing else []
    for finding in (*source.boxes.notes, *lost, *fault_warnings(box_faults(placed))):
        warnings.warn(finding, stacklevel=2)
    return BoxSplit(
        chosen.name, tuple(each.sample for each in placed), categories_of(chosen.samples)
    )


def box_training_data(
    data: DataSource, *, threads: int | None = None, progress: Progress = None
) -> BoxTrainingData:
    """Check a data set, never opening a test photo. What is skipped or amiss is a warning."""
    source = open_data(data, "detect")
    found = survey_boxes(source, with_test=False, threads=threads, progress=progress)
    check = found.check
    for photo in check.unreadable:
        warnings.warn(f"skipped {photo.error}", stacklevel=2)
    for finding in check.warnings:
        warnings.warn(finding, stacklevel=2)
    train = tuple(found.samples.get("train", ()))
    validation = tuple(_only(x, set(check.classes)) for x in found.samples.get("val", ()))
    if not any(map(_has_objects, train)):
        raise FalconetError(
            f"{check.data}: nothing to train on, since no readable photo outside its validation "
            "and test splits has a box"
        )
    if not any(map(_has_objects, validation)):
        raise FalconetError(
            f"{check.data}: no box to validate on: give a class two different photos or more, "
            "or a val split with the training classes"
        )
    fingerprint = hashlib.sha256(ascii((check.classes, len(train))).encode())
    for sample in train + validation:
        boxes = (sample.xyxy, sample.difficult, sample.crowd)
        facts = (found.contents[sample.path].digest, sample.labels, [x.tolist() for x in boxes])
        fingerprint.update(ascii(facts).encode())
    has_ids = all(name in found.categories for name in check.classes)
    ids = tuple(str(found.categories[name]) for name in check.classes if has_ids)
    return BoxTrainingData(train, validation, check.classes, ids, fingerprint.hexdigest(), check)


def _has_objects(sample: BoxSample) -> bool:
    return not (sample.difficult | sample.crowd).all()


def _only(sample: BoxSample, classes: set[str]) -> BoxSample:
    kept = np.array([name in classes for name in sample.labels], bool)
    return replace(
        sample,
        xyxy=sample.xyxy[kept],
        labels=tuple(filter(classes.__contains__, sample.labels)),
        difficult=sample.difficult[kept],
        crowd=sample.crowd[kept],
        area=sample.area[kept],
    )
