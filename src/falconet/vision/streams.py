"""Work on a run of pictures in order, decoding files ahead of the reader on other threads."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
from PIL import Image

from falconet.errors import FalconetError, MissingExtraError
from falconet.vision.images import FileSnapshot, ImageError, ImageLike
from falconet.vision.sources import find_images, is_image_name

T = TypeVar("T")
Source: TypeAlias = ImageLike | Iterable[ImageLike]
OnError: TypeAlias = Callable[[FalconetError], object] | None
Progress: TypeAlias = Callable[[int, int], object] | None

# What can be wrong with one picture, leaving the others good.
_UNREADABLE = (ImageError, MissingExtraError)


def is_many(source: object) -> TypeGuard[Iterable[ImageLike]]:
    """Whether this is a run of pictures. Strings, bytes and arrays are iterable too."""
    single = (np.ndarray, str, bytes, bytearray, memoryview, Image.Image)
    return not isinstance(source, single) and isinstance(source, Iterable)


def expand(source: Source, on_error: OnError = None) -> Iterable[ImageLike]:
    """The pictures in a source, with folders and globs listed. An iterator stays lazy."""
    items = source if is_many(source) else [cast("ImageLike", source)]
    if isinstance(items, list | tuple):
        return [image for item in items for image in _pictures(item, on_error)]
    return (image for item in items for image in _settled(_pictures(item, on_error)))


def map_ahead(
    images: Iterable[ImageLike],
    ahead: Callable[[ImageLike], Callable[[], T]],
    at_once: Callable[[ImageLike], T],
    workers: int,
    on_error: OnError = None,
) -> Iterator[T]:
    """One result for each readable picture, in order.

    Files and bytes go to `ahead` on the workers, a few at a time; the step that it returns is
    taken on the reader's thread. Anything else goes to `at_once` before the next item is asked
    for, since a camera may refill the same buffer and its frames must not wait.
    """
    for step in _steps(images, ahead, at_once, workers):
        try:
            result = step()
        except _UNREADABLE as error:
            _report(error, on_error)
        else:
            yield result


def _steps(
    images: Iterable[ImageLike],
    ahead: Callable[[ImageLike], Callable[[], T]],
    at_once: Callable[[ImageLike], T],
    workers: int,
) -> Iterator[Callable[[], T]]:
    pending: deque[Future[Callable[[], T]]] = deque()
    just_one = isinstance(images, Collection) and len(images) == 1

    def finished(keep: int) -> Iterator[Callable[[], T]]:
        while len(pending) > keep or (pending and pending[0].done()):
            yield partial(lambda future: future.result()(), pending.popleft())

    pool = ThreadPoolExecutor(workers, thread_name_prefix="falconet-decode")
    try:
        for image in images:
            if isinstance(image, str | os.PathLike | bytes) and not just_one:
                pending.append(pool.submit(ahead, image))
                yield from finished(keep=2 * workers)
            else:
                yield from finished(keep=0)
                yield partial(at_once, image)
    except Exception:
        yield from finished(keep=0)  # The source failed, but what it gave before is still good.
        raise
    else:
        yield from finished(keep=0)
    finally:
        pool.shutdown(cancel_futures=True)


def _pictures(item: ImageLike, on_error: OnError) -> list[ImageLike]:
    if not isinstance(item, str | os.PathLike):
        return [item]
    try:
        return list(find_images(item))
    except ImageError as error:
        _report(error, on_error)
        return []


def _settled(images: list[ImageLike]) -> list[ImageLike]:
    """Hold a lone file's bytes: the iterator may rewrite or delete it when it is next asked."""
    match images:
        case [Path() as path] if is_image_name(path.name):
            with suppress(OSError):  # Decoding will meet the same fault, and report it in turn.
                return [FileSnapshot(str(path), path.read_bytes())]
    return images


def _report(error: FalconetError, on_error: OnError) -> None:
    if on_error is None:
        raise error
    on_error(error)
