"""Read every photo of a data set of boxes, and say what is in it and what is wrong with it."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from falconet.data.box_records import BoxLabels, BoxSample
from falconet.data.boxes.findings import BoxFaults, box_faults, fault_warnings
from falconet.data.boxes.placing import place
from falconet.data.contents import Contents
from falconet.data.records import DataSet, Sample
from falconet.data.survey import (
    DataCheck,
    SplitCounts,
    class_findings,
    duplicate_findings,
    speller,
    survey,
)
from falconet.errors import FalconetError
from falconet.vision.streams import Progress

# COCO's limits for the side of a small and of a medium object.
_SMALL, _MEDIUM = 32, 96


@dataclass(frozen=True, kw_only=True)
class BoxSplitCounts(SplitCounts):
    """`classes` counts boxes. `background` photos have none."""

    boxes: int
    background: int
    difficult: int
    crowd: int


@dataclass(frozen=True)
class BoxSizes:
    """A class's boxes by their side in pixels, which is the square root of their area."""

    label: str
    smallest: float
    median: float
    largest: float
    small: int
    medium: int
    large: int


@dataclass(frozen=True)
class MissingPhoto:
    photo: str
    labels: str


@dataclass(frozen=True, kw_only=True)
class BoxCheck(DataCheck):
    """`drawn` are the files that samples were drawn to."""

    splits: tuple[BoxSplitCounts, ...]
    format: str
    boxes: int
    sizes: tuple[BoxSizes, ...]
    faults: BoxFaults
    photos_without_labels: tuple[str, ...]
    labels_without_photos: tuple[MissingPhoto, ...]
    drawn: tuple[str, ...] = ()


@dataclass(frozen=True)
class BoxSurvey:
    """`samples` are the readable ones by role. `categories` are the training split's own ids."""

    check: BoxCheck
    samples: Mapping[str, Sequence[BoxSample]]
    contents: Mapping[Path, Contents]
    categories: Mapping[str, int | str]


def survey_boxes(
    source: DataSet, *, with_test: bool, threads: int | None = None, progress: Progress = None
) -> BoxSurvey:
    assert source.boxes
    if not with_test and set(source.splits) == {"test"}:
        raise FalconetError(f"{source.source} is a test split by its name, so is kept for eval")
    found = survey(source, with_test=with_test, threads=threads, progress=progress)
    placed = {
        split: [place(x.path, x.marks) for x in each if x.marks]
        for split, each in found.samples.items()
    }
    categories = categories_of(found.samples.get("train", ()))
    present = {name for each in placed.get("train", ()) for name in each.sample.labels}
    classes = (*filter(present.__contains__, categories), *sorted(present - set(categories)))
    spell = speller(classes)
    samples = {
        split: [replace(x.sample, labels=tuple(map(spell, x.sample.labels))) for x in each]
        for split, each in placed.items()
    }
    splits = tuple(map(_count, found.check.splits, samples.values()))
    counts = splits[0].classes.values() if classes else ()
    missing = _missing(source, found.contents, with_test)
    absent = {each.photo for each in missing}
    check = BoxCheck(
        data=found.check.data,
        images=sum(split.images for split in splits),
        multi_label=False,
        classes=classes,
        splits=splits,
        imbalance=max(counts) / min(counts) if counts else None,
        copies=found.check.copies,
        duplicates=found.check.duplicates,
        conflicts=found.check.conflicts,
        unreadable=tuple(each for each in found.check.unreadable if each.path not in absent),
        format=source.boxes.format,
        boxes=sum(split.boxes for split in splits),
        sizes=_sizes([sample for each in samples.values() for sample in each]),
        faults=box_faults([x for each in placed.values() for x in each]),
        photos_without_labels=tuple(map(str, source.boxes.unlabelled())),
        labels_without_photos=missing,
    )
    check = replace(check, warnings=tuple(_findings(check, source.boxes)))
    return BoxSurvey(check, samples, found.contents, categories)


def categories_of(samples: Iterable[Sample]) -> dict[str, int | str]:
    """The data set's own id for each class name, in the order of the ids."""
    tables = {id(x.marks.categories): x.marks.categories for x in samples if x.marks}
    pairs = {name: key for table in tables.values() for name, key in table.items()}.items()
    return dict(sorted(pairs, key=lambda pair: (len(str(pair[1])), str(pair[1]))))


def _count(photos: SplitCounts, samples: Sequence[BoxSample]) -> BoxSplitCounts:
    classes = Counter(name for sample in samples for name in sample.labels)
    return BoxSplitCounts(
        photos.name,
        len(samples),
        photos.unlabelled,
        dict(sorted(classes.items())),
        photos.made,
        boxes=classes.total(),
        background=sum(not sample.labels for sample in samples),
        difficult=sum(int(sample.difficult.sum()) for sample in samples),
        crowd=sum(int(sample.crowd.sum()) for sample in samples),
    )


def _sizes(samples: Sequence[BoxSample]) -> tuple[BoxSizes, ...]:
    boxes = np.concatenate([np.zeros((0, 4)), *(sample.xyxy for sample in samples)])
    names = np.array([name for sample in samples for name in sample.labels], object)
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    sizes = []
    for name in sorted(set(names)):
        own = sides[names == name]
        counts = np.histogram(own, [0, _SMALL, _MEDIUM, np.inf])[0].tolist()
        sizes.append(BoxSizes(name, *np.quantile(own, [0, 0.5, 1]).round(1).tolist(), *counts))
    return tuple(sizes)


def _missing(
    source: DataSet, contents: Mapping[Path, Contents], with_test: bool
) -> tuple[MissingPhoto, ...]:
    listings = [each for name, each in source.splits.items() if with_test or name != "test"]
    return tuple(
        MissingPhoto(str(x.path), str(x.marks.origin))
        for listing in listings
        for x in listing()
        if x.marks and contents[x.path].problem and not os.path.lexists(x.path)
    )


def missing_warning(missing: Sequence[MissingPhoto]) -> str:
    return (
        f"labels without a photo are left out: {len(missing):,}, "
        f"such as {Path(missing[0].photo).name} in {missing[0].labels}"
    )


def _findings(check: BoxCheck, labels: BoxLabels) -> Iterator[str]:
    yield from labels.notes
    yield from duplicate_findings(check)
    yield from fault_warnings(check.faults)
    if check.labels_without_photos:
        yield missing_warning(check.labels_without_photos)
    if loose := check.photos_without_labels:
        yield f"photos without labels are left out: {len(loose):,}, such as {loose[0]}"
    if check.classes:
        yield from class_findings(check, "boxes")
