"""The same photos through an export and through Python, and whether the answers agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, ModelSpec
from falconet.runtime.model import PRESENT, Model
from falconet.vision.images import Pixels, read_pixels
from falconet.vision.results import Detections, Result

# Low enough that a detector finds something even in a photo unlike those that it was trained on.
DETECTOR_CONF = 0.005
# Rounding may decide NMS either way for an overlap that is this near its threshold.
_IOU_SLACK = 0.01
# It may also swap two of Faster R-CNN's regions, or move one to other cells, and so change a few
# boxes wholly. One box in so many may have no partner.
_BOXES_PER_STRAY = 20
# Boxes that overlap this much come from one candidate.
_SAME_BOX = 0.9


class ParityError(FalconetError):
    """An export whose answers are not Python's."""


@dataclass(frozen=True)
class Tolerance:
    """How far a confidence, and a box's edge in the photo's pixels, may be from Python's."""

    score: float
    pixels: float


EXACT, FLOAT = Tolerance(0, 0), Tolerance(0.001, 0.5)


@dataclass(frozen=True)
class Answer:
    """`outputs` are the network's own, if the export shows them. They count where all is exact.

    An export that is checked in stages gives what is `expected` of its last one.
    """

    result: Result
    outputs: Sequence[Array] = ()
    expected: Result | None = None


@dataclass(frozen=True)
class Runner:
    """One way to run an export here, such as "neon under qemu-aarch64".

    `run(photos, conf)` takes contiguous RGB arrays, and a threshold or None for the default.
    Without it, `missing` says why this one cannot run. A slow runner gets `most_photos` at most. By
    default, int8 must be exact and float32 within FLOAT.
    """

    name: str
    run: Callable[[Sequence[Pixels], float | None], Sequence[Answer]] | None = None
    missing: str = ""
    tolerance: Tolerance | None = None
    most_photos: int | None = None


@dataclass(frozen=True)
class Check:
    """`answers` counts the classes or boxes that were compared, and the errors are the largest."""

    runner: str
    status: Literal["passed", "not run"]
    reason: str = ""
    photos: int = 0
    answers: int = 0
    identical: bool | None = None
    score_error: float | None = None
    box_error: float | None = None


def sample_photos() -> list[Pixels]:
    """A photo, an upright part of it with odd sides, and a copy smaller than most inputs."""
    photo = read_pixels((files("falconet") / "samples" / "coffee.jpg").read_bytes())
    return [photo, photo.transpose(1, 0, 2)[1:, 30:-31, ::-1], photo[::7, ::5]]


def check_parity(
    spec: ModelSpec, runners: Sequence[Runner], photos: Sequence[Pixels]
) -> tuple[Check, ...]:
    """Raises ParityError at the first answer that differs."""
    photos = [np.ascontiguousarray(x if x.ndim == 3 else np.dstack([x] * 3)) for x in photos]
    conf = None if spec.detector is None else DETECTOR_CONF
    load = cache(lambda: Model(spec, threads=1))

    @cache
    def expected(index: int) -> Answer:
        model, photo = load(), photos[index]
        return Answer(model(photo, conf=conf), model.run(model.preprocess(photo)))

    checks = []
    for runner in runners:
        if runner.run is None:
            checks.append(Check(runner.name, "not run", runner.missing))
            continue
        tolerance = runner.tolerance or (EXACT if spec.precision == "int8" else FLOAT)
        given = photos[: runner.most_photos]
        errors, identical = [np.zeros((0, 2))], True
        for index, answer in zip(range(len(given)), runner.run(given, conf), strict=True):
            wanted = expected(index) if answer.expected is None else Answer(answer.expected)
            try:
                errors.append(compare(spec, wanted, answer, tolerance))
            except ParityError as error:
                raise ParityError(
                    f"nothing was exported, because on photo {index + 1} {runner.name} does not "
                    f"answer as Python does: {error}"
                ) from None
            identical &= answer.expected is None and answer.result == wanted.result
        pairs = np.concatenate(errors)
        score, box = pairs.max(axis=0, initial=0).tolist()
        box = None if spec.detector is None else box
        checks.append(
            Check(runner.name, "passed", "", len(given), len(pairs), identical, score, box)
        )
    return tuple(checks)


def compare(spec: ModelSpec, expected: Answer, given: Answer, tolerance: Tolerance) -> Array:
    """A row of (score error, box error) for each of Python's answers that the export gives too."""
    ours, theirs = expected.result, given.result
    if tolerance == EXACT:
        for index, (a, b) in enumerate(zip(expected.outputs, given.outputs, strict=False)):
            if not np.array_equal(a.ravel(), b.ravel(), equal_nan=True):
                raise ParityError(f"the network's output {index} differs")
        if ours != theirs:
            raise ParityError(f"it gives {_describe(theirs)}, not {_describe(ours)}")
        return np.zeros((len(ours), 2))
    if (np.diff(theirs.confidence) > 0).any():
        raise ParityError("its answers are not in order")
    _match(spec, theirs, ours, tolerance, "only the export gives")
    return _match(spec, ours, theirs, tolerance, "the export lacks")


def _match(spec: ModelSpec, one: Result, other: Result, tolerance: Tolerance, fault: str) -> Array:
    """Find each answer of `one` in `other`, unless rounding alone could have left it out."""
    errors, alone = [], []
    for row, (class_id, label) in enumerate(zip(one.class_id, one.label, strict=True)):
        alike = (other.class_id == class_id) & np.array([x == label for x in other.label], bool)
        scores = np.abs(other.confidence - one.confidence[row])
        edges = np.zeros_like(scores)
        if isinstance(one, Detections) and isinstance(other, Detections):
            edges = np.abs(other.xyxy - one.xyxy[row]).max(axis=1)
        found = np.flatnonzero(alike & (scores <= tolerance.score) & (edges <= tolerance.pixels))
        if len(found):
            best = found[edges[found].argmin()]
            errors.append((scores[best], edges[best]))
        elif not _is_at_cut(spec, one, row, other, tolerance):
            alone.append(row)
    if spec.detector and isinstance(one, Detections) and isinstance(other, Detections):
        close = [x for x in alone if _is_close_call(spec.detector.iou, one[x], other, tolerance)]
        # Boxes that are all a little out of place would each look like a close call.
        alone = [x for x in alone if x not in close[: len(errors)]]
        if len(spec.graph.outputs) > 2:
            alone = alone[len(one) // _BOXES_PER_STRAY :]
    if alone:
        raise ParityError(f"{fault} {_describe(one, alone[0])}")
    return np.array(errors).reshape(-1, 2)


def _is_at_cut(spec: ModelSpec, one: Result, row: int, other: Result, tolerance: Tolerance) -> bool:
    """Whether an answer's score is all but that at which `other` ends."""
    if spec.detector is None:
        cuts = [] if one.class_id[row] in other.class_id else [*other.confidence[-1:], PRESENT]
    else:
        cuts = [other.confidence[-1] if len(other) == spec.detector.limit else DETECTOR_CONF]
    return any(abs(one.confidence[row] - cut) <= tolerance.score for cut in cuts)


def _is_close_call(iou: float, box: Detections, other: Detections, tolerance: Tolerance) -> bool:
    """Whether a box of `other` may have suppressed this one by a hair, of overlap or of score."""
    rivals = other[other.class_id == box.class_id]
    overlap, ahead = _overlaps(rivals, box), rivals.confidence - box.confidence
    on_threshold = (np.abs(overlap - iou) < _IOU_SLACK) & (ahead >= -tolerance.score)
    tied = (overlap > iou) & (overlap < _SAME_BOX) & (np.abs(ahead) <= tolerance.score)
    return bool((on_threshold | tied).any())


def _overlaps(boxes: Detections, box: Detections) -> Array:
    low = np.maximum(boxes.xyxy[:, :2], box.xyxy[:, :2])
    shared = (np.minimum(boxes.xyxy[:, 2:], box.xyxy[:, 2:]) - low).clip(0).prod(axis=1)
    return np.asarray(shared / np.maximum(boxes.area + box.area - shared, 1e-9))


def _describe(result: Result, row: int | None = None) -> str:
    if row is None:
        first = f", first {_describe(result, 0)}" if len(result) else ""
        return f"{len(result)} answers{first}"
    box = f" in {result.xyxy[row].tolist()}" if isinstance(result, Detections) else ""
    return f"{result.label[row]!r} at {result.confidence[row]:.7g}{box}"
