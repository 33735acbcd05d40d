"""Arm's inner loops hold the intended instructions, and no weights can overflow their shortcuts."""

from dataclasses import replace

import numpy as np
import pytest
from support.machines import Compiled

from benchmarks.arm.layers import compiled_layers
from benchmarks.arm.loops import loops
from benchmarks.arm.mca import CORES
from falconet.compiler import backend
from falconet.compiler.targets import TARGETS
from falconet.compiler.targets.base import fits_shorts
from falconet.graph import RELU6, Builder, Quantization, reference
from falconet.quantization import quantize_graph, synthetic_calibration
from falconet.runtime.peak import peak_loop

BY_TARGET = {core.target_name: core for core in CORES.values()}
# Some of MobileNetV2's: (inputs, outputs, side).
POINTWISE = [(144, 24, 56), (384, 96, 14), (960, 320, 7)]
# The most other instructions, for each multiply.
OVERHEAD = {"neon": 0.55, "neon-dot": 0.4, "neon-i8mm": 0.85, "armv7": 0.95}


def one_layer(precision, inputs, outputs, side, **window):
    net = Builder((inputs, side, side))
    graph = net.build(net.conv(net.conv(net.input, outputs, activation=RELU6, **window), 4))
    return quantize_graph(graph, synthetic_calibration(graph)) if precision == "int8" else graph


@pytest.fixture(scope="module", params=["int8", "float32"])
def pointwise(request):
    return request.param, [one_layer(request.param, *shape) for shape in POINTWISE]


@pytest.mark.parametrize("target", BY_TARGET)
def test_pointwise_loops_are_mostly_multiplies_and_never_spill(target, pointwise):
    precision, graphs = pointwise
    multiply = BY_TARGET[target].multiply(precision)
    for graph in graphs:
        layer = next(compiled_layers(graph, TARGETS[target]))
        inner = [loop for loop in layer.loops if loop.is_inner(multiply.pattern)]
        assert inner
        assert not any(loop.spills for loop in inner)
        busiest = max(inner, key=lambda loop: loop.runs)
        assert len(busiest.lines) <= busiest.count(multiply.pattern) * (1 + OVERHEAD[target])
        assert not busiest.count(r"v?dup|ld1r")
        # Tiles overlap a little at the end of the image, and no more is computed twice.
        done = sum(x.count(multiply.pattern) * x.runs for x in layer.loops) * multiply.mult_adds
        assert layer.mult_adds <= done <= layer.mult_adds * 1.15


@pytest.mark.parametrize("target", BY_TARGET)
def test_an_int8_depthwise_loop_neither_spills_nor_copies(target):
    graph = one_layer("int8", 32, 32, 28, kernel=3, padding=1, groups=32)
    layer = next(compiled_layers(graph, TARGETS[target]))
    loop = max(layer.loops, key=lambda loop: loop.runs)
    assert loop.count(r"sdot\s" if "dotprod" in TARGETS[target].features else r"[sv]mlal")
    assert loop.count(r"sqshl\s|vqshl")
    assert not loop.spills
    assert not loop.count(r"mov\s+v|vorr|v?neg")


@pytest.mark.parametrize(
    ("weights", "fits"),
    [
        ([127, 127, 1], True),
        ([-127, -127, -1], True),
        ([-127, -127, -2], False),
        ([127, 127, 3], False),
        ([64, 64, -64, -64], True),
        ([65, 65, -64, -64], False),
    ],
)
def test_which_weights_fit_16_bits(weights, fits):
    assert fits_shorts(np.int8([weights]), axis=1) == fits


@pytest.mark.parametrize("target", ["neon", "armv7"])
@pytest.mark.parametrize("size", [15, 16, 21, 22, 31, 32, 42, 43, 63, 64])
def test_every_length_of_chain_is_exact_at_its_limit(target, size):
    """These weights each just allow, or just rule out, a chain; the pixels are at both ends."""
    net = Builder((122, 4, 3))
    depthwise = net.conv(net.input, 122, 3, padding=1, groups=122, bias=False)
    graph = net.build(net.conv(net.input, 12, bias=False), depthwise)
    source, *layers = graph.nodes[:3]
    nodes = [replace(source, quantization=Quantization.uniform(1, 0, 122))]
    for layer in layers:
        weight = np.full(layer.weights["weight"].shape, size, np.int8)
        weight[::3] *= -1
        nodes.append(
            replace(layer, weights={"weight": weight, "scale": np.ones(len(weight), "f4")})
        )
    graph = replace(graph, nodes=tuple(nodes), outputs=tuple(x.name for x in layers))
    batch = np.zeros((1, 122, 4, 3), np.float32)
    batch[:, :, 2:] = 255
    results = Compiled(graph, TARGETS[target]).run(batch)
    for result, expected in zip(results, reference.run(graph, batch), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("target", ["neon", "neon-dot", "neon-i8mm"])
def test_the_peak_is_measured_with_the_kernels_own_multiply(target):
    multiply = BY_TARGET[target].multiply("int8")
    code, mult_adds = peak_loop(TARGETS[target], "int8")
    loop, _ = loops(backend.assembly(TARGETS[target], {"peak": code}), [1])
    assert loop.count(multiply.pattern) * multiply.mult_adds == mult_adds
    assert loop.count(multiply.pattern) > 0.9 * len(loop.lines)
