"""Random dropping changes single photos, and nothing on average."""

import torch

from falconet.graph import Builder
from falconet.training.dropping import Dropping
from falconet.training.module import GraphModule


def test_branches_and_features_are_dropped_without_bias():
    net = Builder((4, 3, 3))
    x = net.add(net.input, net.conv(net.input, 4))
    graph = net.build(net.linear(net.global_average_pool(x), 2, name="head"))
    dropping, module = Dropping(graph, graph["head"].inputs[0]), GraphModule(graph)
    factors = dropping.factors([(0, index) for index in range(4000)])
    assert factors.shape == (4000, 1 + 4)
    assert torch.equal(dropping.factors([(0, 7)])[0], factors[7])
    batch, stand_ins = torch.ones(4000, 4, 3, 3), dropping.stand_ins(factors)
    summed, logits = module(batch, [x.name, "head"], stand_ins)
    assert torch.equal((summed == batch).flatten(1).all(1), factors[:, 0] == 0)
    torch.testing.assert_close(logits.mean(0), module(batch[:1])[0][0], atol=0.1, rtol=0.05)
