"""`eval` and `check` on labelled boxes."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.box_data import CAT, DOG, coco, detections, photo, sample, text, voc
from support.detectors import single_shot
from support.pages import HOSTILE, Page
from support.toy_models import colour_model

import falconet
from falconet.cli import main
from falconet.errors import FalconetError
from falconet.evaluation.boxes import score_detections
from falconet.evaluation.records import Epoch
from falconet.formats.falconet_file import write_model
from falconet.report.evaluation_page import write_evaluation_page
from falconet.vision.drawing import class_colour

CATEGORIES = (("Cat", 0), ("yeti", 3), ("bee", 7), ("ant", 90))


@pytest.fixture(scope="module")
def model():
    return falconet.Model(single_shot(), threads=1)


@pytest.fixture
def labels(model, tmp_path):
    """Some of the model's own answers, moved a little, as the truth."""
    photos = {}
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        found = model(photo(tmp_path / "set" / name), conf=0.001)[::5]
        boxes = np.clip(found.xyxy + 0.4, 0, [80, 60] * 2).tolist()
        pairs = zip(found.label, boxes, strict=True)
        photos[name] = [(x.replace("cat", "Cat"), *box) for x, box in pairs]
    photos["a.jpg"].append(("yeti", *CAT[1:]))
    return coco(tmp_path / "set/labels.json", photos, categories=CATEGORIES)


def run(capfd, *arguments):
    return main([str(each) for each in arguments]), *capfd.readouterr()


def test_eval_prints_only_json_and_writes_results_that_pycocotools_scores_alike(
    model, labels, tmp_path, capfd
):
    file, results = tmp_path / "m.falconet", tmp_path / "results.json"
    write_model(model.spec, file)
    arguments = ("eval", file, labels.parent, "--threads", 1, "--results", results, "--voc07")
    status, out, err = run(capfd, *arguments, "--json")
    ours = json.loads(out)
    assert (status, ours["images"], ours["unmatched"]) == (0, 3, ["yeti"])
    assert "lacks them: 'yeti'" in err
    assert 0 < ours["map"] < ours["map50"] <= 1
    assert f"mAP50 {ours['map50']:6.1%}" in run(capfd, *arguments)[1]
    truth = COCO(labels)
    truth.dataset["info"] = {}
    theirs = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    theirs.params.catIds = [0, 7, 90]
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert [ours["map"], ours["map50"]] == pytest.approx(theirs.stats[:2])


def test_results_never_replace_labels(model, labels):
    before = labels.read_bytes()
    with pytest.raises(FalconetError, match="holds something else"):
        falconet.evaluate(model, labels, results=labels)
    assert labels.read_bytes() == before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_unreadable_photo_is_named_and_not_counted(model, labels):
    text(labels.with_name("b.jpg"), "not a photo")
    errors = []
    assert falconet.evaluate(model, labels, on_error=errors.append).images == 2
    assert ["b.jpg" in str(error) for error in errors] == [True]


def test_a_model_of_the_other_task_is_refused(model, labels, tmp_path):
    with pytest.raises(FalconetError, match="holds labelled boxes, which are for a detector"):
        falconet.evaluate(colour_model(), labels)
    for name in ("red", "blue"):
        photo(tmp_path / "classes" / name / "1.jpg")
    with pytest.raises(FalconetError, match="has no labelled boxes"):
        falconet.evaluate(model, tmp_path / "classes")
    with pytest.raises(FalconetError, match="are for detectors"):
        falconet.evaluate(colour_model(), tmp_path / "classes", voc07=True)


def test_the_page_has_curves_and_drawn_mistakes_and_labels_stay_text(tmp_path):
    names = [HOSTILE, "dog"]
    truth = sample([(HOSTILE, *CAT[1:]), DOG], path=photo(tmp_path / "a.jpg"))
    found = detections(names, (0.9, DOG), (0.8, (HOSTILE, 60, 40, 78, 58)))
    result = replace(score_detections([truth], [found], names), unmatched=(HOSTILE,))
    epochs = [Epoch(x, 9 / x, math.nan, x / 20, 1e-3, 2) for x in (5, 10)]
    write_evaluation_page(tmp_path / "a.html", "m", result, epochs=epochs, best_epoch=10)
    page = Page(tmp_path / "a.html")
    assert "script" not in page.tags
    assert HOSTILE[:10] in "".join(page.texts)
    assert {"50.0%", "1 missed, 1 wrong", "7"} <= set(page.texts)
    assert "nan" not in page.texts
    assert (page.tags.count("image"), page.tags.count("polygon")) == (1, 2)


def test_check_counts_and_draws(tmp_path, capfd):
    root = tmp_path / "set"
    for name, boxes in {"train/a": [CAT, DOG], "train/b": [], "test/c": [CAT]}.items():
        photo(root / f"{name}.jpg")
        voc(root / f"{name}.xml", boxes)
    (root / "test/c.jpg").write_bytes((root / "train/a.jpg").read_bytes())
    options = ("--save", tmp_path / "out", "--report", tmp_path / "check.html")
    status, out, _ = run(capfd, "check", root, *options, "--json")
    result = json.loads(out)
    assert (status, result["format"], result["images"], result["boxes"]) == (0, "Pascal VOC", 3, 3)
    assert [(x["boxes"], x["background"]) for x in result["splits"]] == [(2, 1), (1, 0)]
    assert [(x["label"], x["median"], x["small"]) for x in result["sizes"]] == [
        ("cat", 27.7, 2),
        ("dog", 34.6, 0),
    ]
    assert [x["splits"] for x in result["duplicates"]] == [["train", "test"]]
    assert len(result["drawn"]) == Page(tmp_path / "check.html").tags.count("img") == 3
    edge = np.asarray(Image.open(tmp_path / "out/train-a.jpg"), int)[448:451, 300:500]
    assert np.abs(edge.mean(axis=1) - class_colour(1)).max(axis=1).min() < 70
    assert "duplicates across splits: 1" in run(capfd, "check", root)[1]
    status, _, err = run(capfd, "check", root, "--save", root / "out")
    assert (status, "inside the data set" in err, (root / "out").exists()) == (1, True, False)
