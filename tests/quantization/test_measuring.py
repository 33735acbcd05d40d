import numpy as np
import pytest
import torch
from support.quantizing import PIXELS, detector, mobile, noise, photos, shuffling, with_weights

from falconet.errors import FalconetError
from falconet.graph import RELU, Activation, Builder, Node, ops, reference
from falconet.graph.headroom import CHAIN_LIMIT, chain_load, weight_runs
from falconet.graph.passes import for_inference
from falconet.quantization import calibrate, quantize_graph
from falconet.quantization.clipping import search_scales
from falconet.quantization.fitting import fit_rounding
from falconet.quantization.gradients import backward, forward, weight_gradient
from falconet.quantization.precision import Rung, int8_rungs
from falconet.quantization.ranges import likely_range
from falconet.quantization.sensitivity import heads
from falconet.quantization.study import Study
from falconet.quantization.weights import even_chain, round_layer


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("groups", "stride", "dilation"), [(1, 1, 1), (2, 2, 1), (4, 1, 2)])
def test_convolution_gradients_match_pytorch(groups, stride, dilation):
    net = Builder((4, 11, 10))
    options = {"stride": stride, "padding": (1, 2), "dilation": dilation, "groups": groups}
    y = net.conv(net.input, 4, (3, 2), activation=RELU, **options)
    graph = net.build(net.max_pool(y, 3, stride=2, padding=1, ceil_mode=True))
    x, seed = normal(1, 4, 11, 10), normal(1, *graph.output_shapes[0], seed=1)
    ours = {n.name: g for n, _, g in backward(graph, forward(graph, x), {"max_pool": seed})}

    image = torch.tensor(x, requires_grad=True)
    weight = torch.tensor(graph["conv"].weights["weight"], requires_grad=True)
    sums = torch.nn.functional.conv2d(image, weight, **options)
    torch.nn.functional.max_pool2d(sums.relu(), 3, 2, 1, ceil_mode=True).backward(
        torch.tensor(seed)
    )
    np.testing.assert_allclose(ours["input"], image.grad, atol=1e-4)
    found = weight_gradient(graph["conv"], x, ours["conv"])
    np.testing.assert_allclose(found, weight.grad, atol=1e-4)


@pytest.mark.parametrize("network", [mobile, shuffling, detector])
def test_gradients_predict_the_effect_of_a_small_change(network):
    graph = for_inference(network())
    x = normal(1, 3, 24, 24)
    trace = forward(graph, x)
    seeds = {name: normal(*trace.values[name].shape, seed=1) for name in heads(graph)}
    *_, (_, gradient, _) = backward(graph, trace, seeds)
    change = gradient / abs(gradient).max() * np.float32(3e-3)
    moved = forward(graph, x + change).values
    effect = sum(np.sum((moved[name] - trace.values[name]) * seeds[name]) for name in seeds)
    assert effect == pytest.approx(float(np.sum(gradient * change)), rel=0.03)


def test_heads_are_the_raw_answers():
    assert heads(for_inference(shuffling())) == ["classifier"]
    assert heads(for_inference(detector())) == ["boxes", "boxes_2", "scores", "scores_2"]


@pytest.mark.parametrize("chain", [0, 2, 4, 8])
@pytest.mark.parametrize(("shape", "groups"), [((24, 90, 1, 1), 1), ((24, 1, 3, 3), 24)])
def test_fitted_rounding_beats_plain_rounding_within_the_chain_limit(shape, groups, chain):
    node = Node("layer", ops.Conv(groups=groups), ("x",), {"weight": normal(*shape)})
    size, channels = np.prod(shape[1:]), shape[1] * groups
    mixing = normal(size, size, seed=1) * np.geomspace(30, 0.3, size)
    covariance = np.tile(mixing @ mixing.T, (groups, 1, 1))
    steps = np.ones(channels, np.float32)

    def error(fitted):
        weights = round_layer(node, steps, 0 * steps, chain, fitted)
        if chain:
            runs = weight_runs(weights["weight"], groups)
            assert chain_load(runs, even_chain(node, chain)).max() <= CHAIN_LIMIT
        exact = node.weights["weight"].reshape(24, -1)
        rounded = weights["weight"].reshape(24, -1) * weights["scale"][:, None]
        return np.sum(((rounded - exact) @ mixing) ** 2)

    assert error(fit_rounding(node, steps, covariance, chain)[0]) < 0.6 * error(None)


def test_the_bias_makes_up_for_rounding_at_the_mean_input():
    node = Node("layer", ops.Linear(), ("x",), {"weight": normal(6, 40)})
    steps, mean = np.full(40, 0.1, np.float32), normal(40, seed=1) + 10
    weights = round_layer(node, steps, mean, 4, None)
    found = weights["weight"] @ (mean / steps) * weights["scale"] + weights["bias"]
    np.testing.assert_allclose(found, node.weights["weight"] @ mean, atol=1e-3)


def test_ranges_cover_unseen_photos():
    peaks = np.random.default_rng(0).exponential(size=(2100, 16))
    _, high = likely_range(0 * peaks[:100], peaks[:100], positions=1)
    assert np.mean(peaks[100:] > high) < 1e-3


def test_ranges_hold_no_impossible_values():
    tensors = calibrate(mobile(), [x * 10 for x in photos(8)]).tensors
    assert tensors["widen"].zero_point.max() == 0
    assert tensors["widen"].scale.max() * 255 == pytest.approx(6, rel=0.01)


def test_peaks_that_the_next_layer_ignores_are_given_up():
    net = Builder((1, 24, 24))
    x = net.conv(net.conv(net.input, 1, name="edges"), 1, activation=Activation("tanh"), name="top")
    graph = net.build(net.conv(x, 4))
    for name in ("edges", "top"):
        graph = with_weights(graph, name, weight=np.ones((1, 1, 1, 1)))
    inputs = [normal(1, 1, 24, 24, seed=seed) for seed in range(16)]
    inputs[0][0, 0, 0, 0] = 20
    found = search_scales(graph, inputs, {"edges": np.array([[-5], [20]])}, {"edges": [0]})["edges"]
    low, high = (np.array([0, 255]) - found.zero_point) * found.scale
    assert low < -2
    assert 3 < high < 18


def test_the_estimated_noise_is_near_the_measured_noise():
    graph = mobile()
    study = Study(graph, photos(48), PIXELS)
    rungs = int8_rungs(study.expected_ladders())
    result = quantize_graph(graph, study.calibration(rungs), PIXELS)
    measured = noise(graph, result, photos(24, first=100))
    assert 1 / 4 < measured / sum(rung.noise for rung in rungs.values()) < 4


def test_only_a_layer_whose_noise_outweighs_its_time_leaves_its_chain():
    def ladder(cycles, noise):
        rungs = [(4, 1, 1), (2, 1.2, 0.4), (0, 1.6, 0.2), (None, 5, 0)]
        return [Rung(chain, cycles * slower, noise * left) for chain, slower, left in rungs]

    rungs = int8_rungs({"small": ladder(1e4, 1e-2), "large": ladder(1e6, 1e-3)})
    assert {name: rung.chain for name, rung in rungs.items()} == {"small": 0, "large": 4}


def test_one_flat_photo_still_gives_a_model_that_runs():
    graph, flat = mobile(), np.zeros((1, 3, 24, 24), np.float32)
    result = quantize_graph(graph, calibrate(graph, [flat]))
    np.testing.assert_allclose(reference.run(result, flat), reference.run(graph, flat), atol=1e-3)


def test_a_network_that_overflows_is_named():
    graph = with_weights(mobile(), "project", weight=np.full((16, 48, 1, 1), 3e38))
    with pytest.raises(FalconetError, match="'project' gives NaN or infinity"):
        calibrate(graph, photos(2))


def test_a_network_without_weights_is_refused():
    net = Builder((3, 24, 24))
    with pytest.raises(FalconetError, match="no convolution"):
        calibrate(net.build(net.max_pool(net.input, 2)), photos(1))
