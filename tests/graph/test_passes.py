import numpy as np
import pytest
from support.engines import assert_close, kinds
from support.random_graphs import as_if_trained, batch_for, random_graph

from falconet import zoo
from falconet.graph import RELU, RELU6, Builder, costs, ops, reference
from falconet.graph.passes import for_inference
from falconet.graph.verifier import verify

SEEDS = range(120)


def structure(graph):
    return [(node.name, node.op, node.inputs) for node in graph.nodes], graph.outputs


def test_the_passes_keep_the_function():
    for seed in SEEDS:
        graph = random_graph(seed)
        fused, x = for_inference(graph), batch_for(graph)
        verify(fused)
        for ours, expected in zip(reference.run(fused, x), reference.run(graph, x), strict=True):
            np.testing.assert_allclose(ours, expected, 1e-3, 1e-4, err_msg=f"seed {seed}")


def test_running_the_passes_again_changes_nothing():
    fused = {seed: for_inference(random_graph(seed)) for seed in SEEDS}
    assert not [seed for seed, g in fused.items() if structure(for_inference(g)) != structure(g)]


def test_the_passes_leave_the_given_graph_alone():
    graph = random_graph(0)
    before = [{role: x.copy() for role, x in node.weights.items()} for node in graph.nodes]
    for_inference(graph)
    np.testing.assert_equal([dict(node.weights) for node in graph.nodes], before)


def test_padding_norm_residual_and_activation_become_one_convolution():
    net = Builder((4, 6, 6))
    x = net.apply(ops.Pad((0, 0, 1), (0, 2, 1)), net.input)
    x = net.conv(x, 4, 3, norm=ops.BatchNorm(), name="layer")
    graph = for_inference(net.build(net.dropout(net.activate(net.add(net.input, x), RELU), 0.1)))
    _, layer = graph.nodes
    assert (layer.name, layer.inputs) == ("layer", ("input", "input"))
    assert layer.op == ops.Conv(padding=(0, 1, 2, 1), activation=RELU)


def test_a_tensor_that_is_also_an_output_is_not_fused_away():
    net = Builder((4, 6, 6))
    x = net.conv(net.input, 4)
    assert kinds(for_inference(net.build(net.activate(x, RELU6), x))) == ["Conv", "Activate"]


def test_auxiliary_heads_are_neither_run_nor_counted():
    net = Builder((8,))
    graph = net.build(net.linear(net.input, 3), auxiliary=[net.linear(net.input, 100)])
    assert kinds(for_inference(graph)) == ["Linear"]
    assert (costs.parameters(graph), costs.mult_adds(graph)) == (27, 24)


@pytest.mark.parametrize("name", ["mobilenet_v2", "mobilenet_v3_small", "resnet18", "googlenet"])
def test_a_zoo_network_keeps_its_function_and_no_layer_that_could_fuse(name):
    graph = as_if_trained(zoo.build(name, width=0.25, imgsz=48, classes=10))
    fused, x = for_inference(graph), batch_for(graph, 1)
    assert not {"BatchNorm", "Activate", "Dropout"} & set(kinds(fused))
    assert ops.Binary("add") not in [node.op for node in fused.nodes]
    assert costs.mult_adds(fused) == costs.mult_adds(graph)
    assert_close(reference.run(fused, x), reference.run(graph, x))
