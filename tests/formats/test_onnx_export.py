"""The written network in ONNX Runtime, and read back by the importer."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from compiler import test_kernels as drawn
from support.int8_graphs import quantized_at_random
from support.random_graphs import as_if_trained, batch_for, single

from falconet.compiler.targets import TARGETS
from falconet.deploy.onnx_check import Inspector, check_layers
from falconet.formats.onnx_export.model import bare_network
from falconet.formats.onnx_file import read_onnx
from falconet.graph import RELU, RELU6, Builder, ModelSpec, Quantization, ops, reference
from falconet.graph.anchors import AnchorGrid
from falconet.quantization import calibrate, quantize_graph

LAYERS = [
    drawn.pointwise,
    drawn.full_and_grouped,
    drawn.depthwise,
    drawn.pools_and_heads,
    drawn.arithmetic,
    drawn.movement,
    drawn.chain_of_blocks,
]


def written_for(graph):
    written = bare_network(ModelSpec("test", graph))
    onnx.checker.check_model(written.model, full_check=True)
    return written


def run(written, x, optimised_path=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(optimised_path)
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(written.model.SerializeToString(), options)
    return session.run(None, {"input": x})


def check_each_layer(graph):
    written, feed = written_for(graph), {"input": batch_for(graph, 1)}
    check_layers(written, feed | Inspector(written, every_layer=True)(feed))


def assert_close(results, expected, share=1e-4):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=share * np.abs(wanted).max())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("layers", LAYERS)
def test_float_layers_equal_the_reference(layers, seed):
    graph, _ = drawn.drawn_graph(layers, TARGETS["sse2"], "float32", seed)
    x = batch_for(graph, 1)
    assert_close(run(written_for(graph), x), reference.run(graph, x))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("layers", LAYERS)
def test_int8_layers_with_scales_by_channel_equal_the_reference(layers, seed):
    check_each_layer(drawn.drawn_graph(layers, TARGETS["sse2"], "int8", seed)[0])


@pytest.mark.parametrize("activation", drawn.ACTIVATIONS)
def test_every_activation(activation):
    graph = single(ops.Activate(activation), (2, 5, 5))
    x = 3 * batch_for(graph, 1)
    assert_close(run(written_for(graph), x), reference.run(graph, x))


def two_stages():
    net = Builder((3, 48, 64))
    x = net.conv(net.input, 6, 8, stride=8, activation=RELU)
    anchors = (AnchorGrid((6, 8), (4, 4), (8, 8), ((16, 16), (30, 20))),)
    scores, offsets = (net.rows([net.conv(x, 2 * width)], width) for width in (2, 4))
    regions = net.proposals(scores, offsets, anchors, candidates=60, count=50, iou=0.4)
    pooled = net.roi_pool(x, regions, (2, 3), 1 / 8)
    hidden = net.conv(pooled, 9, activation=RELU)
    others = net.conv(pooled, 2, (3, 1)), net.rows([pooled, net.add(hidden, hidden)], 3)
    return as_if_trained(net.build(net.rows([net.conv(hidden, 3)], 3), regions, *others))


def test_proposals_and_pooled_regions_equal_the_reference():
    graph = two_stages()
    expected = reference.run(graph, x := batch_for(graph, 1))
    assert 5 < expected[1][0].any(axis=1).sum() < 50
    assert_close(run(written_for(graph), x), expected)
    for seed in range(4):
        small = quantized_at_random(graph, x, np.random.default_rng(seed))
        nodes = (
            replace(node, quantization=None) if isinstance(node.op, ops.Proposals) else node
            for node in small.nodes
        )
        check_each_layer(replace(small, nodes=tuple(nodes)))


def separable_int8():
    """A depthwise layer whose input's scales differ by channel, as the quantiser leaves them."""
    net = Builder((3, 16, 16))
    x = net.conv(net.conv(net.input, 64, 3, activation=RELU6), 32, activation=RELU6)
    x = net.conv(net.depthwise(x, activation=RELU6), 16, activation=RELU)
    graph = as_if_trained(net.build(net.linear(net.global_average_pool(x), 10)))
    return quantize_graph(graph, calibrate(graph, np.split(batch_for(graph, 8), 8)), None)


def test_scales_by_channel_fold_away_so_that_every_convolution_runs_in_int8(tmp_path):
    graph = separable_int8()
    assert any(np.ptp(node.quantization.scale) for node in graph.nodes if node.quantization)
    x = batch_for(graph, 1)
    assert_close(run(written_for(graph), x, tmp_path / "a.onnx"), reference.run(graph, x), 0.02)
    kinds = Counter(node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node)
    assert kinds["QLinearConv"] == 4


def test_the_largest_products_do_not_saturate():
    weights = {"weight": np.full((16, 32, 1, 1), 127, np.int8), "scale": np.full(16, 1e-4, "f4")}
    source, layer = single(ops.Conv(), (32, 4, 4), weight=np.ones((16, 32, 1, 1), "f4")).nodes
    nodes = (
        replace(source, quantization=Quantization.uniform(1, 0, 32)),
        replace(layer, weights=weights, quantization=Quantization.uniform(1, 0, 16)),
    )
    graph = replace(single(ops.Conv(), (32, 4, 4), **layer.weights), nodes=nodes)
    (result,) = run(written_for(graph), np.full((1, 32, 4, 4), 255, np.float32))
    assert (result == round(255 * 127 * 32 * 1e-4)).all()


@pytest.mark.parametrize("layers", LAYERS)
def test_the_importer_reads_the_float_network_back(layers, tmp_path):
    for seed in range(3):
        graph, _ = drawn.drawn_graph(layers, TARGETS["sse2"], "float32", seed)
        onnx.save(written_for(graph).model, tmp_path / "a.onnx")
        again, x = read_onnx(tmp_path / "a.onnx", None).graph, batch_for(graph, 1)
        assert_close(reference.run(again, x), reference.run(graph, x))


def test_the_importer_reads_int8_back_as_int8(tmp_path):
    graph = separable_int8()
    onnx.save(written_for(graph).model, tmp_path / "a.onnx")
    again, x = read_onnx(tmp_path / "a.onnx", None).graph, batch_for(graph, 1)
    assert sum(node.is_integer for node in again.nodes) == 5
    assert_close(reference.run(again, x), reference.run(graph, x), 0.02)
