import copy
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.box_data import CAT, DOG, detections, sample

from falconet.data import read_box_split
from falconet.errors import FalconetError
from falconet.evaluation.boxes import score_detections
from falconet.evaluation.classes import match_objects

LABELS = ["cat", "dog", "ant"]
FAR = ("cat", 60, 40, 78, 58)


def assert_as_pycocotools(ours, document, results):
    truth = COCO()
    truth.dataset = {"info": {}, **copy.deepcopy(document)}
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    sizes = [-1 if x is None else x for x in (ours.map_small, ours.map_medium, ours.map_large)]
    scores = [ours.map, ours.map50, ours.map75, *sizes, ours.recall]
    assert scores == pytest.approx([*theirs.stats[:6], theirs.stats[8]], abs=1e-9)
    by_class = theirs.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    names = [truth.cats[key]["name"] for key in theirs.params.catIds]
    expected = {name: ap for name, ap in zip(names, by_class, strict=True) if ap >= 0}
    assert {each.label: each.ap for each in ours.classes} == pytest.approx(expected)


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


@pytest.mark.parametrize("seed", range(4))
def test_random_scenes_with_crowds_and_ties_score_as_in_pycocotools(seed):
    random = np.random.default_rng(seed)
    samples, found, annotations, results = [], [], [], []
    for image in random.permutation(12).tolist():
        corners = random.integers(0, 200, (random.integers(0, 6), 2))
        boxes = np.hstack([corners, corners + random.integers(12, 150, corners.shape)])
        truth = [(LABELS[random.integers(2)], *box) for box in boxes.tolist()]
        crowd = np.flatnonzero(random.random(len(truth)) < 0.2)
        samples.append(sample(truth, image, crowd=crowd))
        guesses = [
            (random.integers(1, 9) / 8, (name, *(box + random.integers(-5, 6, 4)).tolist()))
            for name, *box in [*truth, *truth, FAR, ("ant", 0, 0, 50, 50)]
        ] * (40 if image == 3 else 1)
        found.append(detections(LABELS, *guesses))
        for at, (name, *box) in enumerate(truth):
            row = {"image_id": image, "category_id": LABELS.index(name), "bbox": xywh(box)}
            extra = {"area": samples[-1].area[at], "iscrowd": int(at in crowd)}
            annotations.append({"id": len(annotations) + 1, **row, **extra})
        results += [
            {"image_id": image, "category_id": LABELS.index(x), "bbox": xywh(box), "score": score}
            for score, (x, *box) in guesses
        ]
    document = {
        "images": [{"id": each} for each in range(12)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(LABELS)],
        "annotations": annotations,
    }
    assert_as_pycocotools(score_detections(samples, found, LABELS), document, results)


def test_voc100s_stored_detections_score_as_in_pycocotools(shared_data, capfd):
    root = shared_data / "voc100"
    file, labels = root / "gts/coco_format_v1/instances_default.json", root / "voc.names"
    labels, split = labels.read_text().split(), read_box_split(file)
    found, results = [], []
    for each in split.samples:
        stored = root / f"dets/abs_xyx2y2/{each.path.stem}.txt"
        rows = np.loadtxt(stored, ndmin=2).tolist() if stored.exists() else []
        guesses = [(score, (labels[int(at)], *box)) for at, score, *box in rows]
        found.append(detections(labels, *guesses))
        results += [
            {"image_id": each.image_id, "category_id": split.categories[x], "bbox": xywh(box)}
            | {"score": score}
            for score, (x, *box) in guesses
        ]
    ours = score_detections(split.samples, found, labels)
    assert capfd.readouterr() == ("", "")
    assert len(results) > 400
    assert_as_pycocotools(ours, json.loads(file.read_text()), results)


def test_a_difficult_box_is_neither_missed_nor_a_crowd():
    big = ("cat", 42, 0, 80, 60)
    truth = [sample([CAT, big], difficult=[1])]

    def scores(*found):
        result = score_detections(truth, [detections(LABELS, *found)], LABELS, voc07=True)
        return pytest.approx((result.map, result.voc07, result.classes[0].precision))

    assert scores((0.5, CAT)) == (1, 1, 1)
    assert scores((0.9, big), (0.5, CAT)) == (1, 1, 1)
    assert scores((0.9, FAR), (0.5, CAT)) == (0.5, 0.5, 0.5)
    truth = [sample([CAT, big], crowd=[1])]
    assert scores((0.9, FAR), (0.8, FAR), (0.5, CAT)) == (1, 1, 1)


def test_voc07_by_hand():
    # Right, a repeat, wrong, right: precision 1 up to recall 1/3, and 1/2 up to 2/3.
    truth = [sample([CAT, FAR], 0), sample([CAT], 1)]
    found = [
        detections(LABELS, (0.9, CAT), (0.8, CAT)),
        detections(LABELS, (0.7, FAR), (0.2, CAT)),
    ]
    result = score_detections(truth, found, LABELS, voc07=True)
    assert result.voc07 == pytest.approx((4 * 1 + 3 * 0.5) / 11)
    (cats,) = result.classes
    assert (cats.boxes, cats.precision, cats.recall) == (3, 1 / 3, 1 / 3)
    assert [box.verdict for box in result.mistakes[0].boxes] == ["right", "wrong", "missed"]


def test_finding_nothing_scores_zero():
    result = score_detections([sample([CAT]), sample([])], [detections(LABELS)] * 2, LABELS)
    assert (result.images, result.map, result.map50, result.voc07) == (2, 0, 0, None)


def test_nothing_to_find_is_an_error():
    with pytest.raises(FalconetError, match="nothing to score"):
        score_detections([sample([CAT], difficult=[0])], [detections(LABELS)], LABELS)


def test_classes_match_by_name_across_voc_and_coco():
    coco = ["person", "motorcycle", "airplane", "couch", "potted plant", "dining table", "tv"]
    voc = ["Person", "motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"]
    assert match_objects("m", coco, [*voc, "yeti"]) == {x: at for at, x in enumerate(voc)}
    assert match_objects("m", voc, coco) == {x: at for at, x in enumerate(coco)}
    with pytest.raises(FalconetError, match=r"\('1'\) match no class of m"):
        match_objects("m", coco, ["1"])


def test_classes_that_one_side_lacks_are_not_scored():
    labels = ["ant", "Dog"]
    found = detections(labels, (0.9, ("ant", *CAT[1:])), (0.8, ("Dog", *DOG[1:])))
    result = score_detections([sample([CAT, DOG])], [found], labels)
    assert (result.map, result.unmatched, result.mistakes) == (pytest.approx(1), ("cat",), ())
