"""A data set, checked and ready to train on."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from falconet.data.opening import DataSource, open_data
from falconet.data.records import Sample
from falconet.data.survey import DataCheck, Survey, survey
from falconet.errors import FalconetError
from falconet.vision.streams import Progress

HOW_TO_LABEL = "put each photo in a folder named after its class, or give a CSV file of labels"


@dataclass(frozen=True)
class TrainingData:
    """Every photo can be read, and neither part is empty. Unlabelled data has no `classes`.

    `fingerprint` changes with any photo's contents, labels, side or place in the order.
    """

    train: tuple[Sample, ...]
    validation: tuple[Sample, ...]
    classes: tuple[str, ...]
    multi_label: bool
    fingerprint: str
    check: DataCheck

    def class_ids(self, sample: Sample) -> tuple[int, ...]:
        return tuple(self._ids[name] for name in sample.labels)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}


def training_data(
    data: DataSource,
    *,
    labelled: bool | None = True,
    threads: int | None = None,
    progress: Progress = None,
) -> TrainingData:
    """Check a data set, never opening a test photo. What is skipped or amiss is a warning.

    `labelled=False` ignores any labels, and `None` takes them if there are any.
    """
    source = open_data(data, "classify", needs_labels=bool(labelled))
    found = survey(
        source,
        with_test=False,
        with_labels=labelled is not False and not source.boxes,
        threads=threads,
        progress=progress,
    )
    check = found.check
    for photo in check.unreadable:
        warnings.warn(f"skipped {photo.error}", stacklevel=2)
    train, validation = (_usable(found, split) for split in ("train", "val"))
    if not train:
        problem = "could be read" if check.unreadable else "are outside its validation split"
        raise FalconetError(
            f"{check.data}: nothing to train on, since none of its photos {problem}"
        )
    if labelled and not check.classes:
        raise FalconetError(f"{check.data} has no labels: {HOW_TO_LABEL}")
    if len(check.classes) == 1 and all(sample.labels for sample in train):
        raise FalconetError(
            f"{check.data} has only one class, {check.classes[0]!r}, and training needs two or more"
        )
    if not validation:
        raise FalconetError(
            f"{check.data}: no photo to validate on: give a class two different photos or more, "
            "or a val split with the training classes"
        )
    for finding in check.warnings:
        warnings.warn(finding, stacklevel=2)
    parts = [
        [(found.contents[x.path].digest, x.labels) for x in each] for each in (train, validation)
    ]
    fingerprint = hashlib.sha256(ascii((check.classes, parts)).encode()).hexdigest()
    return TrainingData(train, validation, check.classes, check.multi_label, fingerprint, check)


def _usable(found: Survey, split: str) -> tuple[Sample, ...]:
    """Without what cannot be learnt: unlabelled photos among labelled, and unknown classes."""
    samples: Sequence[Sample] = found.samples.get(split, ())
    known = set(found.check.classes)
    if not known:
        return tuple(Sample(sample.path) for sample in samples)
    return tuple(
        x
        if x.attributes is None
        else replace(x, attributes=tuple(filter(known.__contains__, x.labels)))
        for x in samples
        if x.label in known or x.attributes is not None
    )
