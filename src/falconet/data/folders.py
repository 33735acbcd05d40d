"""Photos in folders: a folder a class or no labels at all, with or without splits."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from falconet.data.records import DataSet, Sample, role
from falconet.vision.sources import images_under, subfolders


def read_folders(root: Path) -> DataSet:
    folders = split_folders(root)
    splits: dict[str | None, Callable[[], list[Sample]]] = {
        folder.name: partial(_samples, folder) for folder in folders
    }
    if all(role(folder.name) == "test" for folder in folders):
        splits[None] = lambda: [
            sample for sample in _samples(root) if not any(map(sample.path.is_relative_to, folders))
        ]
    return DataSet(root, {name: cache(listing) for name, listing in splits.items()})


def split_folders(root: Path) -> list[Path]:
    folders = subfolders(root)
    splits = [folder for folder in folders if role(folder.name)]
    if len(folders) == 1 and not splits:  # Unpacking an archive often adds a level.
        inner = [folder for folder in subfolders(folders[0]) if role(folder.name)]
        return inner if len(inner) > 1 else []
    # "train" beside "truck", or "valid" beside "invalid", is a class.
    if len(splits) == 1 and len(folders) > 1 and not subfolders(splits[0]):
        return []
    return splits


def has_class_folders(root: Path) -> bool:
    """Whether the folders tell two classes apart."""
    return any(
        sum(bool(images_under(each)) for each in subfolders(folder) if role(each.name) != "test")
        > 1
        for folder in split_folders(root) or [root]
    )


def _samples(folder: Path) -> list[Sample]:
    depth = len(folder.parts)

    def label(path: Path) -> str | None:
        # A class folder that could not be listed stands in for its photos.
        inside = len(path.parts) > depth + 1 or (path != folder and path.is_dir())
        return path.parts[depth] if inside else None

    return [
        Sample(path, label(path), in_test_folder="test" in map(role, path.parts[depth:-1]))
        for path in images_under(folder)
    ]
