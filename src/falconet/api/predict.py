"""`falconet predict`: what each picture shows."""

import itertools
import os
from collections.abc import Callable
from typing import Unpack

from falconet.api.model_argument import LoadOptions, ModelLike, resolve
from falconet.errors import FalconetError
from falconet.runtime.model import check_can_answer
from falconet.vision.drawing import DrawingFolder, encode_drawing
from falconet.vision.images import Pixels
from falconet.vision.results import Classification
from falconet.vision.sources import user_path
from falconet.vision.streams import OnError, Progress, Source, expand


def predict(
    model: ModelLike,
    *sources: Source,
    top: int | None = None,
    conf: float = 0.0,
    bgr: bool = False,
    save: str | os.PathLike[str] | None = None,
    on_result: Callable[[Classification], object] | None = None,
    on_error: OnError = None,
    progress: Progress = None,
    **options: Unpack[LoadOptions],
) -> list[Classification]:
    """One result for each picture in the sources: files, folders, globs, pictures or iterables.

    A result holds those of the `top` classes whose confidence is at least `conf`. By default
    there are five, and a multi-label model adds any others that apply. `save` is a folder for
    copies with the answer drawn on. With `on_result`, results go there as they come, and none is
    kept. An unreadable picture raises its error, unless `on_error` takes it. The other options
    are those of `load`.
    """
    if not 0 <= conf <= 1:
        raise FalconetError(f"conf is a probability from 0 to 1, not {conf}")
    if not sources:
        raise FalconetError("nothing to predict: give a file, a folder, a glob or a picture")
    # Folders are listed first: a wrong name fails at once, and no drawing becomes an input.
    runs = [expand(source, on_error) for source in sources]
    if not any(runs):
        return []
    listed = all(isinstance(run, list) for run in runs)
    images = list(itertools.chain(*runs)) if listed else itertools.chain(*runs)
    folder = None if save is None else DrawingFolder(user_path(save))
    loaded = resolve(model, check_can_answer, **options)

    def finish(result: Classification, pixels: Pixels) -> tuple[Classification, bytes]:
        result = result.above(conf) if conf else result
        return result, encode_drawing(pixels, result) if folder else b""

    results: list[Classification] = []
    answers = loaded.answer_each(images, finish, bgr=bgr, top=top, on_error=on_error)
    for done, (result, drawing) in enumerate(answers, 1):
        if folder:
            folder.save(drawing, result.source)
        (on_result or results.append)(result)
        if progress:
            progress(done, len(images) if isinstance(images, list) else 0)
    return results
