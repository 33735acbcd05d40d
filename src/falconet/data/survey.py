"""Read every photo of a data set, and say what is in it and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from falconet.data.contents import Contents, examine
from falconet.data.holdout import hold_out
from falconet.data.records import DataSet, Sample, role
from falconet.data.sheet import tidy_name
from falconet.data.splits import outside_test, split_name
from falconet.errors import FalconetError
from falconet.vision.streams import Progress

_NOTABLE_IMBALANCE = 10


@dataclass(frozen=True)
class SplitCounts:
    """`images` can be read, and `classes` counts them by label. `made` is taken from training."""

    name: str
    images: int
    unlabelled: int
    classes: dict[str, int]
    made: bool = False


@dataclass(frozen=True)
class Unreadable:
    path: str
    error: str


@dataclass(frozen=True)
class Duplicates:
    """Files with the same bytes, each with its split and its labels."""

    paths: tuple[str, ...]
    splits: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class DataCheck:
    """`classes` are those of the training split, and `imbalance` is its largest over its smallest.

    `duplicates` cross splits, and `conflicts` are copies whose labels differ. `copies` counts all
    files that repeat another. `warnings` put all but the unreadable files into words.
    """

    data: str
    images: int
    multi_label: bool
    classes: tuple[str, ...]
    splits: tuple[SplitCounts, ...]
    imbalance: float | None
    copies: int
    duplicates: tuple[Duplicates, ...]
    conflicts: tuple[Duplicates, ...]
    unreadable: tuple[Unreadable, ...]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    """`samples` are the readable ones by role, with classes spelled as in the training split."""

    check: DataCheck
    samples: Mapping[str, Sequence[Sample]]
    contents: Mapping[Path, Contents]


def survey(
    source: DataSet,
    *,
    with_test: bool,
    with_labels: bool = True,
    threads: int | None = None,
    progress: Progress = None,
) -> Survey:
    names = {each: split_name(source, each) for each in ("train", "val")}
    listed = {"train": outside_test(source, names["train"])}
    listed["val"] = outside_test(source, names["val"]) if names["val"] else []
    if with_test:
        listed["test"] = [
            sample
            for name, samples in source.splits.items()
            for sample in samples()
            if role(name) == "test" or sample.in_test_folder
        ]
    if not any(listed.values()):
        outside = " outside the test split" if "test" in map(role, source.splits) else ""
        raise FalconetError(f"{source.source}: no images in this folder{outside}")
    contents = examine((x.path for each in listed.values() for x in each), threads, progress)
    if made := not names["val"]:
        # Unreadable photos take part, so that eval finds the same split without decoding them all.
        pool = [x for x in listed["train"] if x.is_labelled] or listed["train"]
        held = hold_out(pool, {path: each.digest for path, each in contents.items()})[1]
        listed["train"], listed["val"] = _without(listed["train"], held), held
    readable = {
        split: [x if with_labels else Sample(x.path) for x in each if not contents[x.path].problem]
        for split, each in listed.items()
    }
    if made:
        _keep_every_class(readable)
    present = {name for sample in readable["train"] for name in sample.labels}
    classes = tuple(name for name in source.columns or sorted(present) if name in present)
    samples = {split: _respelled(each, classes) for split, each in readable.items() if each}
    splits = tuple(
        _count(names.get(split) or split, each, made and split == "val")
        for split, each in samples.items()
    )
    sizes = splits[0].classes.values() if classes else ()
    groups = _duplicates(samples, contents)
    check = DataCheck(
        data=str(source.source),
        images=sum(split.images for split in splits),
        multi_label=any(x.attributes is not None for each in samples.values() for x in each),
        classes=classes,
        splits=splits,
        imbalance=max(sizes) / min(sizes) if sizes else None,
        copies=sum(len(group.paths) - 1 for group in groups),
        duplicates=tuple(group for group in groups if len(set(group.splits)) > 1),
        conflicts=tuple(x for x in groups if len(set(map(frozenset, filter(None, x.labels)))) > 1),
        unreadable=tuple(Unreadable(str(p), x.problem) for p, x in contents.items() if x.problem),
    )
    return Survey(replace(check, warnings=tuple(_findings(check, source))), samples, contents)


def _without(samples: list[Sample], others: Iterable[Sample]) -> list[Sample]:
    taken = set(others)
    return [sample for sample in samples if sample not in taken]


def _keep_every_class(samples: dict[str, list[Sample]]) -> None:
    """Give a class back its held-out photos if those left to train on are all unreadable."""
    present = {name for sample in samples["train"] for name in sample.labels}
    needed = [sample for sample in samples["val"] if not present.issuperset(sample.labels)]
    samples["train"], samples["val"] = samples["train"] + needed, _without(samples["val"], needed)


def _folded(name: str) -> str:
    return tidy_name(name.replace("_", " ").replace("-", " ")).casefold()


def _alike(classes: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[_folded(name)].append(name)
    return spellings


def speller(classes: Sequence[str]) -> Callable[[str], str]:
    """A class that one split calls "Polar_bear" and another "polar bear" is one class."""
    known, spellings = set(classes), _alike(classes)

    def spell(name: str) -> str:
        alike = [name] if name in known else spellings.get(_folded(name), [])
        return alike[0] if len(alike) == 1 else name

    return spell


def _respelled(samples: list[Sample], classes: Sequence[str]) -> list[Sample]:
    spell = speller(classes)
    return [
        replace(x, label=x.label and spell(x.label))
        if x.attributes is None
        else replace(x, attributes=tuple(map(spell, x.attributes)))
        for x in samples
    ]


def _count(name: str, samples: Sequence[Sample], made: bool) -> SplitCounts:
    classes = Counter(label for sample in samples for label in sample.labels)
    unlabelled = sum(not sample.is_labelled for sample in samples)
    return SplitCounts(name, len(samples), unlabelled, dict(sorted(classes.items())), made)


def _duplicates(
    samples: Mapping[str, Sequence[Sample]], contents: Mapping[Path, Contents]
) -> list[Duplicates]:
    copies = defaultdict(list)
    for split, each in samples.items():
        for sample in each:
            copies[contents[sample.path].digest].append((str(sample.path), split, sample.labels))
    return [Duplicates(*zip(*group, strict=True)) for group in copies.values() if len(group) > 1]


def _findings(check: DataCheck, source: DataSet) -> Iterator[str]:
    yield from duplicate_findings(check)
    listings = (listing for name, listing in source.splits.items() if role(name) != "test")
    if nested := [x.path for listing in listings for x in listing() if x.in_test_folder]:
        yield f"photos in an inner test folder are not trained on: {len(nested):,}, as {nested[0]}"
    if not check.classes:
        return
    if len(check.classes) == 1 and not check.multi_label:
        yield f"there is only one class, {check.classes[0]!r}"
    if empty := [name for name in source.columns if name not in check.classes]:
        yield f"attributes that no training photo has are left out: {some_names(empty)}"
    yield from class_findings(check, "photos")
    if unlabelled := sum(split.unlabelled for split in check.splits):
        yield f"photos without a label: {unlabelled:,}"


def duplicate_findings(check: DataCheck) -> Iterator[str]:
    for groups, fault in (
        (check.duplicates, "in more than one split, which flatters the scores"),
        (check.conflicts, "filed under different labels"),
    ):
        if groups:
            example = " and ".join(groups[0].paths[:3])
            yield f"photos {fault}: {len(groups):,}, such as {example}"


def class_findings(check: DataCheck, counted: str) -> Iterator[str]:
    """For data that has classes to train on. Its splits count `counted`: photos, or boxes."""
    train, *others = check.splits
    if check.imbalance and check.imbalance >= _NOTABLE_IMBALANCE:
        by_size = sorted(train.classes.items(), key=lambda item: item[1])
        (rare, fewest), (common, most) = by_size[0], by_size[-1]
        yield (
            f"uneven classes: {most:,} {counted} of {common!r} to train on, "
            f"but {fewest} of {rare!r}"
        )
    for first, *rest in _alike(check.classes).values():
        if rest:
            yield f"{first!r} and {rest[0]!r} are separate classes: rename one if they are the same"
    for split in others:
        if unknown := [name for name in split.classes if name not in train.classes]:
            yield f"classes in {split.name} with no photo to train on: {some_names(unknown)}"


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
