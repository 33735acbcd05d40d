from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.quantizing import (
    PIXELS,
    chain_of,
    detector,
    mobile,
    noise,
    normalised,
    off_the_integer_route,
    photos,
    shuffling,
    with_weights,
)

from falconet import zoo
from falconet.errors import FalconetError
from falconet.graph import HARD_SWISH, RELU, RELU6, Builder, Preprocessing, ops, reference
from falconet.graph.verifier import verify
from falconet.quantization import Calibration, calibrate, quantize_graph, synthetic_calibration
from falconet.quantization.scales import pixel_quantization, range_quantization


def quantized(graph, count=24):
    result = quantize_graph(graph, calibrate(graph, photos(count), PIXELS), PIXELS)
    verify(result)
    return result


@pytest.mark.parametrize("network", [mobile, shuffling, detector])
def test_int8_is_close_to_float32_on_other_photos(network):
    graph = network()
    result = quantized(graph)
    assert noise(graph, result, photos(16, first=100)) < 3e-3
    assert all(node.is_integer for node in result.nodes if "weight" in node.weights)
    assert off_the_integer_route(result) == []


def test_gates_and_outputs_are_float32_and_the_rest_are_bytes():
    floats = [node.name for node in quantized(mobile()).nodes if node.quantization is None]
    assert floats == ["expand", "classifier"]


def test_a_detector_is_float32_from_its_heads_on():
    result = quantized(detector())
    stored = [node.name for node in result.nodes if node.quantization is not None]
    assert stored == ["input", "conv", "average_pool", "conv_2", "resize", "add"]


def test_operations_that_move_values_leave_the_bytes_as_they_are():
    result = quantized(shuffling())
    values = {node.name: value for node, value in reference.trace(result, photos(1)[0])}
    moves = ops.Pool | ops.Slice | ops.Concat | ops.ChannelShuffle | ops.Reshape
    checked = [node for node in result.nodes if isinstance(node.op, moves)]
    assert len(checked) == 7
    for node in checked:
        raw = [values[name].astype(np.float32) for name in node.inputs]
        moved = reference.evaluate(shuffling(), replace(node, quantization=None), raw)
        np.testing.assert_array_equal(values[node.name], moved)


def test_weights_allow_a_chain_by_default():
    result = quantize_graph(mobile(), synthetic_calibration(mobile()))
    # The depthwise layer's five columns make two chains, whether of three or of four.
    wanted = {"stem": 3, "widen": 4, "depthwise": 3, "project": 4, "classifier": 1}
    assert {name: chain_of(result[name]) for name in wanted} == wanted


def test_float_layers_keep_their_weights_and_get_a_float_input():
    graph = mobile()
    calibration = replace(synthetic_calibration(graph), float_layers=frozenset(["depthwise"]))
    result = quantize_graph(graph, calibration)
    verify(result)
    assert result["depthwise"].weights["weight"].dtype == np.float32
    assert result["widen"].is_integer
    assert result["widen"].quantization is None


@pytest.mark.parametrize(
    "preprocessing",
    [PIXELS, Preprocessing((104, 117, 123), (1, 1, 1)), Preprocessing((0, 0, 0), (255, 255, 255))],
)
def test_pixel_bytes_survive(preprocessing):
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, axis=2)
    stored, shift = pixel_quantization(preprocessing, 3)
    values = normalised(pixels, preprocessing)
    found = reference.quantize(values, stored)
    np.testing.assert_array_equal(found[0], pixels.transpose(2, 0, 1))
    restored = reference.dequantize(found, stored) - shift.reshape(3, 1, 1)
    np.testing.assert_allclose(restored, values, atol=1e-4)


def test_a_mean_between_two_bytes_merges_only_those_two():
    preprocessing = Preprocessing((127.5,) * 3, (127.5,) * 3)
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, axis=2)
    stored, _ = pixel_quantization(preprocessing, 3)
    found = reference.quantize(normalised(pixels, preprocessing), stored)[0, 0].ravel()
    assert found.tolist() == [*range(1, 129), *range(128, 256)]


def test_the_bottom_of_a_hard_swish_is_not_cut_off():
    stored = range_quantization(np.array([[-0.375], [43.0]]))
    assert stored.zero_point[0] * stored.scale[0] >= 0.375


@settings(max_examples=20)
@given(
    activation=st.sampled_from([None, RELU, RELU6, HARD_SWISH]),
    gains=st.lists(st.sampled_from([0, 1e-30, 1e-9, 1e-3, 1, 5]), min_size=8, max_size=8),
    biases=st.lists(st.sampled_from([0, 1e-20, -1e4, -3, 0.01, 20, 120]), min_size=8, max_size=8),
)
def test_dead_and_extreme_channels_stay_on_the_integer_route(activation, gains, biases):
    net = Builder((3, 24, 24))
    x = net.conv(net.input, 8, 3, stride=3, activation=activation, name="odd")
    graph = net.build(net.conv(net.depthwise(x, activation=RELU), 8))
    weight = graph["odd"].weights["weight"] * np.reshape(gains, (8, 1, 1, 1))
    graph = with_weights(graph, "odd", weight=weight, bias=biases)
    result = quantized(graph, 8)
    assert off_the_integer_route(result) == []
    assert noise(graph, result, photos(4)) < 1e-2


def test_a_very_long_row_cannot_overflow():
    net = Builder((1, 300, 300))
    graph = net.build(net.linear(net.input, 2))
    graph = with_weights(graph, "linear", weight=np.ones((2, 90_000)))
    result = quantize_graph(graph, synthetic_calibration(graph))
    verify(result)
    ones = np.ones((1, 1, 300, 300), np.float32)
    np.testing.assert_allclose(reference.run(result, ones)[0], 90_000, rtol=0.05)


def test_a_calibration_survives_its_file_form():
    graph = mobile()
    calibration = calibrate(graph, photos(20), PIXELS)
    first = quantize_graph(graph, calibration, PIXELS)
    second = quantize_graph(graph, Calibration.from_bytes(calibration.to_bytes()), PIXELS)
    for ours, theirs in zip(first.nodes, second.nodes, strict=True):
        assert ours.quantization == theirs.quantization
        np.testing.assert_equal(dict(ours.weights), dict(theirs.weights))


def test_a_rounding_fitted_to_other_weights_is_left_aside():
    graph = mobile()
    calibration = calibrate(graph, photos(8), PIXELS)
    changed = with_weights(graph, "project", weight=graph["project"].weights["weight"] * 3)
    result = quantize_graph(changed, calibration, PIXELS)
    verify(result)
    assert chain_of(result["project"]) >= calibration.chains["project"]


@pytest.mark.parametrize("size", [67, 131, 300])
def test_a_calibration_serves_another_image_size(size):
    """At these sizes AlexNet gains an adaptive pool, which its calibration has never met."""
    calibration = synthetic_calibration(zoo.build("alexnet", width=0.125, classes=20))
    graph = zoo.build("alexnet", width=0.125, classes=20, imgsz=size)
    result = quantize_graph(graph, calibration)
    verify(result)
    assert noise(graph, result, [photos(1, size)[0] / 3]) < 0.02


def test_another_networks_calibration_is_refused():
    with pytest.raises(FalconetError, match="another network"):
        quantize_graph(mobile(), synthetic_calibration(shuffling()))


def test_an_int8_graph_is_refused():
    calibration = synthetic_calibration(mobile())
    with pytest.raises(FalconetError, match="int8 already"):
        quantize_graph(quantize_graph(mobile(), calibration), calibration)
