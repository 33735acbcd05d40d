"""A graph without some channels answers as the whole one does when no filter reads them."""

from dataclasses import replace

import numpy as np
import pytest
from support import detectors, quantizing
from support.random_graphs import as_if_trained, batch_for, random_graph

from falconet.api.load import untrained_detector
from falconet.graph import RELU, Builder, ops, reference
from falconet.graph.costs import mult_adds
from falconet.graph.passes import for_inference
from falconet.graph.verifier import verify
from falconet.quantization.weights import per_weight
from falconet.training.channels import follow_channels, mixes_channels, narrowed
from falconet.zoo import build


def masked(graph, wiring, keep):
    def mask(node):
        read = per_weight(node, keep[wiring.threads[node.inputs[0]]])
        return replace(node, weights={**node.weights, "weight": node.weights["weight"] * read})

    return replace(graph, nodes=tuple(mask(x) if mixes_channels(x) else x for x in graph.nodes))


def pruned_at_random(graph, seed=0):
    wiring, random = follow_channels(graph), np.random.default_rng(seed)
    keep = np.ones(wiring.count, bool)
    for bundle in wiring.bundles:
        keep[random.permutation(bundle)[: len(bundle) // 2]] = False
    smaller, batch = narrowed(graph, wiring, keep), batch_for(graph, 1)
    verify(smaller)
    expected = reference.run(masked(graph, wiring, keep), batch)
    for ours, theirs in zip(reference.run(smaller, batch), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max())
    return smaller


@pytest.mark.parametrize(
    "name",
    [
        "mobilenet_v1",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "squeezenet1_0_bypass",
        "googlenet",
        "resnet18",
        "resnet50",
        "alexnet",
        "vgg16",
    ],
)
def test_the_zoo(name):
    graph = as_if_trained(build(name, width=0.06, imgsz=64, classes=5))
    for form in (graph, for_inference(graph)):
        assert mult_adds(pruned_at_random(form)) < 0.5 * mult_adds(graph)


@pytest.mark.parametrize("name", ["ssd", "ssd300", "ssdlite320"])
def test_the_zoos_detectors(name):
    graph = for_inference(untrained_detector(name, None, 0.06, 64).graph)
    assert mult_adds(pruned_at_random(graph)) < 0.7 * mult_adds(graph)


def grouped():
    net = Builder((3, 6, 6))
    x = net.conv(net.input, 12, activation=RELU)
    x = net.conv(x, 18, 3, padding=1, groups=3, activation=RELU)
    twice = net.conv(x, 36, 3, padding=1, groups=18)
    scale = net.constant(np.random.default_rng(0).normal(size=(36, 1, 1)))
    x = net.multiply(net.multiply(twice, scale), net.conv(x, 1))
    return net.build(net.linear(net.concat(x, x, net.conv(x, 4)), 3))


@pytest.mark.parametrize(
    "graph",
    [
        grouped(),
        quantizing.mobile(),
        quantizing.shuffling(),
        quantizing.detector(),
        detectors.single_shot().graph,
        detectors.two_stage().graph,
    ],
)
def test_unusual_wiring(graph):
    assert mult_adds(pruned_at_random(as_if_trained(graph))) < mult_adds(graph)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    graph = random_graph(seed)
    pruned_at_random(for_inference(graph) if seed % 2 else graph, seed)


def test_what_is_not_understood_stays_whole():
    net = Builder((3, 6, 6))
    x = net.apply(ops.LocalResponseNorm(), net.conv(net.input, 8, name="normalised"))
    x = net.add(net.conv(x, 8, name="added"), x)
    smaller = pruned_at_random(net.build(net.conv(net.conv(x, 8, name="free"), 8, name="last")))
    counts = [smaller.shapes[name][0] for name in ("normalised", "added", "free", "last")]
    assert counts == [8, 8, 4, 8]
