"""How an int8 model's outputs compare with the float32 model's, and whether that is good enough."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from falconet.graph import Array

MAX_POINTS_LOST = 1.0
MIN_ANSWERS_KEPT = 0.9
MIN_SIMILARITY = 0.9
# Of two near ties, NMS may keep either, and their boxes differ.
MIN_BOX_SIMILARITY = 0.85
# An answer is kept if the float32 model finds it at least this likely, beside its own first choice.
NEAR_TIE = 0.5
# Frames of one scene hardly differ, so errors are also weighed against this much of the variance
# within an output.
_LEAST_VARIATION = 1e-3

RightAnswers = Sequence[frozenset[int] | None]


@dataclass(frozen=True)
class Comparison:
    """On `photos` held out from calibration. Fractions, except for `points_lost`.

    `similarity` is one less the squared error as a share of the variance, for the worst output.
    For a classifier, `agreement` counts the same first choices, and `answers_kept` forgives near
    ties. A detector's answers are its boxes, of which the float32 model reports `boxes`, and its
    `similarity` is the mean IoU of those that are kept. Points are counted on the `labelled`
    photos, if there are any: in mAP for boxes or several labels a photo, and otherwise in top-1.
    """

    photos: int
    similarity: float
    agreement: float | None = None
    answers_kept: float | None = None
    labelled: int = 0
    float32_top1: float | None = None
    int8_top1: float | None = None
    points_lost: float | None = None
    float32_map: float | None = None
    int8_map: float | None = None
    boxes: int | None = None

    def with_map(self, labelled: int, before: float, after: float) -> "Comparison":
        lost = 100 * (before - after)
        return replace(
            self, labelled=labelled, float32_map=before, int8_map=after, points_lost=lost
        )

    def accuracies(self) -> tuple[str | None, float | None, float | None]:
        """The measure's name, and its value before and after. Without labels there is none."""
        if self.int8_map is not None:
            return "mAP", self.float32_map, self.int8_map
        return None if self.int8_top1 is None else "top-1", self.float32_top1, self.int8_top1

    def shortfall(self, max_points_lost: float = MAX_POINTS_LOST) -> str | None:
        """Why the guard refuses this result, or None if it passes."""
        if self.points_lost is not None and self.points_lost > max_points_lost + 1e-9:
            measure = "top-1" if self.int8_map is None else "mAP"
            return (
                f"it loses {self.points_lost:.1f} points of {measure} (limit {max_points_lost:g})"
            )
        if self.answers_kept is not None and self.answers_kept < MIN_ANSWERS_KEPT:
            return f"it keeps {self.answers_kept:.0%} of the answers (floor {MIN_ANSWERS_KEPT:.0%})"
        floor = MIN_SIMILARITY if self.boxes is None else MIN_BOX_SIMILARITY
        if not self.similarity >= floor:
            return f"its outputs' similarity is {self.similarity:.2f} (floor {floor})"
        return None


class Verdict(NamedTuple):
    """`worst_first` holds the photos' positions, from the one whose answer moved most."""

    comparison: Comparison
    worst_first: Sequence[int]


def compare(expected: Sequence[Array], actual: Sequence[Array], right: RightAnswers) -> Comparison:
    """Each output has a row for each photo. `right` has each photo's class ids, if it has any."""
    photos = len(expected[0])
    similarity = min(map(_similarity, expected, actual))
    if len(expected) > 1 or not _is_vector(expected[0]):
        return Comparison(photos, similarity)
    likelihood = _likelihood(expected[0], expected[0])
    theirs, ours = likelihood.argmax(axis=1), _likelihood(actual[0], expected[0]).argmax(axis=1)
    agreement = float(np.mean(theirs == ours))
    kept = float(np.mean(likelihood[np.arange(photos), ours] >= NEAR_TIE * likelihood.max(axis=1)))
    hits = [(a in ids, b in ids) for a, b, ids in zip(theirs, ours, right, strict=True) if ids]
    if not hits:
        return Comparison(photos, similarity, agreement, kept)
    before, after = np.mean(hits, axis=0).tolist()
    lost = 100 * (before - after)
    return Comparison(photos, similarity, agreement, kept, len(hits), before, after, lost)


def worst_first(expected: Sequence[Array], actual: Sequence[Array]) -> list[int]:
    """The photos' positions, from the one whose outputs moved most."""
    errors = sum(
        _squared_error(ours, theirs).reshape(len(ours), -1).mean(axis=1) / _variation(theirs)
        for theirs, ours in zip(expected, actual, strict=True)
    )
    return np.argsort(-errors, kind="stable").tolist()  # type: ignore[no-any-return]


def _is_vector(output: Array) -> bool:
    return sum(size > 1 for size in output.shape[1:]) <= 1


def _squared_error(actual: Array, expected: Array) -> Array:
    return np.asarray(np.nan_to_num(np.square(actual - expected, dtype=np.float64), nan=1e30))


def _variation(output: Array) -> float:
    """A map's layout, such as a detector's anchors, is the same on all photos and earns nothing."""
    whole = output.var(dtype=np.float64)
    if output[0].size == 1:
        whole += _LEAST_VARIATION * np.mean(np.square(output, dtype=np.float64))
    elif not _is_vector(output):
        whole = output.var(axis=0, dtype=np.float64).mean() + _LEAST_VARIATION * whole
    return float(whole) or 1e-12


def _similarity(expected: Array, actual: Array) -> float:
    return max(0.0, float(1 - _squared_error(actual, expected).mean() / _variation(expected)))


def _likelihood(scores: Array, original: Array) -> Array:
    """In proportion to each class's probability, whether the model gives those or logits."""
    scores = scores.reshape(len(scores), -1).astype(np.float64)
    probabilities = original.min() >= 0 and original.max() <= 1
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if probabilities else 0 * scores, scores])
    return scores if probabilities else np.exp(scores - scores.max(axis=1, keepdims=True))
