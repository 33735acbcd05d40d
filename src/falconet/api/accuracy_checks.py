"""What the accuracy guard measures, for each kind of model and of labels."""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from falconet.data.boxes.placing import place
from falconet.errors import FalconetError
from falconet.evaluation.boxes import EVAL_CONFIDENCE, score_detections
from falconet.evaluation.classes import match_classes
from falconet.evaluation.scoring import evaluate_samples
from falconet.graph import Array, ModelSpec
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.quantization.box_comparison import compare_boxes
from falconet.quantization.comparison import RightAnswers, Verdict, compare, worst_first
from falconet.quantization.photos import Photo
from falconet.runtime.model import Model, class_count
from falconet.vision.results import Detections

T = TypeVar("T")
Advance = Callable[[], object]
Check = Callable[[Model], Verdict]


def check_against(original: Model, photos: Sequence[Photo], advance: Advance) -> Check:
    """Compares any model with the original on these photos. `advance` is called for each."""
    make = _box_check if original.task == "detect" else _output_check
    return make(original, photos, advance)


def _output_check(original: Model, photos: Sequence[Photo], advance: Advance) -> Check:
    tagged = [photo.sample for photo in photos if photo.sample.attributes is not None]
    expected, right = _outputs(original, photos), _right_answers(original.spec, photos)
    before = None
    if tagged and class_count(original.spec):
        before = _if_labels_serve(lambda: evaluate_samples(original, tagged).map)

    def check(model: Model) -> Verdict:
        actual = _outputs(model, photos, advance)
        comparison = compare(expected, actual, right)
        if before is not None:
            after = evaluate_samples(model, tagged).map or 0.0
            comparison = comparison.with_map(len(tagged), before, after)
        return Verdict(comparison, worst_first(expected, actual))

    return check


def _box_check(original: Model, photos: Sequence[Photo], advance: Advance) -> Check:
    truth = {
        index: place(photo.sample.path, photo.sample.marks).sample
        for index, photo in enumerate(photos)
        if photo.sample.marks
    }

    def score(found: Sequence[Detections]) -> float:
        labelled, name = [found[index] for index in truth], original.spec.name
        return score_detections(list(truth.values()), labelled, original.labels, name=name).map

    expected, before = _detections(original, photos), None
    if not any(len(each.above(DEFAULT_CONFIDENCE)) for each in expected):
        warnings.warn(
            f"{original.spec.name} finds nothing in the photos that it is checked on: give photos "
            "with its objects in them, or int8 may lose accuracy unnoticed",
            stacklevel=4,
        )
    if any(sample.labels for sample in truth.values()):
        before = _if_labels_serve(lambda: score(expected))

    def check(model: Model) -> Verdict:
        actual = _detections(model, photos, advance)
        comparison, order = compare_boxes(expected, actual)
        if before is not None:
            comparison = comparison.with_map(len(truth), before, score(actual))
        return Verdict(comparison, order)

    return check


def _if_labels_serve(score: Callable[[], T]) -> T | None:
    try:
        return score()
    except FalconetError as error:
        warnings.warn(f"checking without labels, because {error}", stacklevel=5)
        return None


def _right_answers(spec: ModelSpec, photos: Sequence[Photo]) -> RightAnswers:
    labels = [photo.sample.label for photo in photos]
    names = {label for label in labels if label is not None}
    right = None
    if names and (class_count(spec) or 0) > 1:
        right = _if_labels_serve(lambda: match_classes(spec, names))
    return [right.get(label) if right and label is not None else None for label in labels]


def _outputs(model: Model, photos: Sequence[Photo], advance: Advance = lambda: None) -> list[Array]:
    rows = []
    for photo in photos:
        rows.append(model.run(photo.tensor))
        advance()
    return [np.concatenate(parts) for parts in zip(*rows, strict=True)]


def _detections(
    model: Model, photos: Sequence[Photo], advance: Advance = lambda: None
) -> list[Detections]:
    found = []
    for photo in photos:
        result = model(photo.sample.path, conf=EVAL_CONFIDENCE)
        assert isinstance(result, Detections)
        found.append(result)
        advance()
    return found
