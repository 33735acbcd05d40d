"""An export of shared weights stays small, and unpacks them with no help from the system."""

import ctypes
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.libraries import Guarded, Loaded, assert_same, at_page_end, image_of
from support.pictures import scene
from support.shrinking import shared

import falconet
from falconet.compiler import backend
from falconet.compiler.code import I32, POINTER
from falconet.compiler.targets import TARGETS
from falconet.deploy import linking
from falconet.deploy.function import Function
from falconet.deploy.inflating import inflate
from falconet.deploy.interface import Error
from falconet.deploy.library import Library
from falconet.deploy.platforms import find_platform

PHOTO = scene(61, 45)


@pytest.fixture(scope="module")
def inflated(tmp_path_factory):
    host, folder = find_platform("host"), tmp_path_factory.mktemp("inflate")
    code = Function(host.baseline, I32, [POINTER, I32, POINTER, I32])
    inflate(code, *code.parameters)
    code.give(0)
    linkage = backend.Linkage(host.triple, None, None)
    (folder / "a.o").write_bytes(backend.object_code(host.baseline, {"f": code}, ("f",), linkage))
    linking.link_shared(
        host, ["a.o"], ("f",), False, folder, path := folder / host.shared_library("f")
    )
    function = ctypes.CDLL(str(path)).f
    function.argtypes = [ctypes.c_void_p, ctypes.c_int] * 2

    def run(stream, size):
        source, output = at_page_end(stream), Guarded(size)
        status = function(source.ctypes.data, len(stream), output.address, size)
        output.check()
        return None if status else output.bytes.tobytes()

    return run


def sample():
    random = np.random.default_rng(0)
    skewed = random.geometric(0.3, 20_000).astype(np.uint8).tobytes()
    return (
        skewed + bytes(3000) + random.bytes(9000) + b"".join(skewed[n : 2 * n] for n in range(270))
    )


@pytest.mark.parametrize("level", [0, 1, 9])
@pytest.mark.parametrize("strategy", [zlib.Z_DEFAULT_STRATEGY, zlib.Z_HUFFMAN_ONLY, zlib.Z_FIXED])
def test_the_emitted_decoder_reads_what_zlib_writes(inflated, level, strategy):
    coder, contents = zlib.compressobj(level, wbits=-15, strategy=strategy), sample()
    stream = coder.compress(contents) + coder.flush(zlib.Z_SYNC_FLUSH) + coder.flush()
    assert inflated(stream, len(contents)) == contents


def test_the_emitted_decoder_stays_within_its_buffers(inflated):
    contents = sample()[19_000:24_000]
    stream = zlib.compress(contents, wbits=-15)
    assert inflated(stream[:-2], len(contents)) is None
    assert inflated(stream, len(contents) - 1) is None
    assert inflated(stream, len(contents) + 1) is None
    flipped = [
        stream[:at] + bytes([stream[at] ^ 1 << at % 8]) + stream[at + 1 :] for at in range(300)
    ]
    assert sum(inflated(each, len(contents)) is None for each in flipped) > 100


@pytest.mark.parametrize("target", ["host", "web", "linux-armv7"])
def test_an_export_stays_small_and_answers_as_python_does(target, tmp_path):
    result = falconet.export(shared(8_000), tmp_path, target=target)
    assert result.parity == "passed"
    assert all(check.identical for check in result.checks if check.status == "passed")
    assert result.weights_bytes < 8_000 + 3_000 * len(result.cpus)


def test_other_shared_weights_run_in_the_same_library(tmp_path):
    old, new = (
        falconet.export(spec, tmp_path / name, cpu="native", external_weights=True)
        for name, spec in (("old", shared(6_000)), ("new", shared(10**7, seed=1)))
    )
    assert old.code_id == new.code_id
    library, weights = Loaded(old), Path(new.output, "model.weights").read_bytes()
    assert library.load(weights) == 0
    assert_same(library.predict(image_of(PHOTO)), falconet.load(shared(10**7, seed=1))(PHOTO))

    assert library.load(weights[:-1] + b"\1") == Error.WEIGHTS_DAMAGED
    plain = replace(shared(6_000), compressed=False)
    plain = Library(plain, [TARGETS[old.cpus[0]]], "model", any_weights=True)
    assert library.load(plain.weights) == Error.WEIGHTS_MISMATCH
    library.model = Guarded(plain.memory_bytes)
    assert library.load(weights) == Error.TOO_SMALL
