"""Take a split from a data set."""

import os
from collections.abc import Sequence

from falconet.data.contents import digests
from falconet.data.holdout import hold_out
from falconet.data.opening import DataSource, is_data_set, open_data
from falconet.data.records import DataSet, Sample, Split, role
from falconet.errors import FalconetError
from falconet.graph.spec import Task
from falconet.vision.sources import find_images, user_path


def read_split(data: DataSource, split: str | None = None, task: Task | None = None) -> Split:
    return take_split(open_data(data, task), split)


def take_split(source: DataSet, split: str | None) -> Split:
    """The named split. By default: validation, else test, else train, else all there is.

    Where labelled data has no validation split, "train" and "val" are the parts that training uses.
    """
    if split is None:
        name = next(filter(None, (split_name(source, x) for x in ("val", "test", "train"))), None)
    elif role(split) in ("train", "val") and (made := _made_split(source, split)):
        return made
    elif not (name := split if split in source.splits else split_name(source, role(split))):
        found = ", ".join(filter(None, source.splits)) or "no splits, so leave out --split"
        raise FalconetError(f"{source.source} has no split named {split!r}: it has {found}")
    return Split(name, some(source.splits[name](), source, name), source.columns)


def calibration_samples(data: DataSource, task: Task | None = None) -> tuple[Sample, ...]:
    """Every photo that a model may be tuned on, in name order: never one from a test split.

    `data` may also be a glob or one file. Photos carry their labels, if they have any.
    """
    root = user_path(data)
    if not (os.fspath(data) and is_data_set(root)):
        return tuple(Sample(path) for path in find_images(data))
    source = open_data(data, task, needs_labels=False)
    samples = [sample for name in source.splits for sample in outside_test(source, name)]
    if not samples and any(listed() for listed in source.splits.values()):
        raise FalconetError(f"{root}: no images outside the test split, which is kept for eval")
    return some(samples, source, None)


def split_name(source: DataSet, wanted: str | None) -> str | None:
    """What the data set calls the split that has this role, if it has one."""
    names = [name for name in source.splits if name and role(name) == wanted]
    if len(names) > 1:
        raise FalconetError(
            f"{source.source} has both {' and '.join(names)}: keep one, "
            "or in eval choose one with --split"
        )
    return names[0] if names else None


def outside_test(source: DataSet, name: str | None) -> list[Sample]:
    if name not in source.splits or role(name) == "test":
        return []
    return [sample for sample in source.splits[name]() if not sample.in_test_folder]


def some(samples: Sequence[Sample], source: DataSet, name: str | None) -> tuple[Sample, ...]:
    if not samples:
        where = f"its {name} split" if name else "this folder"
        raise FalconetError(f"{source.source}: no images in {where}")
    return tuple(samples)


def _made_split(source: DataSet, split: str) -> Split | None:
    if "val" in map(role, source.splits):
        return None
    pool = [x for x in outside_test(source, split_name(source, "train")) if x.is_labelled]
    if not pool:
        return None
    train, validation = hold_out(pool, digests(sample.path for sample in pool))
    samples = validation if role(split) == "val" else train
    return Split(role(split), some(samples, source, role(split)), source.columns)
