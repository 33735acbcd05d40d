"""Stopping and resuming, diverging, and refusing before any work is done."""

import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.training import class_folders, small_model, split_folders, weights_of

import falconet
from falconet.cli import main
from falconet.formats.falconet_file import read_model, write_model
from falconet.training import classifier, loop


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return split_folders(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.falconet"


def train(data, out, **options):
    options = {"epochs": 3, "threads": 1, "device": "cpu"} | options
    return falconet.train(small_model(dropout=0.3), data, out, **options)


def stop_at(thousandths):
    def progress(done, total):
        if done >= thousandths:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(("interval", "stop"), [(0, 500), (60, 500), (60, 100)])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(interval, stop, data, out, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", interval)
    whole = train(data, out.with_stem("whole"))
    with pytest.raises(KeyboardInterrupt):
        train(data, out, progress=stop_at(stop))
    with pytest.raises(falconet.FalconetError, match="--resume"):
        train(data, out)
    resumed = train(data, out, resume=True, epochs=None)
    ours, expected = (weights_of(read_model(run.output).graph) for run in (resumed, whole))
    np.testing.assert_array_equal(ours, expected)
    ours, expected = ([replace(e, seconds=0) for e in run.epochs] for run in (resumed, whole))
    assert ours == expected
    assert any("exp_avg" in name for name in load_file(resumed.checkpoint))


def test_a_killed_command_resumes(data, out, tmp_path, capsys):
    write_model(small_model(), tmp_path / "small.falconet")
    command = ["train", str(tmp_path / "small.falconet"), str(data), "-o", str(out), "--threads=1"]
    with subprocess.Popen(
        [sys.executable, "-m", "falconet", *command, "--epochs=5000"], stderr=subprocess.PIPE
    ) as process:
        assert any(line.startswith(b"epoch 2") for line in process.stderr)
        process.send_signal(signal.SIGKILL)
    done = len(json.loads(load_file(out.with_suffix(".checkpoint"))["record"].tobytes())["history"])
    assert main([*command, f"--epochs={done + 1}", "--resume", "--json"]) == 0
    printed = capsys.readouterr()
    assert printed.err.startswith(f"epoch {done + 1}:")
    assert json.loads(printed.out)["validation"]["top1"] == 1
    assert main([*command, "--resume"]) == 0
    assert "out.training.html" in capsys.readouterr().out
    assert "<svg" in out.with_suffix(".training.html").read_text()


def test_another_runs_checkpoint_or_a_damaged_one_is_refused(data, out):
    checkpoint = train(data, out, epochs=1).checkpoint
    with pytest.raises(falconet.FalconetError, match="differs in data, seed"):
        train(data / "train", out, resume=True, seed=1)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(falconet.FalconetError, match="damaged"):
        train(data, out, resume=True)


def test_a_nan_loss_leaves_the_best_model(data, out, monkeypatch):
    kept, loss = [], classifier.Classification.loss

    def spoil(epoch):
        kept.append(out.read_bytes())
        monkeypatch.setattr(classifier.Classification, "loss", lambda *x: loss(*x) * np.nan)

    with pytest.raises(falconet.FalconetError, match=r"NaN .* epoch 2, and epoch 1's"):
        train(data, out, on_epoch=spoil)
    assert kept == [out.read_bytes()]


def test_a_run_that_diverges_at_once_leaves_the_old_file(data, out):
    out.write_bytes(b"old")
    with pytest.raises(falconet.FalconetError, match="NaN"):
        train(data, out, force=True, learning_rate=1e30)
    assert out.read_bytes() == b"old"


def test_the_epoch_that_validates_best_is_the_one_kept(data, out, monkeypatch):
    scores, files = iter([0.5, 0.9, 0.7]), []
    monkeypatch.setattr(classifier.Classification, "validate", lambda *_: (1.0, next(scores)))
    result = train(data, out, on_epoch=lambda _: files.append(out.read_bytes()))
    assert result.best_epoch == 2
    assert files[0] != files[1] == files[2]


def test_an_existing_file_is_replaced_only_by_force(data, out):
    out.write_bytes(b"old")
    for resume in (False, True):
        with pytest.raises(falconet.FalconetError, match=r"exists.*--force"):
            falconet.train("no such model", "no such data", out, resume=resume)
    assert out.read_bytes() == b"old"
    assert read_model(train(data, out, force=True, epochs=1).output).labels


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--epochs=0", "epochs is 0"),
        ("--batch=-1", "batch is -1"),
        ("--lr=nan", "learning rate is nan"),
        ("--augment=flop", "'flop'"),
        ("--device=tpu", "'tpu'"),
        ("--unlabelled=x", "--teacher"),
        ("--width=-1", "width is -1"),
    ],
)
def test_a_bad_option_is_one_line(option, words, data, out, capsys):
    assert main(["train", "mobilenet_v2", str(data), "-o", str(out), option]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not any(out.parent.iterdir())


@pytest.mark.parametrize("counts", [(), (5,)])
def test_no_photos_or_one_class_is_one_line(counts, out, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    data = class_folders(tmp_path / "data", counts)
    assert main(["train", "zfnet", str(data), "-o", str(out), "--width=.1"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(data) in line


def test_a_start_from_random_weights_is_never_silent(data, out, monkeypatch, tmp_path):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setenv("FALCONET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(falconet.FalconetError, match=r"--no-weights.*from scratch"):
        falconet.train("mobilenet_v2", data, out, width=0.5)
    with pytest.warns(UserWarning, match="from scratch"):
        falconet.train(small_model(random=True), data, out, epochs=1, threads=1)


@pytest.fixture
def stored_run(tmp_path):
    """One epoch that the first release ran. These files must never be made again."""
    return shutil.copytree(Path(__file__).with_name("stored_run"), tmp_path / "run")


def resume(run):
    files = run / "start.falconet", run / "photos", run / "out.falconet"
    return falconet.train(*files, epochs=2, resume=True, threads=1, device="cpu")


def test_a_released_checkpoint_resumes(stored_run):
    record = json.loads(load_file(stored_run / "out.checkpoint")["record"].tobytes())
    first, second = resume(stored_run).epochs
    assert first.train_loss == record["history"][0]["train_loss"]
    assert second.epoch == 2


def test_a_later_releases_checkpoint_is_refused(stored_run):
    later = {"record": np.frombuffer(b'{"version": 2}', np.uint8)}
    save_file(later, stored_run / "out.checkpoint")
    with pytest.raises(falconet.FalconetError, match="from a later release: upgrade Falconet"):
        resume(stored_run)
