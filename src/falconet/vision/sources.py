"""Which image or video files a user means by a file name, a folder or a glob."""

import glob
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from falconet.vision.images import ImageError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dav", ".y4m"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
)
# Folders of thumbnails and metadata that archivers and file servers leave among photos.
_LITTER = ("__MACOSX", "@eaDir", "__pycache__")
_Wanted = Callable[[str], bool]


def find_images(source: str | os.PathLike[str], or_videos: bool = False) -> list[Path]:
    """A file as it is, or the images that a folder or a glob holds, in name order.

    A name that exists is never read as a glob. Finding nothing is an error. With `or_videos`, a
    folder or a glob that holds no images gives its videos.
    """
    name = os.fspath(source)
    if not name:
        raise ImageError("expected a file, a folder or a glob, but got an empty name")
    path = user_path(name)
    search: Callable[[Path, _Wanted], Iterator[Path]]
    if _is_folder(path):
        search, problem = _walk, "no images in this folder"
    elif os.path.lexists(path):
        return [path]
    elif "://" in name:  # Not quoted back, since it may hold a password.
        raise ImageError("addresses are not read: download the image and give its path")
    elif glob.escape(name) != name:
        search, problem = _matching, "no such file, and no image matches it as a glob"
    else:
        raise ImageError(f"{name}: no such file or folder")
    for wanted in (is_image_name, is_video_name)[: 1 + or_videos]:
        if found := list(search(path, wanted)):
            return found
    raise ImageError(f"{name}: {problem}")


def user_path(name: str | os.PathLike[str]) -> Path:
    """A path with ~ expanded, which Python and a shell's quotes leave as it is."""
    return Path(name if os.path.lexists(name) else os.path.expanduser(name))  # noqa: PTH111


def images_under(folder: Path) -> list[Path]:
    """The images at any depth, in name order, without hidden files and stray non-images."""
    return list(_walk(folder, is_image_name))


def subfolders(folder: Path) -> list[Path]:
    """The folders directly inside one, in name order, without hidden ones."""
    return [folder / entry.name for entry in _visible_entries(folder) if _is_folder(entry)]


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if _is_visible(entry.name)]
    return sorted(visible, key=lambda entry: entry.name)


def _is_folder(path: Path | os.DirEntry[str]) -> bool:
    try:
        return path.is_dir()
    except OSError:  # A looping link, or a name too long to exist.
        return False


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _LITTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _walk(
    folder: Path, wanted: _Wanted, ancestors: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    try:
        entries = _visible_entries(folder)
    except PermissionError:
        yield folder  # Reading it fails in turn, which names it and spares the other images.
        return
    for entry in entries:
        if _is_folder(entry):
            yield from _walk(folder / entry.name, wanted, ancestors | {real})
        elif wanted(entry.name) and (entry.is_symlink() or entry.is_file()):
            yield folder / entry.name


def _matching(pattern: Path, wanted: _Wanted) -> Iterator[Path]:
    # The folders that exist are literal, so that "trip [2024]/*.jpg" works.
    root = next(parent for parent in pattern.parents if _is_folder(parent))
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    images: list[Path] = []
    for match in sorted(map(Path, names)):
        if any(part in _LITTER for part in match.parts):
            continue
        if _is_folder(root / match):
            images += _walk(root / match, wanted)
        elif wanted(match.name):
            images.append(root / match)
    return iter(dict.fromkeys(images))
