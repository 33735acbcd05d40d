"""A library takes a retrained model's weights, and no file that is damaged or meant for another."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs
from support.detectors import single_shot
from support.libraries import Loaded, assert_same, image_of
from support.pictures import scene

import falconet
from falconet.compiler.targets import TARGETS
from falconet.deploy.interface import Error
from falconet.deploy.library import Library
from falconet.deploy.platforms import PLATFORMS
from falconet.graph import HARD_SIGMOID, HARD_SWISH, RELU, RELU6, Builder, ModelSpec, Preprocessing
from falconet.quantization import calibrate, quantize_graph

PHOTO = scene(61, 45)


def trained(seed, labels=tuple("abcde"), channels=16):
    """The seed also sets how large the weights are, and so which clips and chains they allow."""
    net = Builder((3, 16, 16), seed)
    x = net.conv(net.input, 8, 3, padding=1, activation=HARD_SWISH)
    wide = net.conv(x, channels, activation=RELU6)
    wide = net.conv(wide, channels, 3, padding=1, groups=channels, activation=RELU6)
    gate = net.conv(net.global_average_pool(wide), 8, activation=RELU)
    x = net.add(
        x, net.conv(net.multiply(wide, net.conv(gate, channels, activation=HARD_SIGMOID)), 8)
    )
    graph = net.build(net.linear(net.flatten(net.global_average_pool(x)), len(labels)))
    random = np.random.default_rng(seed)

    def reshaped(values):
        return values * (random.random(values.shape, np.float32) ** (4 * seed) * (1 + 9 * seed))

    nodes = [
        replace(x, weights={k: reshaped(v) for k, v in x.weights.items()}) for x in graph.nodes
    ]
    steps = Preprocessing((128,) * 3, (64,) * 3)
    return ModelSpec(f"run{seed}", replace(graph, nodes=tuple(nodes)), steps, labels=labels)


def in_int8(spec, seed=0):
    model = falconet.load(spec, threads=1)
    inputs = [model.preprocess(scene(seed=seed + x)) for x in range(4)]
    calibration = calibrate(spec.graph, inputs, spec.preprocessing, detector=spec.detector)
    return replace(spec, graph=quantize_graph(spec.graph, calibration, spec.preprocessing))


def export(spec, folder):
    result = falconet.export(spec, folder, cpu="native", external_weights=True)
    return result, Path(result.output, "model.weights").read_bytes()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return export(in_int8(trained(0)), tmp_path_factory.mktemp("first"))


def test_a_retrained_model_runs_in_the_old_library(first, tmp_path):
    retrained = in_int8(trained(1, labels=("a much longer name than before", *"éfgh")), seed=9)
    (old, _), (new, weights) = first, export(retrained, tmp_path)
    assert new.code_id == old.code_id
    assert (
        Path(new.output, "libmodel.a").read_bytes() == Path(old.output, "libmodel.a").read_bytes()
    )
    library = Loaded(old)
    before = library.predict(image_of(PHOTO))
    assert library.load(weights) == 0
    after = library.predict(image_of(PHOTO))
    assert_same(after, falconet.load(retrained, threads=1)(PHOTO))
    assert not np.array_equal(before, after)
    assert tuple(map(library.label, range(5))) == retrained.labels


def refitted(seed):
    spec = single_shot(seed)
    anchors = tuple(
        structs.replace(x, sizes=tuple((h + seed, w * (1 + seed)) for h, w in x.sizes))
        for x in spec.detector.anchors
    )
    return replace(spec, detector=structs.replace(spec.detector, anchors=anchors))


@pytest.mark.parametrize("make", [trained, refitted])
def test_no_cpus_code_depends_on_the_weights(make):
    names = sorted({cpu for platform in PLATFORMS.values() for cpu in platform.cpus})

    def code_ids(specs, **options):
        return {Library(x, [TARGETS[n] for n in names], "m", **options).code_id for x in specs}

    floats = [make(seed) for seed in range(2)]
    assert len(code_ids(floats, any_weights=True)) == 1
    assert len(code_ids(map(in_int8, floats), any_weights=True)) == 1


def test_a_wrong_file_is_refused_and_the_model_still_works(first, tmp_path):
    (old, weights), (_, wider) = first, export(in_int8(trained(0, channels=24)), tmp_path)
    library = Loaded(old)
    before = library.predict(image_of(PHOTO))
    assert library.load(wider) == Error.WEIGHTS_MISMATCH
    assert library.load(None) == Error.ARGUMENT
    cut = [weights[:size] for size in (0, 5, 23, 24, len(weights) - 1)]
    flipped = [
        weights[:at] + bytes([weights[at] ^ 16]) + weights[at + 1 :]
        for at in (*range(32), len(weights) // 2, len(weights) - 1)
    ]
    for damaged in (*cut, *flipped, weights + b"\0"):
        assert library.load(damaged) == Error.WEIGHTS_DAMAGED
    np.testing.assert_array_equal(library.predict(image_of(PHOTO)), before)


def test_labels_past_their_room_are_refused(tmp_path):
    with pytest.raises(falconet.FalconetError, match="shorten them"):
        export(trained(0, labels=("a" * 5000, "b")), tmp_path)
