"""Top-1 and top-5 accuracy on labelled photos."""

from collections.abc import Sequence
from dataclasses import dataclass

from falconet.data import Sample
from falconet.errors import FalconetError
from falconet.evaluation.classes import match_classes
from falconet.runtime.model import Model, answer_only
from falconet.vision.streams import OnError, Progress


@dataclass(frozen=True)
class Accuracy:
    """Fractions of `images`, the labelled photos that could be read."""

    images: int
    top1: float
    top5: float


def score(
    model: Model, samples: Sequence[Sample], *, on_error: OnError = None, progress: Progress = None
) -> Accuracy:
    """Score the labelled samples. An unreadable one raises, unless `on_error` takes it."""
    labelled = [(str(sample.path), sample.label) for sample in samples if sample.label is not None]
    labels = dict(labelled)
    right = match_classes(model.spec, labels.values())
    images = top1 = top5 = 0
    paths = [path for path, _ in labelled]
    for result in model.answer_each(paths, answer_only, top=5, on_error=on_error):
        hits = [index in right[labels[str(result.source)]] for index in result.class_id.tolist()]
        images, top1, top5 = images + 1, top1 + hits[0], top5 + any(hits)
        if progress:
            progress(images, len(labelled))
    if not images:
        raise FalconetError("no labelled photo could be read")
    return Accuracy(images, top1 / images, top5 / images)
