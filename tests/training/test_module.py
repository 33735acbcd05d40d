"""The torch module means what the graph means, and hands its weights back."""

from typing import get_args

import numpy as np
import pytest
import torch
from support.random_graphs import batch_for, random_graph, single
from support.training import small_model, weights_of

from falconet.graph import HARD_SIGMOID, RELU, RELU6, Activation, Builder, ops, reference
from falconet.graph.activations import ActivationKind, BinaryKind
from falconet.graph.anchors import AnchorGrid
from falconet.training.module import GraphModule

IMAGE = (6, 7, 9)
FILTER = np.random.default_rng(0).normal(size=(6, 3, 3, 2)).astype(np.float32)
ACTIVATIONS = [
    *(Activation(kind, slope=0.2, offset=0.4) for kind in get_args(ActivationKind)),
    *(RELU, RELU6, HARD_SIGMOID, Activation("clip", high=0.3)),
]
OPERATIONS = [
    *map(ops.Activate, ACTIVATIONS),
    *(
        ops.Pool(kind, (3, 2), (2, 2), padding, ceil_mode, count_padding)
        for kind, count_padding in (("max", False), ("average", False), ("average", True))
        for padding in ((1, 1, 1, 1), (0, 1, 2, 0), (2, 0, 2, 0))
        for ceil_mode in (False, True)
    ),
    ops.GlobalAveragePool(),
    ops.LocalResponseNorm(4, 0.3, 0.75, 2.0),
    ops.Softmax(1),
    ops.Dropout(0.5),
    ops.Slice(2, 1, 8, 3),
    ops.Reshape((3, 2, 63)),
    ops.Transpose((2, 0, 1)),
    ops.ChannelShuffle(2),
    ops.Pad((1, 0, 2), (0, 3, 1), 0.5),
    ops.Resize((10, 5), "linear", (-0.15, 0.4), (0.7, 1.8)),
    ops.Resize((14, 18), "nearest", (0.0, 0.0), (0.5, 0.5)),
    ops.Resize((13, 17), "nearest", (0.0, 0.0), (0.5, 0.5)),
    ops.Rows(3),
]


def two_stages():
    net = Builder((4, 6, 8))
    grid = AnchorGrid((6, 8), (0.5, 0.5), (1.0, 1.0), ((2.0, 3.0), (4.0, 3.0)))
    scores, offsets = (net.rows([net.conv(net.input, 2 * each)], each) for each in (2, 4))
    regions = net.proposals(scores, offsets, [grid], candidates=30, count=25, iou=0.4)
    return net.build(net.roi_pool(net.input, regions, (2, 3), 1.0), regions)


GRAPHS = [
    two_stages(),
    *(single(op, IMAGE) for op in OPERATIONS),
    *(single(ops.Binary(kind, RELU6), IMAGE, (6, 1, 1)) for kind in get_args(BinaryKind)),
    single(ops.Concat(1), IMAGE, (6, 2, 9)),
    single(ops.Conv((2, 1), (0, 1, 2, 0), (1, 2), 2), IMAGE, weight=FILTER),
    single(ops.Conv(padding=(1, 0, 1, 1), groups=2, activation=RELU), IMAGE, IMAGE, weight=FILTER),
    *map(random_graph, range(10)),
]


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: type(graph.nodes[-1].op).__name__)
def test_the_module_equals_the_reference_and_has_finite_gradients(graph):
    batch = batch_for(graph)
    x = torch.tensor(batch, requires_grad=True)
    outputs = GraphModule(graph).eval()(x)
    for ours, expected in zip(outputs, reference.run(graph, batch), strict=True):
        np.testing.assert_allclose(ours.detach(), expected, rtol=1e-4, atol=1e-4)
    sum(output.sum() for output in outputs).backward()
    assert x.grad.isfinite().all()


def test_every_operation_is_covered():
    assert {type(node.op) for graph in GRAPHS for node in graph.nodes} == set(get_args(ops.AnyOp))


def test_weights_come_back_as_a_copy_and_the_original_is_untouched():
    graph = random_graph(1)
    before, module = weights_of(graph), GraphModule(graph)
    unchanged = module.to_graph()
    for parameter in module.parameters():
        parameter.detach().mul_(0.9)
    np.testing.assert_array_equal(weights_of(unchanged), before)
    np.testing.assert_array_equal(weights_of(graph), before)
    batch = batch_for(graph)
    expected = module.eval()(torch.tensor(batch))[0].detach()
    np.testing.assert_allclose(reference.run(module.to_graph(), batch)[0], expected, atol=1e-4)


def test_auxiliary_outputs_come_in_training_only():
    graph = random_graph(0)
    module, x = GraphModule(graph), torch.tensor(batch_for(graph))
    assert (len(module.train()(x)), len(module.eval()(x))) == (3, 2)


def test_settled_statistics_give_what_training_saw():
    graph = small_model().graph
    module, x = GraphModule(graph), torch.tensor(batch_for(graph, 4)) * 3 + 2
    seen = module.train()(x)[0]
    assert not torch.allclose(module.eval()(x)[0], seen, atol=1e-2)
    module.settle([x])
    torch.testing.assert_close(module.eval()(x)[0], seen)


def test_a_batch_norm_trains_as_pytorchs_does():
    net = Builder(IMAGE)
    graph = net.build(net.batch_norm(net.input))
    x = torch.tensor(batch_for(graph, 3))
    torch.testing.assert_close(GraphModule(graph).train()(x)[0], torch.nn.BatchNorm2d(6)(x))
