"""Score a detector on labelled boxes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from falconet.data import BoxSample
from falconet.errors import FalconetError
from falconet.evaluation.box_matching import Scene, Verdicts, eleven_point_precision, judge
from falconet.evaluation.classes import match_objects
from falconet.evaluation.coco_scores import coco_scores
from falconet.evaluation.records import BoxClassScore, BoxEvaluation, BoxMistake, JudgedBox
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.runtime.model import Model, answer_only
from falconet.vision.results import Detections
from falconet.vision.streams import OnError, Progress

EVAL_CONFIDENCE = 0.001
MOST_MISTAKES = 12


def evaluate_boxes(
    model: Model,
    samples: Sequence[BoxSample],
    *,
    split: str | None = "val",
    on_error: OnError = None,
    progress: Progress = None,
) -> BoxEvaluation:
    """Run a detector and score it. An unreadable photo raises, unless `on_error` takes it."""
    samples, detections = detect_all(model, samples, on_error=on_error, progress=progress)
    result = score_detections(samples, detections, model.labels, name=model.spec.name)
    return replace(result, precision=model.precision, split=split)


def detect_all(
    model: Model,
    samples: Sequence[BoxSample],
    *,
    conf: float = EVAL_CONFIDENCE,
    on_error: OnError = None,
    progress: Progress = None,
) -> tuple[list[BoxSample], list[Detections]]:
    """The samples that could be read, and what the model finds in each."""
    paths, found = list(dict.fromkeys(str(sample.path) for sample in samples)), {}
    for result in model.answer_each(paths, answer_only, conf=conf, on_error=on_error):
        found[result.source] = cast("Detections", result)
        if progress:
            progress(len(found), len(paths))
    readable = [sample for sample in samples if str(sample.path) in found]
    return readable, [found[str(sample.path)] for sample in readable]


def score_detections(
    samples: Sequence[BoxSample],
    detections: Sequence[Detections],
    labels: Sequence[str],
    *,
    name: str = "the model",
    voc07: bool = False,
) -> BoxEvaluation:
    """Score each sample's detections, whose `class_id` indexes `labels`.

    Classes are matched by name, and only those with an object to find are scored. The caller
    fills in the record's `precision` and `split`.
    """
    names = {label for sample in samples for label in sample.labels}
    ids = match_objects(name, labels, names) if names else {}
    first = {label: at for at, label in reversed(list(enumerate(labels)))}
    known = set(ids.values())
    merged = np.array([first[x] if first[x] in known else -1 for x in labels], np.int64)
    # pycocotools ranks equal scores by image id, and int8 models give many equal scores.
    pairs = sorted(
        zip(samples, detections, strict=True),
        key=lambda pair: (isinstance(pair[0].image_id, str), pair[0].image_id),
    )
    scenes = [_scene(sample, found, ids, merged) for sample, found in pairs]
    objects = _count([scene.truth_class[scene.required] for scene in scenes], len(labels))
    if not (scored := np.flatnonzero(objects).tolist()):
        raise FalconetError("nothing to score: no readable photo has a box that must be found")
    coco = coco_scores(scenes, scored)
    verdicts = [judge(scene, DEFAULT_CONFIDENCE) for scene in scenes]
    judged = [(x.found_class[: len(v.right)], v) for x, v in zip(scenes, verdicts, strict=True)]
    right = _count([classes[each.right] for classes, each in judged], len(labels))
    said = right + _count([classes[each.wrong] for classes, each in judged], len(labels))
    voc = _voc07(scenes, scored, objects) if voc07 else {}
    classes = tuple(
        BoxClassScore(
            labels[each],
            int(objects[each]),
            ap=float(coco.precision[:, :, at, 0].mean()),
            ap50=float(coco.precision[0, :, at, 0].mean()),
            voc07=voc.get(each),
            precision=float(right[each] / said[each]) if said[each] else None,
            recall=float(right[each] / objects[each]),
            curve=tuple(coco.precision[0, :, at, 0].round(4).tolist()),
        )
        for at, each in enumerate(scored)
    )
    errors = np.array([each.wrong.sum() + each.missed.sum() for each in verdicts])
    worst = [at for at in np.argsort(-errors, kind="stable")[:MOST_MISTAKES] if errors[at]]
    return BoxEvaluation(
        model=name,
        precision="float32",
        split=None,
        images=len(samples),
        boxes=int(objects.sum()),
        map=float(coco.precision[..., 0].mean()),
        map50=float(coco.precision[0, ..., 0].mean()),
        map75=float(coco.precision[5, ..., 0].mean()),
        map_small=_mean(coco.precision[..., 1]),
        map_medium=_mean(coco.precision[..., 2]),
        map_large=_mean(coco.precision[..., 3]),
        recall=float(coco.recall[..., 0].mean()),
        voc07=float(np.mean(list(voc.values()))) if voc07 else None,
        classes=classes,
        unmatched=tuple(sorted(names - set(ids))),
        mistakes=tuple(_mistake(pairs[at][0], scenes[at], verdicts[at], labels) for at in worst),
    )


def _scene(
    sample: BoxSample, found: Detections, ids: Mapping[str, int], merged: NDArray[np.int64]
) -> Scene:
    """Without the classes that only the data or only the model has."""
    truth_class = np.array([ids.get(label, -1) for label in sample.labels], np.int64)
    order = np.argsort(-found.confidence, kind="stable")
    kept, order = truth_class >= 0, order[merged[found.class_id[order]] >= 0]
    return Scene(
        sample.xyxy[kept],
        truth_class[kept],
        sample.difficult[kept],
        sample.crowd[kept],
        sample.area[kept],
        found.xyxy[order].astype(np.float64),
        merged[found.class_id[order]],
        found.confidence[order].astype(np.float64),
    )


def _count(classes: Sequence[NDArray[np.int64]], size: int) -> NDArray[np.int64]:
    return np.bincount(np.concatenate([np.zeros(0, np.int64), *classes]), minlength=size)


def _mean(table: NDArray[np.float64]) -> float | None:
    return None if np.isnan(table).all() else float(np.nanmean(table))


def _voc07(
    scenes: Sequence[Scene], scored: Sequence[int], objects: NDArray[np.int64]
) -> dict[int, float]:
    verdicts = [judge(scene, inclusive=True) for scene in scenes]
    right = np.concatenate([each.right for each in verdicts])
    counted = right | np.concatenate([each.wrong for each in verdicts])
    classes = np.concatenate([scene.found_class for scene in scenes])
    confidence = np.concatenate([scene.confidence for scene in scenes])
    rows = {each: np.flatnonzero(counted & (classes == each)) for each in scored}
    return {
        each: eleven_point_precision(confidence[own], right[own], int(objects[each]))
        for each, own in rows.items()
    }


def _mistake(
    sample: BoxSample, scene: Scene, verdicts: Verdicts, labels: Sequence[str]
) -> BoxMistake:
    def boxes() -> Iterator[JudgedBox]:
        for at in np.flatnonzero(verdicts.right | verdicts.wrong):
            yield JudgedBox(
                "right" if verdicts.right[at] else "wrong",
                labels[scene.found_class[at]],
                tuple(scene.found[at].round(1).tolist()),
                float(scene.confidence[at]),
            )
        for at in np.flatnonzero(verdicts.missed):
            corners = tuple(scene.truth[at].round(1).tolist())
            yield JudgedBox("missed", labels[scene.truth_class[at]], corners)

    missed, wrong = int(verdicts.missed.sum()), int(verdicts.wrong.sum())
    return BoxMistake(str(sample.path), *sample.size, missed, wrong, tuple(boxes()))
