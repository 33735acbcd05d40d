"""What is in each photo's file: a digest that finds exact copies, and whether it decodes."""

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from PIL.JpegImagePlugin import JpegImageFile

from falconet.errors import FalconetError
from falconet.vision.images import MAX_PIXELS, read_pixels
from falconet.vision.streams import Progress

T = TypeVar("T")
# Beyond this, threads only queue for the disk and the interpreter.
_MOST_THREADS = 8


@dataclass(frozen=True, slots=True)
class Contents:
    """`problem` names the file and says why it cannot be read."""

    digest: bytes
    problem: str | None


def digests(paths: Iterable[Path]) -> dict[Path, bytes]:
    return for_each(_digest, paths, None, None)


def examine(paths: Iterable[Path], threads: int | None, progress: Progress) -> dict[Path, Contents]:
    return for_each(lambda path: Contents(_digest(path), _problem(path)), paths, threads, progress)


def for_each(
    work: Callable[[Path], T], paths: Iterable[Path], threads: int | None, progress: Progress
) -> dict[Path, T]:
    if threads is not None and threads < 1:
        raise FalconetError(f"threads is {threads}, but must be 1 or more")
    unique, results = list(dict.fromkeys(paths)), {}
    pool = ThreadPoolExecutor(min(threads or os.cpu_count() or 1, _MOST_THREADS))
    try:
        for path, result in zip(unique, pool.map(work, unique), strict=True):
            results[path] = result
            if progress:
                progress(len(results), len(unique))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _digest(path: Path) -> bytes:
    """Empty for a file that cannot be opened."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return b""


def _problem(path: Path) -> str | None:
    # An eighth of the size needs every byte that the whole picture does, and far less work.
    with suppress(Exception), path.open("rb") as file:
        image = JpegImageFile(file)
        if image.width * image.height <= MAX_PIXELS:
            image.draft(None, (1, 1))
            image.load()
            return None
    try:
        read_pixels(path)
    except FalconetError as error:
        return str(error)
    return None
