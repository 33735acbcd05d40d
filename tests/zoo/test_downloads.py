"""Downloads, against a server on this machine, and the cache that spares a second one."""

import hashlib
import io
import os
import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import torchvision
from support.checkpoints import serve

from falconet import zoo
from falconet.errors import FalconetError, MissingExtraError
from falconet.formats import checkpoint
from falconet.zoo.pretrained import pretrained_model

NAME = "squeezenet1_1"


@pytest.fixture(autouse=True)
def _empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("FALCONET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def state():
    return torchvision.models.squeezenet1_1().state_dict()


def saved(state, **options):
    """A checkpoint's bytes, and a file name that holds their hash as torchvision's do."""
    file = io.BytesIO()
    torch.save(state, file, **options)
    return file.getvalue(), f"weights-{hashlib.sha256(file.getvalue()).hexdigest()[:8]}.pth"


def publish(monkeypatch, address, file_name):
    record = replace(zoo.PRETRAINED[NAME], source=f"{address}/{file_name}")
    monkeypatch.setitem(zoo.PRETRAINED, NAME, record)


def assert_loads(state, **options):
    spec = pretrained_model(NAME, **options)
    assert np.array_equal(spec.graph["stem"].weights["weight"], state["features.0.weight"])
    assert not spec.provenance.random
    return spec


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older format"])
def test_one_download_serves_every_later_load_without_torch(zipped, state, tmp_path, monkeypatch):
    content, file_name = saved(state, _use_new_zipfile_serialization=zipped)
    with serve((200, content, len(content))) as address:
        publish(monkeypatch, address, file_name)
        assert_loads(state, imgsz=128)
        monkeypatch.setitem(sys.modules, "torch", None)
        spec = assert_loads(state)
    assert (spec.graph.input_shape, spec.preprocessing.resize) == ((3, 224, 224), 256)
    assert [path.suffix for path in files(tmp_path)] == [".falconet"]


@pytest.mark.parametrize("fault", ["interrupted", "interrupted, no length", "altered", "missing"])
def test_a_failed_download_leaves_nothing_and_can_be_retried(fault, state, tmp_path, monkeypatch):
    content, file_name = saved(state)
    reply, message = {
        "interrupted": ((200, content[:100_000], len(content)), "incomplete"),
        "interrupted, no length": ((200, content[:100_000], None), "incomplete"),
        "altered": ((200, content[:-1] + b"!", len(content)), "wrong SHA-256"),
        "missing": ((404, b"", 0), "cannot download.*404"),
    }[fault]
    with serve(reply, (200, content, len(content))) as address:
        publish(monkeypatch, address, file_name)
        with pytest.raises(FalconetError, match=message):
            pretrained_model(NAME)
        assert not files(tmp_path)
        assert_loads(state)


def test_a_checkpoint_that_holds_more_than_tensors_is_refused(monkeypatch):
    content, file_name = saved({"layer": torch.nn.ReLU()})
    with serve((200, content, len(content))) as address:
        publish(monkeypatch, address, file_name)
        with pytest.raises(FalconetError, match="not a checkpoint of plain tensors"):
            pretrained_model(NAME)


def test_without_torch_one_line_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with serve() as address:
        publish(monkeypatch, address, "weights-00000000.pth")
        with pytest.raises(MissingExtraError, match=r"pip install .*\[train\]"):
            pretrained_model(NAME)


@pytest.mark.parametrize("whole", [True, False])
def test_torchvisions_own_copy_is_used_if_it_is_whole(whole, state, tmp_path, monkeypatch):
    content, file_name = saved(state)
    copy = tmp_path / "torch" / "hub" / "checkpoints" / file_name
    copy.parent.mkdir(parents=True)
    copy.write_bytes(content if whole else content[:-1])
    with serve(*[] if whole else [(200, content, len(content))]) as address:
        publish(monkeypatch, address, file_name)
        assert_loads(state)


def test_a_damaged_cache_is_mended(state, tmp_path, monkeypatch):
    content, file_name = saved(state)
    with serve(*[(200, content, len(content))] * 2) as address:
        publish(monkeypatch, address, file_name)
        assert_loads(state)
        (kept,) = files(tmp_path)
        kept.write_bytes(kept.read_bytes()[:-4] + b"flip")
        assert_loads(state)
        assert_loads(state)


def test_a_cache_that_cannot_be_written_does_not_stop_a_load(state, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file where the folder should be")
    content, file_name = saved(state)
    with serve((200, content, len(content))) as address:
        publish(monkeypatch, address, file_name)
        assert_loads(state)


def test_a_new_record_replaces_the_cached_weights(state, tmp_path, monkeypatch):
    for version in (state, {key: tensor + 1 for key, tensor in state.items()}):
        content, file_name = saved(version)
        with serve((200, content, len(content))) as address:
            publish(monkeypatch, address, file_name)
            assert_loads(version)
    assert len(files(tmp_path)) == 1


def test_weights_that_the_hub_lacks_are_one_line(tmp_path):
    with serve((404, b"", 0)) as address:
        settings = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        command = [sys.executable, "-m", "falconet", "bench", "mobilenet_v1"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert "timm/mobilenetv1_100" in line
    assert "--no-weights" in line


@pytest.mark.parametrize("whole", [True, False])
def test_the_hubs_cache_is_used_if_it_is_whole(whole, tmp_path, monkeypatch):
    path, downloads = tmp_path / "model.safetensors", []
    content = safetensors.numpy.save({"fc.bias": np.arange(3.0)})
    path.write_bytes(content if whole else content[:-1])

    def download(repository, name, force_download):
        downloads.append(force_download)
        path.write_bytes(content)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *names: str(path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert checkpoint.fetch_from_hub("some/model")["fc.bias"].tolist() == [0, 1, 2]
    assert downloads == ([] if whole else [True])
