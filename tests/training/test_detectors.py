"""Detectors learn, from labels and from teachers, and a stopped run loses nothing."""

import json
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from support.box_training import block_data, block_photo, small_backbone
from support.training import small_model, weights_of

import falconet
from falconet.cli import main
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import Node, ops
from falconet.graph.passes import for_inference
from falconet.training import surgery

QUICK = {"threads": 1, "device": "cpu"}


def train(name, data, out, **options):
    options = {"backbone": small_backbone(), "imgsz": (48, 64), "freeze": False} | options
    return falconet.train(name, data, out, **QUICK, **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return block_data(tmp_path_factory.mktemp("blocks"), train=(2, 2, 1, 0) * 6)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "blocks.falconet"
    return train("ssd", data, out, epochs=30)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.falconet"


def test_ssd_learns_and_the_saved_file_scores_as_training_did(trained):
    assert trained.labels == ("blue", "red")
    assert trained.validation.map50 > 0.85
    assert [each.epoch for each in trained.epochs] == list(range(3, 31, 3))
    best = max(each.validation_score for each in trained.epochs)
    assert trained.validation.map == pytest.approx(best, abs=0.03)
    assert "<svg" in trained.report.read_text()
    model = falconet.load(trained.output, threads=1)
    assert model(block_photo(99, 0)[0]).xyxy.shape == (0, 4)


@pytest.mark.parametrize(("name", "loss"), [("ssd", "multibox"), ("faster_rcnn", None)])
def test_the_published_recipes_learn(name, loss, data, out):
    options = {"epochs": 25, "augment": "flip", "loss": loss}
    result = train(name, data, out, **options)
    assert result.validation.map50 > 0.6
    assert read_model(out).detector.scores == "softmax"
    assert falconet.load(out, threads=1)(block_photo(99, 0)[0]).xyxy.shape == (0, 4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["ssd300", "faster_rcnn"])
def test_a_thin_vgg_detector_overfits_a_few_photos(name, out, tmp_path):
    data = block_data(tmp_path / "few", train=(2, 2), val=(), sides=(18, 28))
    for kind in ("images", "labels"):
        shutil.copytree(data / kind / "train", data / kind / "val")
    options = {"width": 1 / 16, "weights": None, "augment": "none"}
    train(name, data, out, backbone="vgg16", epochs=80, **options)
    assert falconet.evaluate(out, data, split="train", threads=1).map50 > 0.75


@pytest.mark.parametrize("name", ["ssd", "faster_rcnn"])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(name, out, tmp_path):
    # Most batches hold no object at all.
    data = block_data(tmp_path / "sparse", train=(2, 2, *[0] * 8), val=(2, 0))
    options = {"epochs": 3, "batch": 2, "freeze": True}

    def stop(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    whole = train(name, data, out.with_stem("whole"), **options)
    with pytest.raises(KeyboardInterrupt):
        train(name, data, out, progress=stop, **options)
    with pytest.raises(falconet.FalconetError, match="differs in model"):
        train(name, data, out, resume=True, boxes_per_cell=2, **options)
    resumed = train(name, data, out, resume=True, **options)
    ours, expected = (weights_of(read_model(run.output).graph) for run in (resumed, whole))
    np.testing.assert_array_equal(ours, expected)
    assert resumed.epochs[-1].train_loss == whole.epochs[-1].train_loss


def test_a_detector_file_keeps_the_classes_that_it_knows(trained, data, out, tmp_path):
    renamed = shutil.copytree(data, tmp_path / "renamed")
    (renamed / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [sky, red]\n")
    result = falconet.train(trained.output, renamed, out, epochs=1, learning_rate=1e-4, **QUICK)
    assert set(result.labels) == {"sky", "red"}
    scores = {each.label: each.ap50 for each in result.validation.classes}
    assert scores["red"] > 0.8


def test_an_imported_layout_with_folded_norms_trains(trained, data, out):
    spec = read_model(trained.output)
    graph = for_inference(spec.graph)
    squash = Node("chances", ops.Activate(falconet.graph.SIGMOID), graph.outputs[:1])
    graph = replace(surgery.append(graph, squash), outputs=("chances", graph.outputs[1]))
    detector = msgspec.structs.replace(spec.detector, scores="probabilities")
    imported = replace(spec, graph=graph, detector=detector)
    result = falconet.train(imported, data, out, epochs=2, **QUICK)
    assert result.validation.map50 > 0.8
    with pytest.raises(falconet.FalconetError, match="cannot take new classes"):
        falconet.train(replace(imported, labels=("a", "b")), data, out, force=True, **QUICK)


@pytest.mark.parametrize("same_anchors", [True, False])
def test_a_student_learns_from_photos_without_labels(same_anchors, trained, data, out):
    options = {"teacher": trained.output, "epochs": 25}
    if same_anchors:
        result = falconet.train(
            trained.output, data / "images", out, weights=None, **options, **QUICK
        )
    else:
        result = train("ssd", data / "images", out, boxes_per_cell=2, **options)
    assert (result.labels, result.score_name, result.validation) == (
        trained.labels,
        "agreement",
        None,
    )
    assert falconet.evaluate(out, data, split="val", threads=1).map50 > 0.5


def test_the_command_adds_unlabelled_photos_to_labelled_ones(trained, data, tmp_path, capsys):
    few, backbone = block_data(tmp_path / "few", train=(2,) * 4), tmp_path / "small.falconet"
    write_model(small_backbone(), backbone)
    command = ["train", "ssd", few, "-o", tmp_path / "out.falconet", "--backbone", backbone]
    command += ["--imgsz=40x56", "--epochs=2", "--threads=1", "--teacher", trained.output]
    command += ["--unlabelled", data / "images" / "train"]
    assert main([*map(str, command), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["train_images"] == 4 + 24
    assert main([*map(str, command), "--resume"]) == 0
    assert "mAP50" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("ssd", {"loss": "focal"}, "'focal'"),
        ("ssd", {"boxes_per_cell": 0}, "boxes per cell is 0"),
        ("ssd", {"augment": "rotate"}, "'rotate'"),
        ("ssd", {"backbone": "ssd300"}, "is a detector"),
        ("ssd", {"teacher": small_model()}, "cannot teach a detector"),
        ("ssd300", {"boxes_per_cell": 2}, "ssd and faster_rcnn only"),
        ("faster_rcnn", {"loss": "multibox"}, "two stages"),
        ("mobilenet_v2", {}, "detectors only"),
        (small_model(), {"backbone": None, "imgsz": None, "loss": "quality"}, "detectors only"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(model, options, words, data, out):
    with pytest.raises(falconet.FalconetError, match=words):
        train(model, data, out, **options)
    assert not any(out.parent.iterdir())


@pytest.mark.parametrize("name", ["ssd", "faster_rcnn"])
def test_bfloat16_gives_nearly_the_loss_of_float32(name, out, tmp_path, monkeypatch):
    data = block_data(tmp_path / "few", train=(2,) * 4, val=(2,))
    exact = train(name, data, out, epochs=1)
    monkeypatch.setattr("falconet.training.hardware._fastest_dtype", lambda _: torch.bfloat16)
    mixed = train(name, data, out, epochs=1, force=True)
    assert 0 < abs(mixed.epochs[0].train_loss / exact.epochs[0].train_loss - 1) < 0.1


@pytest.mark.parametrize(("name", "backbone"), [("ssdlite320", None), ("ssd512", "vgg16")])
def test_a_published_layout_trains_on_one_photo_at_a_time(name, backbone, out, tmp_path):
    # Their last maps are single cells, which have no statistics to normalise by.
    data = block_data(tmp_path / "few", train=(2, 2), val=(2,))
    options = {"backbone": backbone, "width": 0.1, "weights": None, "augment": "none"}
    first, *_, last = train(name, data, out, epochs=6, batch=1, **options).epochs
    assert last.train_loss < first.train_loss
