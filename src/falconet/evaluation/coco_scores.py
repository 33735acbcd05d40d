"""COCO's average precision, by faster-coco-eval, and detections as a COCO results file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from falconet.data import BoxSample
from falconet.evaluation.box_matching import Scene
from falconet.storage import atomic_write
from falconet.vision.results import Detections

# The evaluator ignores an object whose area is in none of its ranges, yet matches it by plain IoU.
_DIFFICULT_AREA = -1.0
_MOST_DETECTIONS = 100


@dataclass(frozen=True)
class CocoScores:
    """Axes: 10 IoU thresholds, for `precision` 101 recalls, the classes, and then the sizes all,
    small, medium and large. NaN stands where there is no object."""

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]


def coco_scores(scenes: Sequence[Scene], classes: Sequence[int]) -> CocoScores:
    """Detections with equal scores rank in the order of the scenes. `classes` must ascend."""
    from faster_coco_eval import COCO, COCOeval_faster

    def index(annotations: Iterator[dict[str, Any]]) -> COCO:
        return COCO(
            {
                "images": [{"id": number} for number in range(len(scenes))],
                "categories": [{"id": each} for each in classes],
                "annotations": [
                    each | {"id": number} for number, each in enumerate(annotations, 1)
                ],
            }
        )

    evaluator = COCOeval_faster(index(_truth(scenes)), index(_found(scenes)), "bbox")
    evaluator.params.maxDets = [_MOST_DETECTIONS]
    evaluator.evaluate()
    evaluator.accumulate()
    tables = (np.asarray(evaluator.eval[name])[..., -1] for name in ("precision", "recall"))
    return CocoScores(*(np.where(table < 0, np.nan, table) for table in tables))


def write_results(
    path: Path,
    samples: Sequence[BoxSample],
    detections: Sequence[Detections],
    category_ids: Mapping[int, int | str],
) -> None:
    """`category_ids` has the data set's id for each of the model's classes that it knows."""
    rows = [
        {
            "image_id": sample.image_id,
            "category_id": category_ids[class_id],
            "bbox": box,
            "score": score,
            "label": label,
        }
        for sample, found in zip(samples, detections, strict=True)
        for class_id, box, score, label in zip(
            found.class_id.tolist(),
            _xywh(found.xyxy),
            found.confidence.tolist(),
            found.label,
            strict=True,
        )
        if class_id in category_ids
    ]
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(rows), encoding="utf-8")


def _truth(scenes: Sequence[Scene]) -> Iterator[dict[str, Any]]:
    for image, scene in enumerate(scenes):
        areas = np.where(scene.difficult, _DIFFICULT_AREA, scene.area)
        columns = (scene.truth_class.tolist(), _xywh(scene.truth), areas.tolist(), scene.crowd)
        for category, box, area, crowd in zip(*columns, strict=True):
            yield _annotation(image, category, box, area) | {"iscrowd": int(crowd)}


def _found(scenes: Sequence[Scene]) -> Iterator[dict[str, Any]]:
    for image, scene in enumerate(scenes):
        columns = (scene.found_class.tolist(), _xywh(scene.found), scene.confidence.tolist())
        for category, box, score in zip(*columns, strict=True):
            yield _annotation(image, category, box, box[2] * box[3]) | {"score": score}


def _annotation(image: int, category: int, box: list[float], area: float) -> dict[str, Any]:
    return {"image_id": image, "category_id": category, "bbox": box, "area": area, "iscrowd": 0}


def _xywh(xyxy: NDArray[np.floating[Any]]) -> list[list[float]]:
    boxes = xyxy.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes.tolist()  # type: ignore[no-any-return]
