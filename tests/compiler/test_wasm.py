"""What is particular to WebAssembly. test_kernels.py covers it as it does every target."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.int8_graphs import quantized_at_random
from support.machines import Compiled
from support.random_graphs import as_if_trained, batch_for

from falconet import zoo
from falconet.compiler import backend, pipeline
from falconet.compiler.kernels import short_dense
from falconet.compiler.options import Options
from falconet.compiler.plan import filters
from falconet.compiler.targets import choose_target
from falconet.compiler.targets.wasm import WASM
from falconet.errors import FalconetError
from falconet.graph import RELU6, Builder, Quantization, reference
from falconet.graph.fixed_point import fixed_point
from falconet.quantization import quantize_graph, synthetic_calibration


def int8(graph):
    return quantize_graph(graph, synthetic_calibration(graph))


def assert_same_bits(graph, batch):
    results = Compiled(graph, WASM).run(batch)
    for result, expected in zip(results, reference.run(graph, batch), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_it_is_not_offered_for_this_process():
    with pytest.raises(FalconetError, match="cannot run the target 'wasm'") as refusal:
        choose_target("wasm")
    assert "wasm" not in str(refusal.value).split("choose from")[1]


@pytest.mark.parametrize(
    ("precision", "multiply", "multiplies", "loads"),
    [("int8", "i32x4.dot_i16x8_s", 4, 8), ("float32", "f32x4.mul", 8, 6)],
)
def test_the_pointwise_loop_only_loads_multiplies_and_adds(precision, multiply, multiplies, loads):
    net = Builder((192, 14, 14))
    graph = net.build(net.conv(net.conv(net.input, 192, activation=RELU6), 64))
    functions, _ = pipeline.generate(int8(graph) if precision == "int8" else graph, Options(WASM))
    assembly = backend.assembly(WASM, functions)
    innermost = re.findall(r"\tloop\b((?:(?!\tloop\b).)*?)\tend_loop", assembly, re.DOTALL)
    loop = max((x for x in innermost if "load32_splat" in x), key=lambda x: x.count(multiply))
    assert (loop.count(multiply), loop.count(".load")) == (multiplies, loads)
    assert not re.search("shuffle|extend|store|i64", loop)
    # Offsets are part of the loads, so only the cursors are added to.
    assert loop.count("i32.add") <= 5
    assert "relaxed" not in assembly


def test_int8_weights_stay_bytes_and_no_lane_is_shifted_alone():
    graph = int8(zoo.build("mobilenet_v2", imgsz=32, seed=0))
    functions, program = pipeline.generate(graph, Options(WASM))
    weights = sum(node.weights["weight"].size for node in graph.nodes if node.is_integer)
    assert program.constants.size < 1.15 * weights
    assert "i32x4.extract_lane" not in backend.assembly(WASM, functions)


@pytest.mark.parametrize("groups", [1, 32])
def test_channels_whose_shifts_lie_far_apart_are_exact(groups):
    """As where some of a layer's channels have died, and their scales are tiny."""
    random, net = np.random.default_rng(groups), Builder((32, 5, 6))
    graph = net.build(net.conv(net.input, 32, 3, groups=groups))
    source, layer = graph.nodes
    weight = random.integers(-127, 128, layer.weights["weight"].shape).astype(np.int8)
    weight[:2], weight[2:4] = 127, -127
    scale = np.float32(2.0 ** -np.resize([3, 12, 4, 22, 8, 10, 14, 17, 26, 9, 11], 32))
    nodes = (
        replace(source, quantization=Quantization.uniform(1, 128, 32)),
        replace(
            layer,
            weights={"weight": weight, "scale": scale},
            quantization=Quantization.uniform(1, 3, 32),
        ),
    )
    assert np.ptp(fixed_point(nodes[1]).shift) > 20
    batch = random.integers(-128, 128, (1, 32, 5, 6)).astype(np.float32)
    batch[..., :3, :3], batch[..., :3, 3:] = 127, -128
    assert_same_bits(replace(graph, nodes=nodes), batch)


@pytest.mark.parametrize("deepest", [0, short_dense.DEEPEST_FILTER])
def test_filters_up_to_the_deepest_and_beyond_are_exact(deepest, monkeypatch):
    """The deepest must fit the stack, over several batches; deeper ones take the plain kernel."""
    monkeypatch.setattr(filters, "DEEPEST_FILTER", deepest)
    net = Builder((short_dense.DEEPEST_FILTER // 4 if deepest else 21, 4, 6))
    graph = as_if_trained(net.build(net.conv(net.input, 11, 2)), 0)
    batch = batch_for(graph, 1)
    assert_same_bits(quantized_at_random(graph, batch, np.random.default_rng(0)), batch)
