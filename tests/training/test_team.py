"""Two gloo processes on the loopback interface train as one does."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
from safetensors.numpy import load_file
from support.box_training import block_data, small_backbone
from support.training import small_model, split_folders

import falconet
from falconet.formats.falconet_file import write_model

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def train_as_two(start, data, output, options, *flags):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = ["-m", "falconet", "train", start, data, "-o", output, "--no-freeze", "--json"]
    finished = subprocess.run(
        [*torchrun, *command, *flags, *(f"--{key}={value}" for key, value in options.items())],
        env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_two_processes_give_the_gradients_of_one_and_write_one_model(tmp_path):
    # An odd batch, so that the processes' shares differ.
    data, start = split_folders(tmp_path / "data", (5, 5, 5)), tmp_path / "small.falconet"
    write_model(small_model(), start)
    options = {"epochs": 1, "batch": 15, "threads": 1, "device": "cpu"}
    alone = falconet.train(start, data, tmp_path / "alone.falconet", freeze=False, **options)
    result = train_as_two(start, data, tmp_path / "team" / "out.falconet", options)
    written = sorted(path.name for path in (tmp_path / "team").iterdir())
    assert written == ["out.checkpoint", "out.falconet", "out.training.html"]
    np.testing.assert_allclose(result["epochs"][0]["train_loss"], alone.epochs[0].train_loss, 1e-2)
    # After one step, Adam's first moment is a tenth of the gradient.
    ours, expected = (
        np.concatenate(
            [x.ravel() for name, x in sorted(load_file(path).items()) if name.endswith("exp_avg")]
        )
        for path in (result["checkpoint"], alone.checkpoint)
    )
    assert 0 < np.linalg.norm(expected) < 0.49, "a clipped gradient would hide a wrong scale"
    assert np.linalg.norm(ours - expected) < 1e-3 * np.linalg.norm(expected)


def test_two_processes_resume_as_one_does(tmp_path):
    data, start = split_folders(tmp_path / "data", (5, 5, 5)), tmp_path / "small.falconet"
    write_model(small_model(), start)
    options = {"epochs": 2, "batch": 15, "threads": 1, "device": "cpu"}
    one, two = (tmp_path / name / "out.falconet" for name in ("one", "two"))
    falconet.train(start, data, one, freeze=False, **options)
    shutil.copytree(one.parent, two.parent)
    options["epochs"] = 4
    alone = falconet.train(start, data, one, freeze=False, resume=True, **options)
    losses = [
        epoch["train_loss"]
        for epoch in train_as_two(start, data, two, options, "--resume")["epochs"]
    ]
    expected = [epoch.train_loss for epoch in alone.epochs]
    assert losses[:2] == expected[:2]
    np.testing.assert_allclose(losses, expected, 1e-2)


def test_a_process_whose_photos_hold_no_object_keeps_step_with_the_other(tmp_path):
    data = block_data(tmp_path / "data", train=(2, 0, 0), val=(2,))
    write_model(small_backbone(), backbone := tmp_path / "small.falconet")
    options = {"epochs": 3, "batch": 3, "imgsz": 64, "backbone": backbone, "threads": 1}
    options["device"] = "cpu"
    alone = falconet.train("ssd", data, tmp_path / "alone.falconet", freeze=False, **options)
    result = train_as_two("ssd", data, tmp_path / "team.falconet", options)
    losses = [epoch["train_loss"] for epoch in result["epochs"]]
    np.testing.assert_allclose(losses, [epoch.train_loss for epoch in alone.epochs], 1e-2)
