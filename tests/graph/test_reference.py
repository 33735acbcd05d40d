"""The NumPy reference against PyTorch and ONNX Runtime, one operation at a time."""

from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.engines import normal, run_onnx, write_onnx
from support.random_graphs import batch_for, single
from torch.nn import functional

from falconet.graph import HARD_SIGMOID, RELU, RELU6, Activation, Builder, ops, reference
from falconet.graph.activations import ActivationKind, BinaryKind

IMAGE = (6, 7, 9)


def check(graph, oracle, x=None, tolerance=1e-5):
    x = batch_for(graph) if x is None else x
    others = [torch.from_numpy(node.weights["value"])[None] for node in graph.nodes[1:-1]]
    (ours,) = reference.run(graph, x)
    expected = np.asarray(oracle(torch.from_numpy(x), *others))
    assert ours.dtype == np.float32
    assert ours.shape == expected.shape == (len(x), *graph.output_shapes[0])
    np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


ACTIVATIONS = [
    (RELU, functional.relu),
    (RELU6, functional.relu6),
    (Activation("clip", high=2.0), lambda x: x.clamp(max=2)),
    (Activation("clip", low=-1.0, high=1.0), functional.hardtanh),
    (Activation("leaky_relu", slope=0.1), lambda x: functional.leaky_relu(x, 0.1)),
    (HARD_SIGMOID, functional.hardsigmoid),
    (Activation("hard_sigmoid", slope=0.2, offset=0.5), lambda x: (0.2 * x + 0.5).clamp(0, 1)),
    (Activation("hard_swish"), functional.hardswish),
    (Activation("sigmoid"), torch.sigmoid),
    (Activation("silu"), functional.silu),
    (Activation("tanh"), torch.tanh),
    (Activation("gelu"), functional.gelu),
    (Activation("exp"), lambda x: x.clamp(max=80).exp()),
    (Activation("sqrt"), lambda x: x.clamp(min=0).sqrt()),
    (Activation("log"), torch.log),
]


@pytest.mark.parametrize(
    ("activation", "oracle"), ACTIVATIONS, ids=[a.kind for a, _ in ACTIVATIONS]
)
def test_activations_match_pytorch(activation, oracle):
    x = np.concatenate([np.linspace(-12, 12, 2401), [-1e4, -90, -40, -1e-8, 1e-8, 40, 90, 1e4]])
    x = x[x > 0] if activation.kind == "log" else x
    check(single(ops.Activate(activation), x.shape), oracle, x[None].astype(np.float32))


BINARY = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "prelu": lambda x, slope: torch.where(x > 0, x, x * slope),
}


@pytest.mark.parametrize("kind", BINARY)
@pytest.mark.parametrize("shapes", [(IMAGE, IMAGE), (IMAGE, (6, 1, 1)), ((6, 1, 9), (1, 7, 9))])
def test_arithmetic_broadcasts_as_pytorch_does(kind, shapes):
    check(single(ops.Binary(kind), *shapes), BINARY[kind])
    check(single(ops.Binary(kind, RELU), *shapes), lambda a, b: BINARY[kind](a, b).relu())


def test_every_kind_of_activation_and_arithmetic_has_an_oracle():
    assert {activation.kind for activation, _ in ACTIVATIONS} == set(get_args(ActivationKind))
    assert set(BINARY) == set(get_args(BinaryKind))


@settings(max_examples=60)
@given(
    kernel=pairs(1, 4),
    stride=pairs(1, 3),
    dilation=pairs(1, 2),
    before=pairs(0, 3),
    after=pairs(0, 3),
    groups=st.sampled_from([1, 2, 6]),
    multiplier=st.integers(1, 2),
    has_bias=st.booleans(),
)
def test_convolution_matches_pytorch(
    kernel, stride, dilation, before, after, groups, multiplier, has_bias
):
    weights = {"weight": normal(6 * multiplier, 6 // groups, *kernel)}
    if has_bias:
        weights["bias"] = normal(6 * multiplier)
    tensors = {role: torch.from_numpy(values) for role, values in weights.items()}

    def oracle(x):
        x = functional.pad(x, (before[1], after[1], before[0], after[0]))
        return functional.conv2d(x, **tensors, stride=stride, dilation=dilation, groups=groups)

    check(single(ops.Conv(stride, before + after, dilation, groups), IMAGE, **weights), oracle)


def test_a_residual_is_added_before_the_activation():
    weight = normal(6, 6, 1, 1)
    check(
        single(ops.Conv(activation=RELU), IMAGE, IMAGE, weight=weight),
        lambda x, other: (functional.conv2d(x, torch.from_numpy(weight)) + other).relu(),
    )


def test_a_fully_connected_layer_matches_pytorch():
    weight, bias = normal(5, 11), normal(5)
    check(
        single(ops.Linear(RELU6), (11,), weight=weight, bias=bias),
        lambda x: functional.linear(x, *map(torch.from_numpy, (weight, bias))).clamp(0, 6),
    )


@pytest.mark.parametrize("shape", [IMAGE, (6,), (6, 4)])
def test_batch_norm_matches_pytorch(shape):
    mean, variance, weight, bias = (normal(6, seed=seed) for seed in range(4))
    weights = {"mean": mean, "variance": variance**2, "weight": weight, "bias": bias}
    check(
        single(ops.BatchNorm(0.01), shape, **weights),
        lambda x: functional.batch_norm(x, *map(torch.from_numpy, weights.values()), eps=0.01),
    )


@settings(max_examples=100)
@given(pairs(1, 5), pairs(1, 4), pairs(0, 2), st.booleans(), st.booleans())
def test_pools_match_pytorch(kernel, stride, padding, ceil_mode, count_padding):
    assume(padding[0] <= kernel[0] // 2 and padding[1] <= kernel[1] // 2)
    check(
        single(ops.Pool("max", kernel, stride, padding * 2, ceil_mode), IMAGE),
        lambda x: functional.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil_mode),
    )
    check(
        single(ops.Pool("average", kernel, stride, padding * 2, ceil_mode, count_padding), IMAGE),
        lambda x: functional.avg_pool2d(x, kernel, stride, padding, ceil_mode, count_padding),
    )


def resize(size, mode, origin, step):
    return ops.Resize(size, mode, tuple(origin), tuple(step))


def half_pixel(size):
    step = np.divide(IMAGE[1:], size)
    return resize(size, "linear", step / 2 - 0.5, step)


def interpolate(size, mode, **options):
    return lambda x: functional.interpolate(x, size, mode=mode, **options)


WITHOUT_WEIGHTS = [
    (ops.GlobalAveragePool(), lambda x: functional.adaptive_avg_pool2d(x, 1)),
    (ops.LocalResponseNorm(5, 0.5, 0.75, 2.0), torch.nn.LocalResponseNorm(5, 0.5, 0.75, 2.0)),
    (ops.LocalResponseNorm(3, 1.0, 1.5, 1.0), torch.nn.LocalResponseNorm(3, 1.0, 1.5, 1.0)),
    (ops.Softmax(0), lambda x: x.softmax(1)),
    (ops.Softmax(2), lambda x: x.softmax(3)),
    (ops.Dropout(0.5), torch.nn.Dropout(0.5).eval()),
    (ops.Slice(0, 1, 5), lambda x: x[:, 1:5]),
    (ops.Slice(2, 2, 9, 3), lambda x: x[..., 2:9:3]),
    (ops.Reshape((2, 21, 9)), lambda x: x.reshape(-1, 2, 21, 9)),
    (ops.Transpose((1, 2, 0)), lambda x: x.permute(0, 2, 3, 1)),
    (ops.ChannelShuffle(2), torch.nn.ChannelShuffle(2)),
    (
        ops.Pad((1, 2, 0), (0, 1, 3), 0.5),
        lambda x: functional.pad(x, (0, 3, 2, 1, 1, 0), value=0.5),
    ),
    (resize((21, 12), "nearest", (0, 0), (1 / 3, 0.75)), interpolate((21, 12), "nearest")),
    (half_pixel((14, 20)), interpolate((14, 20), "bilinear")),
    (half_pixel((3, 4)), interpolate((3, 4), "bilinear")),
    (
        resize((13, 5), "linear", (0, 0), (0.5, 2.0)),
        interpolate((13, 5), "bilinear", align_corners=True),
    ),
]


@pytest.mark.parametrize(
    ("op", "oracle"), WITHOUT_WEIGHTS, ids=[type(op).__name__ for op, _ in WITHOUT_WEIGHTS]
)
def test_operations_without_weights_match_pytorch(op, oracle):
    check(single(op, IMAGE), oracle)


@pytest.mark.parametrize(("axis", "other"), [(0, (2, 7, 9)), (1, (6, 3, 9)), (2, (6, 7, 1))])
def test_concatenation_matches_pytorch(axis, other):
    graph = single(ops.Concat(axis), IMAGE, other)
    check(graph, lambda *parts: torch.cat(parts, axis + 1), batch_for(graph, 1))


def test_softmax_survives_large_scores():
    x = np.array([[1e4, 1e4 - 1, -1e4]], np.float32)
    check(single(ops.Softmax(), (3,)), lambda x: x.softmax(1), x)


UNEVEN = "kernel_shape=[3,2], strides=[2,2], pads=[0,1,2,0]"


@pytest.mark.parametrize(
    ("op", "node"),
    [
        (ops.Pool("max", (3, 2), (2, 2), (0, 1, 2, 0)), f"MaxPool<{UNEVEN}>"),
        (ops.Pool("average", (3, 2), (2, 2), (0, 1, 2, 0)), f"AveragePool<{UNEVEN}>"),
        (
            ops.Pool("average", (3, 2), (2, 2), (0, 1, 2, 0), count_padding=True),
            f"AveragePool<{UNEVEN}, count_include_pad=1>",
        ),
        (ops.LocalResponseNorm(3, 0.5, 0.5, 2.0), "LRN<size=3, alpha=0.5, beta=0.5, bias=2.0>"),
    ],
)
def test_what_pytorch_cannot_express_matches_onnx_runtime(op, node, tmp_path):
    path = write_onnx(tmp_path / "model.onnx", f"y = {node}(x)", (2, *IMAGE))
    check(single(op, IMAGE), lambda x: run_onnx(path, x.numpy())[0])


def test_an_output_may_also_feed_later_layers():
    net = Builder((3,))
    first = net.activate(net.input, RELU)
    graph = net.build(net.add(first, first), first)
    doubled, rectified = reference.run(graph, np.array([[-1, 2, 3]], np.float32))
    assert doubled.tolist() == [[0, 4, 6]]
    assert rectified.tolist() == [[0, 2, 3]]
