"""The files that name a YOLO data set's classes and splits: data.yaml, obj.data and obj.names."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from falconet.data.boxes.files import (
    MAX_SMALL_BYTES,
    files_in,
    glimpse,
    lines_of,
    split_among,
)
from falconet.data.boxes.photos import above
from falconet.data.records import role
from falconet.data.sheet import read_text, tidy_name
from falconet.errors import FalconetError

DESCRIPTIONS = (".yaml", ".yml", ".data")
NAME_LISTS = (".names", ".labels", "classes.txt", "labels.txt", "names.txt")


@dataclass(frozen=True)
class Names:
    origin: Path
    by_number: Mapping[int, str]


@dataclass(frozen=True)
class Description:
    """`splits` holds folders of photos and lists of them. `lost` are entries that lead nowhere."""

    names: Names | None
    splits: dict[str, list[Path]]
    lost: list[str]
    has_keypoints: bool


def is_description(path: Path) -> bool:
    text = glimpse(path)
    return all(
        re.search(rf"""(^|[{{,])\s*["']?({keys})["']?\s*[:=]""", text, re.MULTILINE | re.IGNORECASE)
        for keys in ("names|nc", "train|val|valid|test|names")
    )


def read_description(path: Path) -> Description:
    fields = _darknet(path) if path.suffix.lower() == ".data" else _yaml(path)
    splits: dict[str, list[Path]] = {}
    lost = []
    for key, value in fields.items():
        if not (split := role(key)):
            continue
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise FalconetError(f"{path}: {key} must be a path, or a list of paths")
            if entry.lower() in ("", "null", "none", "~"):
                continue
            if found := _locate(path.parent, fields.get("path"), entry):
                splits.setdefault(split, []).append(found)
            else:
                lost.append(f"{path} gives {entry} for {key}, which is not there")
    return Description(_names(path, fields.get("names")), splits, lost, "kpt_shape" in fields)


def nearest_names(folder: Path) -> Names | None:
    """The class names that are kept in a folder of labels, or just above it."""
    for parent in above(folder, 2):
        for path in filter(is_description, files_in(parent, DESCRIPTIONS)):
            if names := read_description(path).names:
                return names
        if lists := [_name_list(path) for path in files_in(parent, NAME_LISTS)]:
            if other := next((x for x in lists if x.by_number != lists[0].by_number), None):
                raise FalconetError(
                    f"both {lists[0].origin} and {other.origin} name the classes: keep one"
                )
            return lists[0]
    return None


def _yaml(path: Path) -> dict[str, object]:
    import yaml

    try:
        # This loader builds only strings, lists and dicts, so a class called "no" stays a name.
        fields = yaml.load(read_text(path, MAX_SMALL_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise FalconetError(f"{where}: broken YAML: {problem or type(error).__name__}") from None
    if not isinstance(fields, dict):
        raise FalconetError(f"{path}: expected a YOLO data set's names, train and val")
    return {key.lower(): value for key, value in fields.items()}


def _darknet(path: Path) -> dict[str, object]:
    pairs = (line.partition("=") for _, line in lines_of(path))
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _names(path: Path, names: object) -> Names | None:
    if isinstance(names, str):
        found = _locate(path.parent, None, names) if names else None
        return _name_list(found) if found and found.is_file() else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict):
        return None
    if not all(re.fullmatch(r"\d{1,9}", x) and isinstance(name, str) for x, name in names.items()):
        raise FalconetError(f"{path}: names must be a list of names, or a name for each number")
    return Names(path, dict(sorted((int(key), tidy_name(name)) for key, name in names.items())))


def _name_list(path: Path) -> Names:
    lines = lines_of(path)
    return Names(path, {number: tidy_name(name) for number, (_, name) in enumerate(lines)})


def _locate(folder: Path, base: object, entry: str) -> Path | None:
    """A path as written or, if it is another machine's, the longest end of it that is here."""
    entry = entry.replace("\\", "/")
    base = base.replace("\\", "/") if isinstance(base, str) else ""
    written = Path(os.path.expanduser(base), os.path.expanduser(entry))  # noqa: PTH111
    parts = [part for part in written.parts if part not in ("/", "..")]
    # The end must still name the split, or "train/images" could become all of "images".
    split = split_among(Path(entry).parts[-2:])
    ends = [parts[at:] for at in range(len(parts)) if not split or split_among(parts[at:])]
    here = [folder.joinpath(*end) for end in ends]
    # Roboflow writes ../train/images for a folder that is beside the file.
    tries = [*here, folder / written] if entry.startswith("../") else [folder / written, *here]
    tries += [above(folder, 1)[-1].joinpath(*end) for end in ends if len(end) > 1]
    return next((Path(os.path.normpath(x)) for x in tries if os.path.exists(x)), None)  # noqa: PTH110
