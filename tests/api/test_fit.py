"""`fit` from end to end, on tiny networks that train from scratch."""

import json
import shutil
from dataclasses import replace

import pytest
from support.box_training import block_data
from support.pictures import write
from support.training import split_folders

import falconet
from falconet import BudgetError, FalconetError
from falconet.api import amounts, fit_training
from falconet.api.train_start import ModelChoice
from falconet.cli.app import run
from falconet.compression import budget, candidates
from falconet.formats.falconet_file import read_model
from falconet.graph import RELU, ops
from falconet.graph.costs import mult_adds
from falconet.training.checkpoint import Checkpoint
from falconet.zoo import NETWORKS
from falconet.zoo.registry import Network

QUICK = {"networks": "tiny", "imgsz": 64, "weights": None, "threads": 1, "max_points_lost": 100}


def tiny(net, width, classes):
    x = net.input
    for channels in (16, 32, 32, 64):
        count = round(channels * width)
        x = net.conv(x, count, 3, stride=2, padding=1, norm=ops.BatchNorm(), activation=RELU)
    return net.build(net.linear(net.global_average_pool(x), classes, name="classifier"))


@pytest.fixture(autouse=True)
def small_world(monkeypatch):
    """A network of its own, short training, and a clock on which a million mult-adds take 1 ms."""

    def measure(spec, threads, real=budget.measure):
        monkeypatch.setattr(budget, "least_times", lambda _: [mult_adds(spec.graph) / 1e6])
        return real(spec, threads)

    monkeypatch.setitem(NETWORKS, "tiny", Network(tiny, 64))
    monkeypatch.setattr(candidates, "measure", measure)
    monkeypatch.setattr("falconet.api.fit.measure", measure)
    monkeypatch.setattr(fit_training.recipe, "default_epochs", lambda *_: 8)
    monkeypatch.setattr(fit_training.box_recipe, "default_epochs", lambda *_: 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = split_folders(tmp_path_factory.mktemp("data"))
    write(folder / "test" / "blue" / "never read.png", b"not a photo")
    return folder


def test_the_saved_file_meets_every_limit(data, tmp_path, capsys):
    output = tmp_path / "<b>.falconet"
    limits = ["--max-latency=1.2ms", "--max-size=30kB", "--max-memory=1MB", "--max-mult-adds=2M"]
    rest = ["--networks=tiny", "--imgsz=64", "--scratch", "--threads=1", "--max-loss=100", "--json"]
    assert run(["fit", str(data), "-o", str(output), *limits, *rest]) == 0
    report, saved = json.loads(capsys.readouterr().out), read_model(output)
    assert (saved.precision, saved.labels) == ("int8", ("blue", "green", "red"))
    assert report["after"]["file_bytes"] == output.stat().st_size <= 30_000
    assert report["after"]["mult_adds"] == mult_adds(saved.graph) <= 1_200_000
    assert report["accuracy"] == falconet.evaluate(output, data, split="val").top1 > 0.6

    # Each width gets the largest input that it has time for.
    tried = [(x["candidate"]["width"], x["candidate"]["imgsz"]) for x in report["trials"]]
    assert tried == [(1, [32, 32]), (0.75, [48, 48])]
    assert all(len(trial["scores"]) == 1 for trial in report["trials"])
    page = (tmp_path / "<b>.fit.html").read_text()
    assert page.count("<title>the choice: tiny") == 2
    assert "<b>" not in page
    left = {file.name for file in (tmp_path / "<b>.fit").iterdir()}
    assert left == {"search.json", "final.falconet"}


def test_an_interrupted_search_resumes_to_the_same_model(data, tmp_path):
    def search(name, **more):
        return falconet.fit(data, tmp_path / f"{name}.falconet", max_latency=1.2, **QUICK, **more)

    steps = []

    def interrupt(done, total):
        if done > total / 2 and sum(step.startswith("Training") for step in steps) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search("stopped", on_step=steps.append, progress=interrupt)
    with pytest.raises(FalconetError, match="continue its search with --resume"):
        search("stopped")
    with pytest.raises(FalconetError, match="differs in seed"):
        search("stopped", resume=True, seed=1)
    steps.clear()
    resumed, whole = search("stopped", resume=True, on_step=steps.append), search("whole")
    assert [step.split()[0] for step in steps if step.startswith(("Training", "Measured"))] == [
        "Training"
    ] * 2
    assert (resumed.trials, resumed.check) == (whole.trials, whole.check)


def test_little_time_means_no_trials_and_one_epoch(data, tmp_path):
    with pytest.warns(UserWarning, match="its shortest steps needed that"):
        report = falconet.fit(
            data, tmp_path / "a.falconet", max_latency=1.2, time_limit="1ms", **QUICK
        )
    assert [trial.scores for trial in report.trials] == [()]
    assert falconet.load(report.output).labels == ("blue", "green", "red")


def test_a_trial_is_not_replaced_by_a_worse_run(data, tmp_path, monkeypatch):
    def train(spec, start, material, run, real=fit_training.train_classifier):
        if run.files.model.stem == "final":
            labels = replace(material.photos, classes=material.classes[::-1])
            material = replace(material, photos=labels)
        real(spec, start, material, run)
        if run.files.model.stem == "final":
            saved = Checkpoint.parse(run.files.checkpoint.read_bytes(), run.files.checkpoint)
            saved.record.best = replace(saved.record.best, validation_score=-1)
            saved.write(run.files.checkpoint)

    monkeypatch.setattr(fit_training, "train_classifier", train)
    report = falconet.fit(data, tmp_path / "a.falconet", max_latency=1.2, **QUICK)
    assert read_model(tmp_path / "a.falconet").labels == ("blue", "green", "red")
    (trial,) = (each for each in report.trials if each.candidate == report.chosen)
    assert report.float32_accuracy == pytest.approx(trial.scores[-1])


def test_a_larger_network_teaches_the_finalist(data, tmp_path, monkeypatch):
    teachers = {}

    def load(choice, real=ModelChoice.load):
        return real(replace(choice, weights=None))

    def train(spec, start, material, run, real=fit_training.train_classifier):
        real(spec, start, material, run)
        teachers[run.files.model.stem] = material.teacher
        # The trials score lowest, so that the teacher has something to teach.
        saved = Checkpoint.parse(run.files.checkpoint.read_bytes(), run.files.checkpoint)
        if run.files.model.stem.startswith("trial"):
            saved.record.best = replace(saved.record.best, validation_score=0.01)
            saved.write(run.files.checkpoint)

    monkeypatch.setattr(ModelChoice, "load", load)
    monkeypatch.setattr(fit_training, "TEACHER_NETWORK", "tiny")
    monkeypatch.setattr(fit_training, "train_classifier", train)
    options = QUICK | {"weights": "pretrained"}
    with pytest.warns(UserWarning, match="trains from scratch"):
        report = falconet.fit(data, tmp_path / "a.falconet", max_latency=1.2, **options)
    assert report.teacher == "tiny"
    assert teachers["final"].graph.input_shape == (3, 64, 64)
    assert report.accuracy > 0.6


def test_a_finalist_that_turns_out_too_slow_is_pruned(data, tmp_path, monkeypatch, counted_time):
    def measure(spec, threads, real=candidates.measure):
        costs = real(spec, threads)
        return replace(costs, latency_ms=2 * costs.latency_ms)

    monkeypatch.setattr("falconet.api.fit.measure", measure)
    report = falconet.fit(data, tmp_path / "a.falconet", max_latency=1.2, **QUICK)
    assert report.after.latency_ms <= 1.2 < report.before.latency_ms


def test_a_miss_is_kept_under_another_name(data, tmp_path, monkeypatch):
    def refuse(*_):
        raise FalconetError("no sharing reaches it")

    monkeypatch.setattr("falconet.api.fit.share_weights", refuse)
    output = tmp_path / "a.falconet"
    with (
        pytest.raises(BudgetError, match=r"bytes \(limit 20,000 bytes\)") as error,
        pytest.warns(UserWarning, match="no sharing"),
    ):
        falconet.fit(data, output, max_size="20kB", time_limit="1ms", **QUICK)
    assert not output.exists()
    assert read_model(tmp_path / "a.candidate.falconet").precision == "int8"
    assert error.value.report.shortfalls[0] in (tmp_path / "a.fit.html").read_text()


def test_boxes_give_a_detector(tmp_path):
    data = block_data(tmp_path / "data", (2,) * 8, (2,) * 3)
    with pytest.warns(UserWarning, match="shortest steps"):
        report = falconet.fit(
            data, tmp_path / "a.falconet", max_mult_adds="5M", time_limit="1ms", **QUICK
        )
    saved = read_model(tmp_path / "a.falconet")
    assert (saved.task, saved.precision, report.accuracy_name) == ("detect", "int8", "mAP")
    assert mult_adds(saved.graph) <= 5_000_000


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "needs a budget"),
        ({"max_mult_adds": 1000}, r"nearest is tiny, width 0.25, 32x32: it takes [\d,]+ mult-adds"),
        ({"max_size": "1kB"}, r"no model fits .* bytes \(limit 1,000 bytes\)"),
        ({"max_latency": "0.2"}, "with its unit"),
        ({"max_size": "1MB", "networks": "mobilenet_v9"}, "did you mean mobilenet_v"),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_nothing(data, tmp_path, limits, message):
    with pytest.raises(FalconetError, match=message):
        falconet.fit(data, tmp_path / "a.falconet", **QUICK | limits)
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked(data, tmp_path):
    (output := tmp_path / "a.falconet").write_text("mine")
    with pytest.raises(FalconetError, match="--force"):
        falconet.fit(data, output, max_size="1MB", **QUICK)
    shutil.move(output, write(tmp_path / "a.fit" / "search.json", b""))
    with pytest.raises(FalconetError, match="is damaged"):
        falconet.fit(data, output, max_size="1MB", resume=True, **QUICK)


def test_amounts_as_people_write_them():
    times = ["0.2ms", " .2 MS ", "200us", "200\N{MICRO SIGN}s", 0.2]
    assert [amounts.duration("it", each, "ms") for each in times] == pytest.approx([2e-4] * 5)
    assert {amounts.duration("it", x, "s") for x in ("30m", "30 minutes", "0.5h", 1800)} == {1800}
    assert {amounts.count("it", x) for x in ("30M", "30,000,000", "0.03G", 3e7)} == {30_000_000}
    for bad in ("30", "0s", "-1s", "1,5ms", "", float("nan"), float("inf"), -1):
        with pytest.raises(FalconetError, match="with its unit"):
            amounts.duration("it", bad, "s")
    for bad in ("1B", "30MB", "0", "many"):
        with pytest.raises(FalconetError, match="such as 30M"):
            amounts.count("it", bad)
