"""Two gloo processes on the loopback interface train as one does."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
from safetensors.numpy import load_file
from support.training import small_model, split_folders

import falconet
from falconet.formats.falconet_file import write_model

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_processes_give_the_gradients_of_one_and_write_one_model(tmp_path):
    # An odd batch, so that the processes' shares differ.
    data, start = split_folders(tmp_path / "data", (5, 5, 5)), tmp_path / "small.falconet"
    write_model(small_model(), start)
    options = {"epochs": 1, "batch": 15, "threads": 1, "device": "cpu"}
    alone = falconet.train(start, data, tmp_path / "alone.falconet", freeze=False, **options)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = ["-m", "falconet", "train", start, data, "-o", tmp_path / "team" / "out.falconet"]
    command += ["--no-freeze", "--json", *(f"--{key}={value}" for key, value in options.items())]
    finished = subprocess.run(
        torchrun + command,
        env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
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
