"""`falconet predict`: what each picture, or each frame of a video, shows."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Unpack, cast

from falconet.api.model_argument import LoadOptions, ModelLike, resolve
from falconet.errors import FalconetError
from falconet.runtime.engine import check_confidence
from falconet.runtime.model import Model, check_can_answer
from falconet.vision.drawing import DrawingFolder, encode_drawing
from falconet.vision.images import Pixels
from falconet.vision.results import Result
from falconet.vision.sources import user_path
from falconet.vision.streams import Item, OnError, Progress, Source, expand, frames_of
from falconet.vision.video import Video


def predict(
    model: ModelLike,
    *sources: Source,
    top: int | None = None,
    conf: float | None = None,
    bgr: bool = False,
    save: str | os.PathLike[str] | None = None,
    video_options: Mapping[str, object] | None = None,
    on_result: Callable[[Result], object] | None = None,
    on_error: OnError = None,
    progress: Progress = None,
    **options: Unpack[LoadOptions],
) -> list[Result]:
    """One result for each picture and video frame in the sources.

    These are files, folders, globs, cameras, stream addresses, pictures, or iterables of those.
    A result holds those of the `top` classes or boxes whose confidence is at least `conf`. By
    default a classifier gives five, a multi-label model adds any others that apply, and a
    detector gives its boxes from 0.25. `save` is a folder for copies with the answer drawn on.
    `video_options` go to FFmpeg as it opens a video. With `on_result`, results go there as they
    come, and none is kept. An unreadable picture or video raises its error, unless `on_error`
    takes it. The other options are those of `load`.
    """
    if conf is not None:
        check_confidence(conf)
    if not sources:
        raise FalconetError("nothing to predict: give a file, a folder, a glob or a picture")
    # Folders are listed first: a wrong name fails at once, and no drawing becomes an input.
    runs = [expand(source, on_error) for source in sources]
    if not any(runs):
        return []
    items: Iterable[Item] = itertools.chain(*runs)
    total = 0
    if all(isinstance(run, list) for run in runs):
        items = list(items)
        _check_all_are_reached(items)
        total = 0 if any(map(_is_video, items)) else len(items)
    folder = None if save is None else DrawingFolder(user_path(save))
    job = _Job(resolve(model, check_can_answer, **options), top, conf, bgr, folder, on_error)

    results: list[Result] = []
    with closing(job.answers(items, video_options or {})) as answers:
        for done, result in enumerate(answers, 1):
            (on_result or results.append)(result)
            if progress:
                progress(done, total)
    return results


@dataclass(frozen=True)
class _Job:
    model: Model
    top: int | None
    conf: float | None
    bgr: bool
    folder: DrawingFolder | None
    on_error: OnError

    def answers(
        self, items: Iterable[Item], video_options: Mapping[str, object]
    ) -> Generator[Result, None, None]:
        for are_videos, run in itertools.groupby(items, _is_video):
            group = list(run) if isinstance(items, list) else run  # noqa: B031
            if are_videos:
                for video in cast("Iterable[Video]", group):
                    yield from self._frames(video.with_options(video_options))
            else:
                yield from self._pictures(group)

    def _pictures(self, images: Iterable[Item]) -> Generator[Result, None, None]:
        def finish(result: Result, pixels: Pixels) -> tuple[Result, bytes]:
            return result, encode_drawing(pixels, result) if self.folder else b""

        for result, drawing in self.model.answer_each(
            images, finish, bgr=self.bgr, top=self.top, conf=self.conf, on_error=self.on_error
        ):
            if self.folder:
                self.folder.save(drawing, result.source)
            yield result

    def _frames(self, video: Video) -> Generator[Result, None, None]:
        with ExitStack() as stack:
            writer = None
            for frame in stack.enter_context(closing(frames_of(video, self.on_error))):
                if self.folder and not writer:  # By now PyAV has proved to be there.
                    from falconet.vision.video_output import VideoWriter

                    writer = stack.enter_context(closing(VideoWriter(self.folder, video.stem)))
                result = self.model(frame, top=self.top, conf=self.conf)
                if writer:
                    writer.write(frame, result)
                yield result
                if writer:  # Now, so that neither this answer nor the next frame ages meanwhile.
                    writer.catch_up()


def _is_video(item: Item) -> bool:
    return isinstance(item, Video)


def _check_all_are_reached(items: list[Item]) -> None:
    for item in items[:-1]:
        if isinstance(item, Video) and not item.may_end:
            raise FalconetError(
                f"{item.name} is live and never ends, so the sources after it would not be read: "
                "give it last, and run one command for each live source"
            )
