"""Recognise the format of labelled boxes, choose among several, and give them as a data set."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from falconet.data.box_records import BoxLabels
from falconet.data.boxes import coco, table, voc, yolo
from falconet.data.boxes.files import Entry, Listing, SeveralError, Tree, files_in, split_word
from falconet.data.boxes.lists import listed_stems
from falconet.data.boxes.photos import above
from falconet.data.boxes.yolo_description import DESCRIPTIONS, NAME_LISTS
from falconet.data.photo_names import name_key
from falconet.data.records import DataSet, Sample
from falconet.errors import FalconetError
from falconet.vision.sources import IMAGE_SUFFIXES

LABEL_SUFFIXES = (".xml", ".json", ".csv", ".tsv", ".txt", ".names", ".labels", *DESCRIPTIONS)


class NoPhotosError(FalconetError):
    """Files that look like labels, but of no photo that is here."""


@dataclass(frozen=True)
class Format:
    name: str
    find: Callable[[Tree], list[Path]]
    read: Callable[[Tree, Sequence[Path]], Listing]


# Where nothing else decides, the formats that say most about each box come first.
FORMATS = (
    Format("Pascal VOC", voc.find, voc.read),
    Format("COCO", coco.find, coco.read),
    Format("YOLO", yolo.find, yolo.read),
    Format("CSV", table.find, table.read),
)


@dataclass(frozen=True)
class Found:
    """The label files of each format that has any. `source` is what the user gave."""

    source: Path
    tree: Tree
    files: dict[Format, list[Path]]


def find_boxes(source: Path) -> Found | None:
    """A glance at the files, which neither parses them nor fails."""
    root = source
    if source.is_file() and source.suffix.lower() in (".txt", ".names", ".labels"):
        # A list of photos or of classes stands for the data set that it is kept in.
        folders = above(source.parent, 2)
        sets = [at for at, folder in enumerate(folders[:2]) if folder.resolve().name == "ImageSets"]
        root = folders[sets[0] + 1 if sets else 0]
    tree = Tree(root, LABEL_SUFFIXES)
    files = {each: found for each in FORMATS if (found := each.find(tree))}
    return Found(source, tree, files) if files else None


def read_boxes(found: Found) -> DataSet:
    chosen, listing = _choose(found)
    notes = list(listing.notes)
    if left := listing.unlisted:
        notes.append(f"photos that no split lists are left out: {len(left):,}, such as {left[0]}")
    if others := [each.name for each in found.files if each != chosen]:
        where = os.path.commonpath(found.files[chosen])
        notes.append(
            f"{found.source} has labels in several formats: reading the {chosen.name} in {where}, "
            f"and not the {' or '.join(others)}. To read another, give its file or folder"
        )
    splits = _disjoint(listing.entries, notes)
    if found.source != found.tree.source and not found.source.name.lower().endswith(NAME_LISTS):
        splits = _only_listed(splits, found.source)
    photos = [entry.photo for entries in splits.values() for entry in entries]
    if not photos:
        raise NoPhotosError(f"{found.source}: its {chosen.name} labels name no photo")
    if not any(map(os.path.isfile, photos)):
        raise NoPhotosError(
            f"{found.source}: none of its photos was found, such as {photos[0].name}: put them "
            "beside the labels, or in a folder named images next to those"
        )
    # The rest of the photos beside one split's file belong to the other splits.
    is_part = found.source.is_file() and None not in splits
    known = [] if is_part or listing.test_error else photos + listing.unlisted
    unlabelled = cache(partial(_unlabelled, known))

    def samples(split: str | None) -> list[Sample]:
        if split == "test" and listing.test_error:
            raise listing.test_error
        loose = unlabelled() if split is None and found.source.is_dir() else []
        return [*map(_sample, splits[split]), *map(Sample, loose)]

    names = [*splits, *(["test"] if listing.test_error else [])]
    return DataSet(
        found.source,
        {name: cache(partial(samples, name)) for name in names},
        boxes=BoxLabels(chosen.name, tuple(notes), unlabelled),
    )


def _choose(found: Found) -> tuple[Format, Listing]:
    """The format that holds photos out, since any other would have them trained on."""
    listings, doubts = {}, []
    for each, files in found.files.items():
        try:
            listings[each] = each.read(found.tree, files)
        except SeveralError as error:
            doubts.append(error)
        else:
            if all(_merit(listings[each])[:2]):
                break
    if not listings:
        raise doubts[0]
    return max(listings.items(), key=lambda item: _merit(item[1]))


def _merit(listing: Listing) -> tuple[bool, bool, bool]:
    splits = {entry.split for entry in listing.entries}
    has_photos = any(os.path.isfile(entry.photo) for entry in listing.entries)  # noqa: PTH113
    return has_photos, "test" in splits or bool(listing.test_error), "val" in splits


def _disjoint(entries: Sequence[Entry], notes: list[str]) -> dict[str | None, list[Entry]]:
    """A photo that several splits list stays in the most held-out of them."""
    is_divided = any(entry.split for entry in entries)
    listed = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: str(entry.photo)):
        split = entry.split or ("train" if is_divided else None)
        listed[split].append((os.path.abspath(entry.photo), entry))  # noqa: PTH100 (drops "..")
    keys = {split: {key for key, _ in each} for split, each in listed.items()}
    for other in ("val", "test"):
        if "train" in keys and keys["train"] <= keys.get(other, set()):
            notes.append(f"{other} lists every training photo, so it is not used as a split")
            del listed[other]
    splits: dict[str | None, list[Entry]] = {}
    taken: set[str] = set()
    for split in filter(listed.__contains__, ("test", "val", "train", None)):
        if shared := [entry.photo for key, entry in listed[split] if key in taken]:
            notes.append(
                f"photos that a held-out split lists too are left out of {split}: "
                f"{len(shared):,}, such as {shared[0]}"
            )
        splits[split] = [entry for key, entry in listed[split] if key not in taken]
        taken |= keys[split]
    return {split: each for split, each in reversed(splits.items()) if each}


def _only_listed(
    splits: dict[str | None, list[Entry]], path: Path
) -> dict[str | None, list[Entry]]:
    stems, own = listed_stems(path), split_word(path.stem)
    if own in splits and "trainval" not in path.stem.lower():
        splits = {own: splits[own]}
    kept = {
        split: [entry for entry in each if name_key(entry.photo.stem) in stems]
        for split, each in splits.items()
    }
    return {split: each for split, each in kept.items() if each}


def _sample(entry: Entry) -> Sample:
    marks = entry.read()
    if marks.image_id is None:
        marks = replace(marks, image_id=entry.photo.stem)
    return Sample(entry.photo, attributes=tuple(sorted(set(marks.labels))), marks=marks)


def _unlabelled(photos: Sequence[Path]) -> list[Path]:
    known, folders = set(photos), dict.fromkeys(photo.parent for photo in photos)
    return [
        path for each in folders for path in files_in(each, IMAGE_SUFFIXES) if path not in known
    ]
