"""`falconet eval`: how often a model is right on labelled photos."""

import os
import warnings
from dataclasses import dataclass
from typing import Unpack

from falconet.api.model_argument import LoadOptions, ModelLike, resolve
from falconet.data import read_split
from falconet.errors import FalconetError
from falconet.evaluation.accuracy import score
from falconet.graph import Precision
from falconet.runtime.model import check_can_answer
from falconet.vision.streams import OnError, Progress


@dataclass(frozen=True)
class Evaluation:
    """`top1` and `top5` are fractions of `images`. `split` is None for an undivided folder."""

    model: str
    precision: Precision
    split: str | None
    images: int
    top1: float
    top5: float


def evaluate(
    model: ModelLike,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    on_error: OnError = None,
    progress: Progress = None,
    **options: Unpack[LoadOptions],
) -> Evaluation:
    """Score a model on class folders, which are named by label or by WordNet id.

    Without `split`, the validation split is used, else the test split, else all there is.
    An unreadable photo raises its error, unless `on_error` takes it: then it is not counted.
    The other options are those of `load`.
    """
    chosen = read_split(data, split)
    loose = [sample.path for sample in chosen.samples if sample.label is None]
    if len(loose) == len(chosen.samples):
        raise FalconetError(
            f"{loose[0].parent} has no labels: put each photo in a folder named after its class"
        )
    if loose:
        warnings.warn(
            f"photos outside any class folder are not scored: {len(loose)}, such as {loose[0]}",
            stacklevel=2,
        )
    loaded = resolve(model, check_can_answer, **options)
    accuracy = score(loaded, chosen.samples, on_error=on_error, progress=progress)
    return Evaluation(
        loaded.spec.name,
        loaded.precision,
        chosen.name,
        accuracy.images,
        accuracy.top1,
        accuracy.top5,
    )
