"""Photos in folders: a folder a class or no labels at all, with or without splits."""

import os
from pathlib import Path

from falconet.data.records import Sample, Split
from falconet.errors import FalconetError
from falconet.vision.sources import find_images, images_under, subfolders, user_path

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_split(data: str | os.PathLike[str], split: str | None = None) -> Split:
    """The named split. By default: validation, else test, else train, else the whole folder."""
    root = user_path(data)
    if not os.fspath(data):  # An unset shell variable must not mean the current folder.
        raise FalconetError("expected a folder of photos, but got an empty name")
    if not root.is_dir():
        problem = "expected a folder of photos" if root.exists() else "no such folder"
        raise FalconetError(f"{root}: {problem}")
    splits = _split_folders(root)
    if not splits and split is None:
        return Split(None, _some(_samples(root), root))
    folder = _choose(root, splits, split)
    return Split(folder.name, _some(_samples(folder), folder))


def calibration_samples(data: str | os.PathLike[str]) -> tuple[Sample, ...]:
    """Every photo that a model may be tuned on, in name order: never one from a test split.

    `data` may also be a glob or one file. Photos in class folders carry their labels.
    """
    root = user_path(data)
    if not (os.fspath(data) and root.is_dir()):
        return tuple(Sample(path) for path in find_images(data))
    splits = [folder for folder in _split_folders(root) if _role(folder.name) != "test"]
    samples = [
        sample
        for folder in splits or [root]
        for sample in _samples(folder)
        # Other tools keep the test split deeper down, as in images/test or cats/test.
        if "test" not in map(_role, sample.path.parts[len(folder.parts) : -1])
    ]
    if not samples and images_under(root):
        raise FalconetError(f"{root}: no images outside the test split, which is kept for eval")
    return _some(samples, root)


def _role(name: str) -> str | None:
    return _ROLES.get(name.lower())


def _split_folders(root: Path) -> list[Path]:
    folders = subfolders(root)
    splits = [folder for folder in folders if _role(folder.name)]
    if len(folders) == 1 and not splits:  # Unpacking an archive often adds a level.
        inner = [folder for folder in subfolders(folders[0]) if _role(folder.name)]
        return inner if len(inner) > 1 else []
    # "train" beside "truck", or "valid" beside "invalid", is a class.
    if len(splits) == 1 and len(folders) > 1 and not subfolders(splits[0]):
        return []
    return splits


def _choose(root: Path, splits: list[Path], wanted: str | None) -> Path:
    if exact := [folder for folder in splits if folder.name == wanted]:
        return exact[0]
    for role in ("val", "test", "train") if wanted is None else (_role(wanted),):
        matches = [folder for folder in splits if _role(folder.name) == role]
        if len(matches) > 1:
            names = " and ".join(folder.name for folder in matches)
            raise FalconetError(f"{root} has both {names}: choose one with --split")
        if matches:
            return matches[0]
    found = ", ".join(folder.name for folder in splits) or "no splits, so leave out --split"
    raise FalconetError(f"{root} has no split named {wanted!r}: it has {found}")


def _samples(folder: Path) -> list[Sample]:
    depth = len(folder.parts)

    def label(path: Path) -> str | None:
        # A class folder that could not be listed stands in for its photos.
        inside = len(path.parts) > depth + 1 or (path != folder and path.is_dir())
        return path.parts[depth] if inside else None

    return [Sample(path, label(path)) for path in images_under(folder)]


def _some(samples: list[Sample], folder: Path) -> tuple[Sample, ...]:
    if not samples:
        raise FalconetError(f"{folder}: no images in this folder")
    return tuple(samples)
