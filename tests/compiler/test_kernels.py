"""Every kernel on every target against the reference, at seeded shapes around the tiles' edges."""

from dataclasses import replace

import numpy as np
import pytest
from support.int8_graphs import quantized_at_random
from support.machines import Compiled
from support.random_graphs import as_if_trained, batch_for

from falconet.compiler.plan import filters, fusion
from falconet.compiler.targets import TARGETS
from falconet.graph import (
    HARD_SIGMOID,
    HARD_SWISH,
    RELU,
    RELU6,
    SIGMOID,
    SILU,
    Activation,
    Builder,
    Quantization,
    ops,
    reference,
)

SEEDS = range(2)
FUSED = [None, RELU, RELU6, HARD_SWISH, HARD_SWISH, SILU, Activation("clip", -0.3, 0.4)]
ACTIVATIONS = [
    *FUSED[1:],
    HARD_SIGMOID,
    SIGMOID,
    Activation("leaky_relu", slope=0.1),
    *map(Activation, ("tanh", "gelu", "exp", "log", "sqrt")),
]


class Draw:
    """Seeded choices, with channel counts below, at and above whole numbers of vectors."""

    def __init__(self, seed, lanes):
        self.random, self.lanes = np.random.default_rng(seed), lanes

    def __call__(self, *options):
        return options[self.random.integers(len(options))]

    def size(self, low, high):
        return int(self.random.integers(low, high + 1))

    def channels(self):
        return self.lanes * self(1, 1, 2, 3, 4, 4, 5, 6, 8, 9) + self(-3, -1, 0, 0, 0, 0, 1)

    def window(self, x):
        kernel = self(
            (1, 1),
            (3, 3),
            (3, 3),
            (3, 3),
            (5, 5),
            (2, 4),
            (7, 7),
            (1, 3),
            (9, 2),
            (1, 7),
            (5, 4),
            (13, 13),
        )
        dilation = self((1, 1), (1, 1), (1, 1), (2, 1), (2, 2))
        extent = ops.Conv(dilation=dilation).extent(kernel)
        padding = [self.size(0, size // 2 + 1) for size in extent * 2]
        for axis in range(2):
            padding[axis] = max(padding[axis], extent[axis] - x.shape[axis + 1])
        stride = self((1, 1), (1, 1), (2, 2), (1, 3))
        return {"kernel": kernel, "stride": stride, "padding": tuple(padding), "dilation": dilation}


def pointwise(net, draw):
    x = net.input
    for _ in range(5):
        y = net.conv(x, draw(x.channels, draw.channels(), draw.channels()), activation=draw(*FUSED))
        x = net.add(net.conv(y, x.channels), x, activation=draw(None, RELU)) if draw(0, 0, 1) else y
        yield x


def full_and_grouped(net, draw):
    x = net.conv(net.input, 12)
    yield net.conv(net.input, draw.channels(), 3, stride=2, padding=1, activation=draw(*FUSED))
    for groups in (1, 1, 2, draw(3, 4, 12)):
        channels = groups * draw(2, 5, draw.channels())
        yield net.conv(x, channels, groups=groups, activation=draw(*FUSED), **draw.window(x))


def depthwise(net, draw):
    for window in (
        {"kernel": 3, "padding": 1, "stride": draw(1, 2)},
        {"kernel": 5, "padding": 2, "stride": draw(1, 2)},
        draw.window(net.input),
        draw.window(net.input),
    ):
        x = net.conv(net.input, max(draw.channels(), 2))
        yield net.conv(x, x.channels, groups=x.channels, activation=draw(*FUSED), **window)
    yield net.add(net.depthwise(x), x)


def pools_and_heads(net, draw):
    x = net.conv(net.input, draw(draw.channels(), 17 * draw.lanes))
    for kind in ("max", "max", "average"):
        kernel = draw((2, 2), (3, 3), (4, 5))
        padding = (kernel[0] - 1, kernel[1] - 1, draw(0, 1), draw(0, 1))
        stride = draw((1, 1), (2, 2), (3, 2))
        yield net.apply(
            ops.Pool(kind, kernel, stride, padding, draw(True, False), draw(True, False)), x
        )
    x = net.squeeze_excite(x, draw.size(3, 20), activation=RELU, gate=draw(HARD_SIGMOID, SIGMOID))
    yield x
    yield net.softmax(net.linear(net.global_average_pool(x), draw.channels() + draw(0, 200)))
    yield net.linear(net.conv(x, 3), draw.channels(), activation=draw(*FUSED))


def arithmetic(net, draw):
    x = net.conv(net.input, draw.channels())
    for _ in range(4):
        yield net.activate(
            net.dropout(net.add(x, x, activation=RELU6) if draw(0, 1) else x, 0.1),
            draw(*ACTIVATIONS),
        )
        other = net.constant(draw.random.uniform(0.5, 2, [draw(1, size) for size in x.shape]))
        kind = draw("subtract", "multiply", "divide", "maximum", "minimum", "prelu")
        yield net.apply(ops.Binary(kind, draw(None, RELU)), x, other)
    yield net.batch_norm(net.flatten(net.input))
    yield net.softmax(x, draw(0, 1, 2))
    yield net.apply(ops.LocalResponseNorm(draw(3, 4, 5), 0.3, draw(0.5, 0.75, 1.25)), x)


def movement(net, draw):
    parts = [net.conv(net.input, 2 * draw.size(1, 2 * draw.lanes)) for _ in range(3)]
    x = net.concat(parts[0], net.concat(parts[1], parts[2]), parts[0])
    yield net.conv(x, 5, 3, padding=1)
    yield net.depthwise(parts[1])
    yield net.conv(net.apply(ops.Slice(0, 1, x.channels - draw(0, 2)), x), 6, 3, padding=1)
    yield net.apply(ops.ChannelShuffle(draw(2, x.channels // 2)), x)
    axis = draw(0, 1, 2)
    yield net.apply(ops.Slice(axis, 0, x.shape[axis], 2), net.concat(x, x, axis=axis))
    yield net.apply(ops.Pad((draw(0, 2), 1, 0), (1, 0, 2), draw(0.0, 0.5)), parts[0])
    rows = net.apply(
        ops.Reshape((int(np.prod(x.shape)) // 2, 2)), net.apply(ops.Transpose((1, 2, 0)), x)
    )
    yield net.softmax(net.concat(rows, rows, axis=draw(0, 1)), 1)
    yield net.apply(ops.Reshape(x.shape[::-1]), x)
    yield net.apply(
        ops.Transpose((3, 1, 0, 2)), net.apply(ops.Reshape((2, x.channels // 2, *x.shape[1:])), x)
    )
    for mode in ("nearest", "linear"):
        size = draw.size(1, 20), draw.size(1, 20)
        step = x.shape[1] / size[0], x.shape[2] / size[1]
        yield net.apply(ops.Resize(size, mode, (step[0] / 2 - 0.5, 0.0), step), draw(x, parts[1]))


def chain_of_blocks(net, draw):
    x = net.conv(net.input, draw.channels(), 3, padding=1, activation=RELU6)
    x = net.conv(net.depthwise(x, stride=draw(1, 2), activation=RELU6), draw.channels())
    wide = net.conv(x, draw.channels(), activation=HARD_SWISH)
    x = net.add(net.conv(net.depthwise(wide, draw(3, 5), activation=RELU), x.channels), x)
    x = net.max_pool(net.conv(x, draw.lanes, **draw.window(x)), 3, stride=2, padding=(2, 2, 1, 1))
    yield net.conv(x, 7, stride=draw(1, 2), padding=draw(0, 1))


def check(graph, target, threads=1):
    batch = batch_for(graph, 1)
    results = Compiled(graph, target, threads).run(batch)
    for name, result, expected in zip(
        graph.outputs, results, reference.run(graph, batch), strict=True
    ):
        tolerance = 0 if graph.is_quantized else 2e-5 * np.abs(expected).max()
        np.testing.assert_allclose(
            result, expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=name
        )


def drawn_graph(layers, target, precision, seed, heights=(3, 9)):
    draw = Draw([seed, *f"{target.name} {precision}".encode()], target.lanes)
    net = Builder(
        (draw(1, 3, 3, 4, 6), draw.size(*heights), draw(4, 7, 14, draw.size(4, 37))), seed
    )
    graph = as_if_trained(net.build(*layers(net, draw)), seed)
    if precision == "int8":
        graph = quantized_at_random(graph, batch_for(graph, 1), draw.random)
    return graph, draw


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize(
    "layers", [pointwise, full_and_grouped, depthwise, pools_and_heads, arithmetic, movement]
)
def test_kernels_equal_the_reference(layers, target, precision, seed, monkeypatch):
    monkeypatch.setattr(fusion, "LEAST_TASK", 1)
    graph, draw = drawn_graph(layers, target, precision, seed)
    check(graph, target, threads=draw(1, 1, 2, 3))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_layers_fused_by_rows_equal_the_reference(target, precision, seed, monkeypatch):
    graph, draw = drawn_graph(chain_of_blocks, target, precision, seed, heights=(9, 30))
    for name, value in (("LARGE_TENSOR", 0), ("LEAST_TASK", 1), ("HANDOVER_CYCLES", 1000)):
        monkeypatch.setattr(fusion, name, value)
    monkeypatch.setattr(fusion, "BAND_BYTES", draw(1, 10_000, 50_000))
    check(graph, target, threads=draw(1, 2, 5))


@pytest.mark.parametrize("size", filters.SIZES)
def test_winograd_equals_the_reference(target, size, monkeypatch):
    def layers(net, draw):
        x = net.conv(net.input, max(draw.channels(), draw.lanes))
        y = net.conv(x, draw.lanes + draw(0, 3), 3, padding=(1, 2, 0, 2), activation=draw(*FUSED))
        yield net.concat(y, net.conv(y, 2 * draw.lanes, 3, padding=1))
        yield net.add(net.conv(x, x.channels, 3, padding=1), x, activation=RELU)

    graph, draw = drawn_graph(layers, target, "float32", size, heights=(3, 30))
    monkeypatch.setattr(filters, "SIZES", (size,))
    monkeypatch.setattr(filters, "_work", lambda layers: -len(layers))
    monkeypatch.setattr(fusion, "LEAST_TASK", 1)
    monkeypatch.setattr(fusion, "LARGE_TENSOR", draw(0, 0, 10**9))
    monkeypatch.setattr(fusion, "BAND_BYTES", 1)
    monkeypatch.setattr(fusion, "HEAVY_WEIGHTS", 10**6)
    monkeypatch.setattr(fusion, "HANDOVER_CYCLES", draw(-1000, 1000, 1000))
    check(graph, target, threads=draw(1, 2, 3))


def test_skipping_zero_inputs_equals_the_reference(target, monkeypatch):
    def layers(net, draw):
        x = net.linear(net.input, draw.size(2049, 2100), activation=RELU)
        yield net.linear(net.linear(x, draw.channels(), activation=RELU), 1)

    monkeypatch.setattr(filters, "STREAMED_BYTES", 0)
    check(drawn_graph(layers, target, "float32", 0)[0], target, threads=2)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    "pair", [(127, 127), (-127, -127), (64, 64), (-64, -64), (65, 64), (16, 16)]
)
def test_the_largest_products_do_not_saturate(target, pair, groups):
    """[255, 255] . [127, 127] is 64770, and 16-bit sums are used only where they are safe."""
    net = Builder((2, 2, 4))
    graph = net.build(net.conv(net.input, 2, (2, 4), groups=groups, bias=False))
    source, layer = graph.nodes
    weight = np.broadcast_to(
        np.int8(pair).reshape((2, 1, 1) if groups == 1 else (2, 1)), layer.weights["weight"].shape
    )
    nodes = (
        replace(source, quantization=Quantization.uniform(1, 0, 2)),
        replace(layer, weights={"weight": weight, "scale": np.ones(2, np.float32)}),
    )
    (result,) = Compiled(replace(graph, nodes=nodes), target).run(
        np.full((1, 2, 2, 4), 255, np.float32)
    )
    assert result.ravel().tolist() == [255 * sum(pair) * 8 // groups] * 2


def test_values_out_of_range_quantise_alike(target):
    net = Builder((3, 2, 16))
    graph = net.build(net.input)
    graph = replace(
        graph, nodes=(replace(graph.nodes[0], quantization=Quantization.uniform(0.5, 100, 3)),)
    )
    batch = np.resize(np.float32([np.inf, -np.inf, np.nan, 3e9, -3e9, 0.25, 0.75]), (1, 3, 2, 16))
    (result,) = Compiled(graph, target).run(batch)
    np.testing.assert_array_equal(
        result, np.resize([77.5, -50, 77.5, 77.5, -50, 0, 1], batch.shape)
    )
