import importlib.resources

import numpy as np
import pytest
from support.quantizing import chain_of, off_the_integer_route

import falconet
from falconet import zoo
from falconet.api.load import load_spec
from falconet.errors import FalconetError
from falconet.graph.passes import for_inference
from falconet.quantization import quantize_graph, stored_calibration
from falconet.quantization.layout import byte_tensors, channel_count, is_filter, kept_channels

CALIBRATED = [
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "resnet18",
    "resnet50",
    "vgg16",
]


@pytest.mark.parametrize("name", CALIBRATED)
def test_a_stored_calibration_covers_its_network(name):
    graph, calibration = for_inference(zoo.build(name, seed=None)), stored_calibration(name)
    owners = [each for each in byte_tensors(graph) if kept_channels(graph, graph[each]) is None]
    assert {each: len(stored.scale) for each, stored in calibration.tensors.items()} == {
        each: channel_count(graph, each) for each in owners
    }
    layers = {node.name for node in graph.nodes if is_filter(node)}
    assert set(calibration.chains) | calibration.float_layers == layers
    for layer, rounding in calibration.roundings.items():
        assert rounding.nudges.size == graph[layer].weights["weight"].size


def test_weights_without_a_calibration_ask_for_photos():
    with pytest.raises(FalconetError, match="falconet quantize vgg19 PHOTOS"):
        stored_calibration("vgg19")


def test_the_zoo_keeps_its_fast_kernels_and_its_answer():
    original = load_spec("mobilenet_v3_small")
    calibration = stored_calibration("mobilenet_v3_small")
    graph = quantize_graph(original.graph, calibration, original.preprocessing)
    assert off_the_integer_route(graph) == []
    for name, rounding in calibration.roundings.items():
        assert chain_of(graph[name]) >= calibration.chains[name]
        assert np.mean(graph[name].weights["scale"] == rounding.units) > 0.9
    photo = importlib.resources.files("falconet") / "samples" / "coffee.jpg"
    x = falconet.load(original).preprocess(photo)
    theirs, ours = (falconet.load(each).run(x)[0] for each in (original, graph))
    assert ours.argmax() == theirs.argmax()
    assert np.var(ours - theirs) < 0.03 * theirs.var()
