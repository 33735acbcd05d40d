"""Which channels go, how the rest make up for them, and the whole way to a faster model."""

from dataclasses import replace

import numpy as np
import pytest
from support import detectors, quantizing
from support.box_training import block_data
from support.random_graphs import as_if_trained
from support.training import PIXELS, split_folders

from falconet.api.workshop import open_workshop
from falconet.compression import speed, timing
from falconet.compression.importance import rank_channels
from falconet.compression.refitting import refitted
from falconet.compression.size import share_weights
from falconet.compression.tuning import fine_tune
from falconet.errors import FalconetError
from falconet.graph import RELU, Builder, ModelSpec
from falconet.graph.costs import mult_adds
from falconet.graph.passes import for_inference
from falconet.training.channels import follow_channels, narrowed

INPUTS = quantizing.photos(24)


def with_copies():
    """Channels 8 to 15 repeat the first eight, and are read the most strongly."""
    net = Builder((3, 24, 24))
    x = net.conv(net.input, 16, 3, padding=1, activation=RELU, name="wide")
    graph = net.build(net.conv(x, 5, 3, stride=2, padding=1, name="reader"))
    wide = graph["wide"].weights["weight"][:8]
    wide = wide - wide.mean(axis=(2, 3), keepdims=True)
    return quantizing.with_weights(graph, "wide", weight=np.concatenate([wide, 3 * wide]))


def without_half(graph, inputs, detector=None):
    wiring = follow_channels(graph)
    keep = np.ones(wiring.count, bool)
    for ranking in rank_channels(graph, wiring, inputs, detector):
        keep[ranking.threads[: len(ranking.threads) // 2]] = False
    return wiring, keep


def test_one_of_each_pair_of_copies_goes_and_the_other_takes_over():
    graph = with_copies()
    wiring, keep = without_half(graph, INPUTS)
    assert sorted(wiring.kept("wide", keep) % 8) == list(range(8))
    unseen = quantizing.photos(3, first=50)
    assert quantizing.noise(graph, refitted(graph, wiring, keep, INPUTS), unseen) < 1e-3
    assert quantizing.noise(graph, narrowed(graph, wiring, keep), unseen) > 0.02


@pytest.mark.parametrize("make", [quantizing.mobile, quantizing.shuffling, quantizing.detector])
def test_refitting_removes_most_of_the_error(make):
    graph, unseen = for_inference(as_if_trained(make())), quantizing.photos(6, first=50)
    wiring, keep = without_half(graph, INPUTS)
    plain = quantizing.noise(graph, narrowed(graph, wiring, keep), unseen)
    assert quantizing.noise(graph, refitted(graph, wiring, keep, INPUTS), unseen) < 0.5 * plain


def test_counts_fill_whole_vectors():
    assert speed.channel_counts(24) == [24, 16, 8]
    assert speed.channel_counts(100) == [100, 96, 80, 64, 48, 32, 16]
    assert speed.channel_counts(960)[-2:] == [128, 96]
    assert speed.channel_counts(3) == [3]


def test_the_slow_layer_loses_its_channels_first():
    net = Builder((3, 24, 24))
    parts = [net.conv(net.input, 16, 3, activation=RELU, name=name) for name in ("a", "b")]
    graph = net.build(net.conv(net.concat(*parts), 4))
    wiring = follow_channels(graph)
    rankings = rank_channels(graph, wiring, INPUTS[:4], None)
    for times, first in (({"a": 100, "b": 1}, [8, 16]), ({"a": 1, "b": 100}, [16, 8])):
        plans, expected = speed.removal_path(graph, wiring, rankings, times)
        assert plans[1].tolist() == first
        assert expected == pytest.approx([1, 51 / 101, 0.5])


@pytest.mark.parametrize("fixed", [0, 0.2, 0.35])
def test_measurements_correct_the_estimates(fixed):
    expected = np.linspace(1, 0.1, 200).tolist()
    _, share = timing.first_within(expected, lambda at: fixed + (1 - fixed) * expected[at], 0.5)
    assert 0.48 < share <= 0.5
    assert timing.first_within(expected, lambda at: 0.6 + expected[at] / 10, 0.5)[0] == 199


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    net = Builder((3, 16, 16))
    x = net.conv(net.input, 32, 3, stride=2, padding=1, activation=RELU)
    x = net.add(x, net.conv(x, 32, 3, padding=1, activation=RELU))
    graph = net.build(net.softmax(net.linear(net.global_average_pool(x), 3)))
    spec = ModelSpec("wide", graph, PIXELS, labels=("blue", "green", "red"))
    return open_workshop(spec, split_folders(tmp_path_factory.mktemp("data")), threads=1)


@pytest.mark.usefixtures("counted_time")
def test_a_classifier_gets_faster_and_keeps_its_answers(shop):
    before = shop.original
    after = speed.prune_for_speed(before, replace(shop, epochs=3), 2)
    assert mult_adds(after.graph) <= mult_adds(before.graph) / 2
    assert (after.labels, after.preprocessing) == (before.labels, before.preprocessing)
    assert quantizing.noise(before.graph, after.graph, shop.inputs) < 0.1


@pytest.mark.usefixtures("counted_time")
def test_an_impossible_speedup_is_refused_before_training(shop, monkeypatch):
    monkeypatch.delattr(speed, "fine_tune")
    with pytest.raises(FalconetError, match=r"cannot be made 50 times as fast.* 1\d\.\d times"):
        speed.prune_for_speed(shop.original, shop, 50)


def test_shared_weights_keep_the_speed_that_was_measured(shop):
    shared = share_weights(shop.original, replace(shop, epochs=0), 10**6, keeps_speed=True).graph
    for name, chain in shop.calibration.chains.items():
        assert quantizing.chain_of(shared[name]) >= chain


def test_fine_tuning_draws_a_model_back_to_its_original(shop):
    graph = for_inference(shop.original.graph)
    last = next(node for node in reversed(graph.nodes) if node.weights)
    moved = quantizing.with_weights(graph, last.name, weight=0.7 * last.weights["weight"])
    mended = fine_tune(replace(shop.original, graph=moved), shop, views=500, learning_rate=0.02)
    before, after = (quantizing.noise(graph, x, shop.inputs) for x in (moved, mended.graph))
    assert after < 0.3 * before


@pytest.mark.usefixtures("counted_time")
@pytest.mark.parametrize("make", [detectors.single_shot, detectors.two_stage])
def test_a_detector_gets_faster(make, tmp_path):
    before = replace(make(), labels=("blue", "red", "green"))
    shop = open_workshop(before, block_data(tmp_path, (2,) * 8, (2,) * 3), epochs=1, threads=1)
    after = speed.prune_for_speed(before, shop, 1.3)
    assert mult_adds(after.graph) <= mult_adds(before.graph) / 1.3
    assert after.detector == before.detector
    assert after.graph.output_shapes == before.graph.output_shapes
