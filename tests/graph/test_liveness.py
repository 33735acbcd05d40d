import numpy as np
import pytest
from support.random_graphs import random_graph

from falconet.graph import Builder
from falconet.graph.liveness import activation_bytes, live_bytes


def test_a_residual_is_held_until_its_sum():
    net = Builder((2, 5, 5))
    wide = net.conv(net.input, 10, name="wide")
    narrow = net.conv(net.depthwise(wide), 2, name="narrow")
    graph = net.build(net.multiply(net.add(narrow, net.input), net.constant(np.ones((2, 1, 1)))))
    channels = {name: size // 100 for name, size in live_bytes(graph).items()}
    assert channels == {
        "input": 2,
        "wide": 12,
        "depthwise": 22,
        "narrow": 14,
        "add": 6,
        "constant": 2,
        "multiply": 4,
    }


@pytest.mark.parametrize("seed", range(20))
def test_live_bytes_are_all_that_is_made_and_still_needed(seed):
    graph = random_graph(seed)
    for index, node in enumerate(graph.nodes):
        needed = {node.name, *graph.outputs, *(x for n in graph.nodes[index:] for x in n.inputs)}
        held = [x for x in graph.nodes[: index + 1] if x.name in needed]
        assert live_bytes(graph)[node.name] == sum(activation_bytes(graph, x) for x in held)
