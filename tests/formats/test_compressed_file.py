"""Entropy coding loses nothing, and a small file cannot ask for unbounded memory."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file
from support.libraries import SPECS

from falconet.errors import FalconetError, GraphError
from falconet.formats.falconet_file import _checksum, file_bytes, read_model, write_model
from falconet.formats.weight_coding import Codebook, deflate, index_bytes, inflate


def sparse(size, density, values, seed=0):
    random = np.random.default_rng(seed)
    return (random.integers(1, values + 1, size) * (random.random(size) < density)).astype(np.uint8)


def round_trip(values):
    codebook, indices = index_bytes(values)
    codebook, after = Codebook.take(np.frombuffer(codebook.to_bytes() + b"next", np.uint8))
    indices = np.frombuffer(inflate(deflate([indices, b"more"]), len(values) + 4), np.uint8)
    left = codebook.expand(indices, restored := np.zeros_like(values))
    assert (after.tobytes(), left.tobytes()) == (b"next", b"more")
    return restored


@given(
    st.integers(1, 5000),
    st.sampled_from([0, 0.001, 0.02, 0.3, 0.9, 1]),
    st.sampled_from([1, 3, 60, 250, 253, 255]),
    st.integers(0, 99),
)
def test_any_bytes_round_trip(size, density, values, seed):
    original = sparse(size, density, values, seed)
    np.testing.assert_array_equal(round_trip(original), original)


def test_a_layer_longer_than_a_chunk_round_trips():
    original = sparse(2**20 + 70_000, 0.99, 3)
    np.testing.assert_array_equal(round_trip(original), original)


@pytest.mark.parametrize(("density", "values"), [(0.01, 2), (0.1, 2), (0.3, 6), (0.9, 30)])
def test_coding_is_near_the_entropy(density, values):
    original = sparse(int(20_000 / density), density, values)
    counts = np.bincount(original)
    entropy = -(counts * np.log2(counts / len(original))).sum() / 8
    codebook, indices = index_bytes(original)
    assert len(deflate([codebook.to_bytes(), indices])) < 1.06 * entropy + 300


@pytest.mark.parametrize("kind", ["classifier", "two_stage", "float_two_stage", "mirror"])
def test_a_compressed_file_holds_the_very_same_model(kind, tmp_path):
    spec, (plain, small, again) = SPECS[kind](), (tmp_path / name for name in "abc")
    write_model(spec, plain)
    write_model(replace(spec, compressed=True), small)
    restored = read_model(small)
    assert restored.compressed
    assert file_bytes(restored) == small.stat().st_size
    write_model(replace(restored, compressed=False), again)
    assert again.read_bytes() == plain.read_bytes()


def describing(weights):
    def change(model):
        header = json.loads(model)
        header["layers"][1]["weights"]["weight"] = weights
        return json.dumps(header).encode()

    return change


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("model", lambda _: b" " * (2**24 + 1), "over 16,777,216 bytes"),
        ("model", describing([2**20, 2**20]), "over 268,435,456 int8 weights"),
        ("codebooks", lambda x: x[:-1], "lacks a codebook"),
        ("codebooks", lambda x: x + b"\0\0\0", "values that no layer uses"),
        ("codebooks", lambda _: b"\0\0\1" * 3, "outside its codebook"),
        ("codebooks", lambda _: b"\xff" * 513 * 3, "past the end of its layer"),
        ("indices", lambda x: x[:-1], "end early"),
        ("indices", lambda _: bytes(10**6), "holds over"),
        ("planes", lambda x: x[:-4], "more float32 values"),
        ("planes", lambda x: b"\xff" * len(x), "damaged"),
        ("zero_points", lambda x: x[:-1], "more uint8 values"),
    ],
)
def test_wrong_contents_are_refused_despite_a_right_checksum(name, change, reason, tmp_path):
    write_model(replace(SPECS["classifier"](), compressed=True), path := tmp_path / "m.falconet")
    with safe_open(path, "numpy") as file:
        names = file.keys()
        tensors = {key: file.get_tensor(key).copy() for key in names}
    changed = change(zlib.decompress(tensors[name].tobytes(), -15))
    tensors[name] = np.frombuffer(zlib.compress(changed, wbits=-15), np.uint8)
    envelope = {"version": 3, "sha256": _checksum(b"null", tensors), "model": None}
    save_file(tensors, path, {"falconet": json.dumps(envelope)})
    with pytest.raises(FalconetError, match=reason):
        read_model(path)


@pytest.mark.parametrize("change", [lambda x: x[:-1], lambda x: x + b"\0"])
def test_a_stream_must_end_with_its_part(change):
    with pytest.raises(GraphError, match="does not end"):
        inflate(change(deflate([b"abc"])), 3)
