"""Splits that are kept as lists of names: train.txt, val.txt, trainval.txt and test.txt."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from falconet.data.boxes.files import files_in, lines_of
from falconet.data.photo_names import name_key
from falconet.data.records import role
from falconet.data.sheet import MAX_BYTES
from falconet.vision.sources import is_image_name

T = TypeVar("T")


def lists_in(folder: Path) -> dict[str, Path]:
    """Each list by its split's role, or under "trainval"."""
    names = {
        path: re.sub(r"[\W\d_]", "", path.stem).lower() for path in files_in(folder, (".txt",))
    }
    return {role(x) or x: path for path, x in names.items() if role(x) or x == "trainval"}


def listed_names(path: Path) -> list[str]:
    lines = (line.strip("\"'") for _, line in lines_of(path, MAX_BYTES))
    return [line for line in lines if not line.startswith("#")]


def listed_stems(path: Path) -> set[str]:
    """Keys for `name_key` of a file's stem. A line may be a path, or go on with other columns."""
    stems = set()
    for line in listed_names(path):
        for name in filter(None, (line, re.sub(r"(\s+-?\d+)+$", "", line))):
            file = re.split(r"[\\/]", name)[-1]
            has_suffix = is_image_name(file) or file.lower().endswith(".xml")
            stems.add(name_key(file.rpartition(".")[0] if has_suffix else file))
    return stems


def divide(listed: Mapping[str, Iterable[T]], everything: Iterable[T]) -> dict[str, list[T]]:
    """The members of each split. With no list for training, that is whatever the others leave."""
    splits = {name: list(dict.fromkeys(members)) for name, members in listed.items()}
    both = splits.pop("trainval", None)
    if "train" not in splits:
        held = {*splits.get("val", ()), *splits.get("test", ())}
        splits["train"] = [x for x in (everything if both is None else both) if x not in held]
    elif both and "val" not in splits:
        taken = set(splits["train"])
        splits["val"] = [x for x in both if x not in taken]
    return splits
