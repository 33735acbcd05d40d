"""What the readers of boxes share: finding label files, and the split that a name implies."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from falconet.data.box_records import Marks
from falconet.data.records import role
from falconet.data.sheet import read_text
from falconet.errors import FalconetError
from falconet.vision.sources import subfolders

# The limit for a file that labels one photo, names the classes or describes the data set.
MAX_SMALL_BYTES = 5_000_000
_DEEPEST = 6
_GLIMPSE = 65_536
_PHOTO_FOLDER = re.compile(r"(jpe?g|png)?[ _-]?(images?|imgs?|photos?|pictures?|frames?)", re.I)
_OTHER_ROLES = {"trainval": "train", "eval": "val"}
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class SeveralError(FalconetError):
    """Several sets of labels in one format, none of which is clearly the one that is meant."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A photo, which may be missing. Its labels are read only when its split is called for."""

    photo: Path
    split: str | None
    read: Callable[[], Marks]


@dataclass(frozen=True)
class Listing:
    """`unlisted` photos have labels, but are in no split's list.

    `test_error` is why the test split cannot be listed, which need not hold up training.
    """

    entries: list[Entry]
    unlisted: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    test_error: FalconetError | None = None


class Tree:
    """The files under a folder that may hold labels, or only the one file that was given."""

    def __init__(self, source: Path, suffixes: Sequence[str]) -> None:
        self.source, self.is_file = source, not source.is_dir()
        self.root = source.parent if self.is_file else source
        self._files = [source] if self.is_file else list(_walk(source, tuple(suffixes), set()))

    def files(self, *suffixes: str) -> list[Path]:
        return [path for path in self._files if path.name.lower().endswith(suffixes)]

    def folders(self, suffix: str) -> list[list[Path]]:
        """The files with this suffix, a folder at a time."""
        groups = defaultdict(list)
        for path in self.files(suffix):
            groups[path.parent].append(path)
        return list(groups.values())

    def split_of(self, *paths: Path) -> str | None:
        """The split that these files' folders imply. Folders above the root say nothing."""
        depth = len(self.root.parts)
        inside = [path.parts for path in paths if path.parts[:depth] == self.root.parts]
        return split_among(name for parts in inside for name in parts[depth:-1])


def _walk(folder: Path, suffixes: tuple[str, ...], above: set[Path]) -> Iterator[Path]:
    if len(above) > _DEEPEST or (real := folder.resolve()) in above:
        return
    with suppress(PermissionError):
        inner = subfolders(folder)
        yield from (path for path in files_in(folder, suffixes) if path.is_file())
        for each in inner:
            yield from _walk(each, suffixes, above | {real})


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The visible files directly in a folder that have one of these suffixes, in name order."""
    with suppress(OSError):
        names = [x for x in os.listdir(folder) if x.lower().endswith(suffixes)]  # noqa: PTH208
        return [folder / name for name in sorted(names) if name[0] not in ".~"]
    return []


@lru_cache(maxsize=4096)
def split_word(name: str) -> str | None:
    """The split in a name such as "instances_val2017", "obj_train_data" or "TestImages"."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    splits = {role(word) or _OTHER_ROLES.get(word) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_among(names: Iterable[str]) -> str | None:
    """The most held-out split that any of these names implies."""
    splits = set(map(split_word, names))
    return next((each for each in ("test", "val", "train") if each in splits), None)


def is_photo_folder(name: str) -> bool:
    return bool(_PHOTO_FOLDER.fullmatch(name) or split_word(name))


def is_layout_folder(name: str) -> bool:
    """Whether a folder of pictures is part of a detection data set's layout, and so no class."""
    return is_photo_folder(name) or bool(re.match(r"segmentation|masks?$|voc|runs$", name, re.I))


def glimpse(path: Path, tail: bool = False) -> str:
    """The start of a file, and its end, to tell its format by. Empty if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        data = file.read(_GLIMPSE)
        if tail:
            file.seek(max(len(data), path.stat().st_size - _GLIMPSE))
            data += file.read()
        return data.decode(json.detect_encoding(data), "ignore").replace("\r", "\n")
    return ""


def lines_of(path: Path, limit: int = MAX_SMALL_BYTES) -> list[tuple[int, str]]:
    """The lines that hold something, by number."""
    lines = (
        line.strip(" \t\xa0\ufeff\u200b\x1a\0") for line in read_text(path, limit).splitlines()
    )
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def to_number(text: str, what: str) -> float:
    """A coordinate, with a decimal point or comma. The error says what is wrong, but not where."""
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f"{what} is {text}, whose comma may mark thousands or decimals: drop it")
    with suppress(ValueError):
        if math.isfinite(value := float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
            return value
    raise ValueError(f"{what} is {repr(text[:40]) if text else 'missing'}, but must be a number")


def recorded_size(height: object, width: object) -> tuple[float, float] | None:
    """None where a tool left the size out, or wrote zeros."""
    with suppress(ValueError):
        sides = to_number(str(height), "height"), to_number(str(width), "width")
        return sides if min(sides) > 0 else None
    return None


def read_by_split(
    tree: Tree, files: Sequence[Path], read: Callable[[Path, str | None], list[Entry]]
) -> Listing:
    """For formats with one file for all photos, or one for each split."""
    groups = defaultdict(list)
    for path in files:
        groups[split_among([tree.split_of(path) or "", path.stem])].append(path)
    if "train" in groups:  # Beside it, a file of everything or of "trainval" only repeats.
        groups.pop(None, None)
        parts = [path for path in groups["train"] if "trainval" not in path.stem.lower()]
        groups["train"] = parts or groups["train"]
    entries, test_error = [], None
    for split, (path, *others) in groups.items():
        if others:
            kind = SeveralError if list(groups) == [None] else FalconetError
            raise kind(f"{tree.source} has both {path} and {others[0]}: give the one to use")
        try:
            entries += [
                replace(x, split=x.split or split or tree.split_of(x.photo))
                for x in read(path, split)
            ]
        except FalconetError as error:
            if split != "test" or "train" not in groups:
                raise
            test_error = error
    return Listing(entries, test_error=test_error)
