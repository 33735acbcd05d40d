"""Which file a table means by a name that was typed, perhaps on another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from falconet.data.records import role
from falconet.vision.sources import images_under, is_image_name


class PhotoFinder:
    """Finds names among `photos`, which are under `folder`: by default, all that are."""

    def __init__(self, folder: Path, photos: Iterable[Path] | None = None) -> None:
        self._folder, self._paths = folder, photos

    def find(self, name: str, split: str | None) -> list[Path]:
        """The photos that fit best. If none does, the missing path, so that reading names it."""
        written = PurePosixPath(name.replace("\\", "/"))
        bases = [self._folder, *([self._folder / ".."] if len(written.parts) > 1 else [])]
        for path in (self._folder / name, *(base / written for base in bases)):
            if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises for an overlong name)
                return [path]
        *folders, file = [name_key(part) for part in written.parts] or [""]
        fits = [
            (inside, path) for inside, path in self._photos.get(file, []) if _fit(folders, inside)
        ]
        if any(len(inside) <= len(folders) for inside, _ in fits):
            longest = max(len(inside) for inside, _ in fits if len(inside) <= len(folders))
            fits = [(inside, path) for inside, path in fits if len(inside) == longest]
        # Splits often number their photos alike.
        own = [path for inside, path in fits if (split or "train") in map(role, inside)]
        return own or [path for _, path in fits] or [self._folder / written]

    def namesakes(self, name: str) -> list[Path]:
        """Every photo that the name may mean, where folders and extensions may have changed."""
        *folders, file = [name_key(part) for part in re.split(r"[\\/]", name) if part != "."] or [
            ""
        ]
        found = self._photos.get(file, [])
        if not found and is_image_name(file):
            found = self._photos.get(name_key(file.rpartition(".")[0]), [])
        if folders and folders[-1] in self._folder_names:
            found = [(inside, path) for inside, path in found if _fit(folders[-1:], inside)]
            found = [(inside, path) for inside, path in found if _fit(folders, inside)] or found
        return [path for _, path in found]

    @cached_property
    def _folder_names(self) -> set[str]:
        return {inside[-1] for each in self._photos.values() for inside, _ in each if inside}

    @cached_property
    def _photos(self) -> dict[str, list[tuple[list[str], Path]]]:
        """Each photo with the folders that it is in, by its name with and without the extension."""
        photos = defaultdict(list)
        depth = len(self._folder.parts)
        for path in images_under(self._folder) if self._paths is None else self._paths:
            inside = [name_key(part) for part in path.parts[depth:-1]]
            for name in (path.name, path.stem):
                photos[name_key(name)].append((inside, path))
        return photos


def _fit(written: list[str], actual: list[str]) -> bool:
    """One ends in the other, so a missing cats/1.jpg is never taken for dogs/1.jpg."""
    if written and not actual:  # Nor for 1.jpg, unless the whole folder was moved here.
        return written[0] == "/" or written[0].endswith(":")
    return all(a == b for a, b in zip(reversed(written), reversed(actual), strict=False))


def name_key(name: str) -> str:
    """Windows ignores case, macOS splits accents off, and a spreadsheet turns 007 into 7."""
    return re.sub(r"^0+(?=\d+$)", "", unicodedata.normalize("NFC", name).casefold())
