"""Work on a run of pictures in order, decoding files ahead of the reader on other threads."""

import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
from PIL import Image

from falconet.errors import FalconetError, MissingExtraError
from falconet.vision.images import FileSnapshot, ImageError, ImageLike
from falconet.vision.sources import find_images, is_image_name
from falconet.vision.video import Video, is_video_file, names_a_stream

if TYPE_CHECKING:
    from falconet.vision.video_input import DecodedFrame

T = TypeVar("T")
Item: TypeAlias = ImageLike | Video
Source: TypeAlias = Item | int | Iterable[Item]
OnError: TypeAlias = Callable[[FalconetError], object] | None
Progress: TypeAlias = Callable[[int, int], object] | None

# What can be wrong with one picture, leaving the others good.
_UNREADABLE = (ImageError, MissingExtraError)


def is_many(source: object) -> TypeGuard[Iterable[ImageLike]]:
    """Whether this is a run of pictures. Strings, bytes and arrays are iterable too."""
    single = (np.ndarray, str, bytes, bytearray, memoryview, Image.Image)
    return not isinstance(source, single) and isinstance(source, Iterable)


def expand(source: Source, on_error: OnError = None) -> Iterable[Item]:
    """The pictures and unopened videos in a source, with folders and globs listed.

    A number is a camera. An iterator stays lazy.
    """
    if isinstance(source, int | Video):
        return [source if isinstance(source, Video) else Video(source)]
    items = source if is_many(source) else [cast("ImageLike", source)]
    if isinstance(items, list | tuple):
        return [image for item in items for image in _pictures(item, on_error)]
    return (image for item in items for image in _settled(_pictures(item, on_error)))


def frames_of(video: Video, on_error: OnError = None) -> "Generator[DecodedFrame, None, None]":
    """The frames that can be read. A fault is reported after them."""
    try:
        yield from video
    except _UNREADABLE as error:
        _report(error, on_error)


def map_ahead(
    images: Iterable[Item],
    ahead: Callable[[ImageLike], Callable[[], T]],
    at_once: Callable[[ImageLike], T],
    workers: int,
    on_error: OnError = None,
) -> Iterator[T]:
    """One result for each readable picture, and each frame of a video, in order.

    Files and bytes go to `ahead` on the workers, a few at a time; the step that it returns is
    taken on the reader's thread. Anything else goes to `at_once` before the next item is asked
    for, since a camera may refill the same buffer and its frames must not wait.
    """
    for step in _steps(images, ahead, at_once, workers, on_error):
        try:
            result = step()
        except _UNREADABLE as error:
            _report(error, on_error)
        else:
            yield result


def _steps(
    images: Iterable[Item],
    ahead: Callable[[ImageLike], Callable[[], T]],
    at_once: Callable[[ImageLike], T],
    workers: int,
    on_error: OnError,
) -> Iterator[Callable[[], T]]:
    pending: deque[Future[Callable[[], T]]] = deque()
    just_one = isinstance(images, Collection) and len(images) == 1

    def finished(keep: int) -> Iterator[Callable[[], T]]:
        while len(pending) > keep or (pending and pending[0].done()):
            yield partial(lambda future: future.result()(), pending.popleft())

    pool = ThreadPoolExecutor(workers, thread_name_prefix="falconet-decode")
    try:
        for image in images:
            if isinstance(image, Video):
                yield from finished(keep=0)
                with closing(frames_of(image, on_error)) as frames:
                    yield from (partial(at_once, frame) for frame in frames)
            elif isinstance(image, str | os.PathLike | bytes) and not just_one:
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


def _pictures(item: Item, on_error: OnError) -> list[Item]:
    if not isinstance(item, str | os.PathLike):
        return [item]
    try:
        if names_a_stream(os.fspath(item)):
            return [Video(item)]
        paths = find_images(item, or_videos=True)
        return [Video(path) if is_video_file(path) else path for path in paths]
    except ImageError as error:
        _report(error, on_error)
        return []


def _settled(images: list[Item]) -> list[Item]:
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
