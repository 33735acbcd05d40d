"""The integer recipes against exact arithmetic."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from falconet.graph import HARD_SWISH, RELU, RELU6, SILU, Graph, Node, Quantization, ops, reference
from falconet.graph.fixed_point import fixed_point
from falconet.graph.headroom import chain_load, longest_chain, weight_runs
from falconet.graph.verifier import verify

EXACT = {
    None: lambda x: x,
    RELU: lambda x: np.maximum(x, 0),
    RELU6: lambda x: np.clip(x, 0, 6),
    HARD_SWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    SILU: lambda x: x * (1 + np.tanh(x / 2)) / 2,
}
NAMES = ["none", "relu", "relu6", "hard_swish", "silu"]


def exact_bytes(activation, values, stored):
    """Real results on the byte scale, not rounded. Channels are the last axis."""
    return np.clip(EXACT[activation](values) / stored.scale + stored.zero_point, 0, 255)


def random_grid(random, channels):
    scale = np.exp(random.uniform(np.log(0.01), np.log(0.3), channels)).astype(np.float32)
    return Quantization(scale, random.integers(0, 200, channels, np.uint8))


@pytest.mark.parametrize("activation", EXACT, ids=NAMES)
def test_fixed_point_stays_close_to_exact_arithmetic(activation):
    random, channels = np.random.default_rng(0), 200
    stored = random_grid(random, channels)
    unit = (stored.scale * 10 ** random.uniform(-5, -1.7, channels)).astype(np.float32)
    weights = {"scale": unit, "bias": random.normal(size=channels).astype(np.float32)}
    recipe = fixed_point(Node("layer", ops.Linear(activation), ("input",), weights, stored))
    sums = np.rint(random.uniform(-300, 300, (2000, channels)) * stored.scale / unit)
    # The largest sums that the verifier allows must saturate, not wrap.
    sums[:2] = [[2**29], [-(2**29)]]
    exact = exact_bytes(activation, sums * unit + weights["bias"], stored)
    error = recipe.apply(sums.astype(np.int64)) - exact
    # Perfect rounding is off by up to 0.5, and by 0.289 in root mean square.
    inside = (exact > 0) & (exact < 255) & (exact != stored.zero_point)
    assert abs(error).max() < 0.8
    assert np.sqrt(np.mean(error[inside] ** 2)) < 0.31
    assert abs(error[inside].mean()) < 0.02


@pytest.mark.parametrize("activation", EXACT, ids=NAMES)
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("groups", [1, 6])
def test_an_int8_convolution_is_within_a_step_of_pytorch(activation, residual, groups):
    random = np.random.default_rng(groups)
    source, stored = random_grid(random, 6), random_grid(random, 6)
    weight = random.integers(-127, 128, (6, 6 // groups, 3, 3), np.int8)
    weights = {
        "weight": weight,
        "scale": random.uniform(2e-5, 1e-4, 6).astype(np.float32),
        "bias": random.normal(size=6).astype(np.float32),
    }
    op = ops.Conv(padding=(1, 1, 1, 1), groups=groups, activation=activation)
    nodes = (
        Node("input", ops.Input((6, 9, 9)), quantization=source),
        Node("layer", op, ("input",) * (1 + residual), weights, stored),
    )
    graph = Graph(nodes, ("layer",))
    verify(graph)
    pixels = random.integers(0, 256, (2, 6, 9, 9), np.uint8)
    ours = reference.evaluate(graph, graph["layer"], [pixels] * (1 + residual))

    centred = pixels - source.zero_point[:, None, None].astype(np.float64)
    sums = torch.conv2d(torch.tensor(centred), torch.tensor(weight).double(), None, 1, 1, 1, groups)
    real = np.moveaxis(sums.numpy(), 1, -1) * weights["scale"] + weights["bias"]
    real += residual * np.moveaxis(centred, 1, -1) * source.scale
    assert ours.dtype == np.uint8
    assert abs(np.moveaxis(ours, 1, -1) - exact_bytes(activation, real, stored)).max() < 0.8


def test_bytes_round_and_saturate_as_pytorch_does():
    random = np.random.default_rng(0)
    stored, x = random_grid(random, 5), random.normal(0, 9, (2, 5, 6, 7)).astype(np.float32)
    scale, zero = torch.tensor(stored.scale), torch.tensor(stored.zero_point).int()
    expected = torch.fake_quantize_per_channel_affine(torch.tensor(x), scale, zero, 1, 0, 255)
    ours = reference.dequantize(reference.quantize(x, stored), stored)
    np.testing.assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "op",
    [
        ops.Pool("max", (3, 3), (2, 2), (1, 1, 1, 1), ceil_mode=True),
        ops.Pool("average", (3, 3), (2, 2), (1, 1, 1, 1), count_padding=True),
        ops.GlobalAveragePool(),
    ],
)
def test_a_pool_of_bytes_is_the_pool_of_their_values(op):
    def run(stored):
        nodes = (Node("input", ops.Input((5, 8, 7)), (), {}, stored), Node("pool", op, ("input",)))
        return reference.run(Graph(nodes, ("pool",)), x)[0]

    random = np.random.default_rng(0)
    stored = random_grid(random, 5)
    x = reference.dequantize(random.integers(0, 256, (2, 5, 8, 7), np.uint8), stored)
    np.testing.assert_allclose(run(stored), run(None), atol=1e-4)


def overflows(weights, chain):
    """Whether any bytes can overflow a 16-bit sum over a chain of these weights' words."""
    for start in range(0, len(weights), 4 * chain):
        words = list(enumerate(weights[start : start + 4 * chain]))
        for half in (0, 1):
            shared = [weight for index, weight in words if index % 4 // 2 == half]
            highest = 255 * sum(weight for weight in shared if weight > 0)
            lowest = 255 * sum(weight for weight in shared if weight < 0)
            if highest > 32767 or lowest < -32768:
                return True
    return False


@settings(max_examples=200)
@given(st.sampled_from([20, 35, 70, 127]), st.integers(1, 40), st.integers(0, 1000))
def test_the_longest_chain_is_the_longest_that_no_input_overflows(limit, depth, seed):
    weight = np.random.default_rng(seed).integers(-limit, limit + 1, (1, depth), np.int8)
    chains = range(1, min(8, -(-depth // 4)) + 1)
    safe = [chain for chain in chains if not overflows(weight[0].tolist(), chain)]
    assert longest_chain(weight_runs(weight)) == max(safe, default=0)


def test_the_pair_that_saturates_on_avx2_allows_no_chain():
    assert longest_chain(weight_runs(np.array([[127, 127]], np.int8))) == 0
    assert longest_chain(weight_runs(np.array([[127, -127, 64, 64]], np.int8))) == 1


def test_a_depthwise_word_holds_a_column():
    weight = np.zeros((2, 1, 3, 3), np.int8)
    weight[0, 0, :2, 0] = weight[1, 0, 0, :2] = 100
    assert chain_load(weight_runs(weight, groups=2), 1).tolist() == [200, 100]
