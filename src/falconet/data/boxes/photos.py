"""Which photo a label file means, where labels and photos are kept in different folders."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from falconet.data.boxes.files import SeveralError, files_in, is_photo_folder, split_among
from falconet.data.photo_names import PhotoFinder
from falconet.errors import FalconetError
from falconet.vision.sources import IMAGE_SUFFIXES, images_under, subfolders

_LEVELS_UP = 3
_LABEL_FOLDERS = {"annotations", "labels"}


class PhotoSearch:
    """Looks under `folder` or, if the `names` are not there, in folders of photos above it."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        tried = names[:: max(1, len(names) // 100)]
        self._finder, most = PhotoFinder(folder, ()), 0
        for finder in _finders(folder):
            if (count := sum(bool(finder.namesakes(name)) for name in tried)) > most:
                self._finder, most = finder, count
            if 2 * most >= len(tried):
                break

    def find(self, name: str, origin: Path, split: str | None = None) -> list[Path]:
        """The photos that best fit a name in the file `origin`: none, one, or several alike."""
        written = name.replace("\\", "/")
        if "/" in written and os.path.isfile(path := origin.parent / written):  # noqa: PTH113
            return [Path(os.path.normpath(path))]
        ranks: dict[Path, tuple[int, ...]] = {}
        for photo in self._finder.namesakes(written):
            ours, theirs = _apart(os.path.dirname(origin), os.path.dirname(photo))  # noqa: PTH120
            kept_for, found_in = split_among(ours), split_among(theirs)
            if not (kept_for and found_in and kept_for != found_in):  # Splits number photos alike.
                ranks[photo] = (
                    found_in is not None and found_in == split,
                    -len(ours),
                    not theirs,
                    len(set(ours) & set(theirs)),
                    any(map(is_photo_folder, theirs)),
                    -len(theirs),
                    written.rpartition("/")[2] in (photo.name, photo.stem),
                )
        return _best(ranks)

    def one(self, name: str, origin: Path, split: str | None = None) -> Path:
        """The photo that a name means. If there is none, the path where it would be."""
        photo, *others = self.find(name, origin, split) or [origin.parent / name.replace("\\", "/")]
        if others:
            raise FalconetError(f"{origin}: {name} could be {photo} or {others[0]}: give its path")
        return photo


def pair_with_photos(
    root: Path, files: Sequence[Path], name_inside: Callable[[Path], str] = lambda _: ""
) -> dict[Path, Path]:
    """For formats with a label file for each photo: each file's photo, which may be missing.

    A file's own name decides. The name inside it is often stale, so it counts only failing that.
    """
    search = PhotoSearch(root, [path.stem for path in files])
    found = {path: search.find(path.stem, path) for path in files}
    if not any(found.values()):
        search = PhotoSearch(root, [name_inside(path) for path in files[:100]])
    claims: dict[Path, dict[Path, tuple[int, ...]]] = defaultdict(dict)
    for path, photos in found.items():
        named = search.find(name_inside(path), path) if len(photos) != 1 else []
        best = [x for x in photos if x in named] or photos or named
        if len(best) > 1:
            raise FalconetError(f"{path} could label {best[0]} or {best[1]}: rename one")
        for photo in best:
            ours, theirs = _apart(str(path.parent), str(photo.parent))
            usual = bool(_LABEL_FOLDERS & {name.lower() for name in ours})
            shared = len(set(ours) & set(theirs))
            exact = path.stem == photo.stem
            claims[photo][path] = (bool(photos), -len(theirs), shared, -len(ours), usual, exact)
    pairs = {}
    for photo, ranks in claims.items():
        path, *rivals = _best(ranks)
        if rivals:
            raise SeveralError(f"both {path} and {rivals[0]} label {photo}: give one's folder")
        pairs[path] = photo
    # A folder whose every claim lost holds older labels, or a model's answers.
    losers = {path.parent for ranks in claims.values() for path in ranks}
    losers -= {path.parent for path in pairs}
    return {x: pairs.get(x) or x.with_suffix(".jpg") for x in files if x.parent not in losers}


def above(folder: Path, levels: int) -> list[Path]:
    """The folder and those that it is in, nearest first, spelled as briefly as it was."""
    paths = (os.path.normpath(folder.joinpath(*[".."] * level)) for level in range(levels + 1))
    return [Path(path) for path in dict.fromkeys(paths)]


def _finders(folder: Path) -> Iterator[PhotoFinder]:
    """Above the folder lie other people's things, so only the usual names are looked into."""
    yield PhotoFinder(folder)
    for level, parent in enumerate(above(folder, _LEVELS_UP)[1:]):
        try:
            usual = [each for each in subfolders(parent) if _is_usual(each.name)]
        except OSError:
            return
        loose = [] if level else files_in(parent, IMAGE_SUFFIXES)
        yield PhotoFinder(parent, loose + [path for each in usual for path in images_under(each)])


def _is_usual(name: str) -> bool:
    """As "images", "val2017" and "train_images", but not "test_project"."""
    return all(is_photo_folder(x) or x.isdecimal() for x in name.replace("-", "_").split("_"))


@lru_cache(maxsize=4096)
def _apart(one: str, other: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Two folders' paths from where they part."""
    first, second = (Path(os.path.abspath(each)).parts for each in (one, other))  # noqa: PTH100
    shared = len(os.path.commonprefix([first, second]))  # noqa: RUF071
    return first[shared:], second[shared:]


def _best(ranks: dict[Path, tuple[int, ...]]) -> list[Path]:
    top = max(ranks.values(), default=())
    return [path for path, rank in ranks.items() if rank == top]
