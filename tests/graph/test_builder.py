import numpy as np
import pytest

from falconet.errors import GraphError
from falconet.graph import RELU, Builder, costs, ops


def test_names_carry_their_scopes_and_never_clash():
    net = Builder((3, 8, 8))
    with net.scope("block"):
        x = net.conv(net.conv(net.input, 4), 4, norm=ops.BatchNorm(), activation=RELU)
    names = [node.name for node in net.build(net.conv(x, 4)).nodes]
    block = ["block.conv", "block.conv_2", "block.conv_2.norm", "block.conv_2.activation"]
    assert names == ["input", *block, "conv"]


@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (2, 1), (3, 2), ((1, 7), 1), (4, 3)])
def test_same_padding_keeps_the_size(kernel, dilation):
    net = Builder((3, 9, 10))
    assert net.conv(net.input, 5, kernel, padding="same", dilation=dilation).shape == (5, 9, 10)


def test_weights_follow_the_seed():
    def weight(seed):
        net = Builder((16,), seed)
        return net.build(net.linear(net.input, 4, name="layer"))["layer"].weights["weight"]

    assert np.array_equal(weight(1), weight(1))
    assert not np.array_equal(weight(1), weight(2))
    assert weight(None).strides == (0, 0)


def test_a_mistake_is_reported_at_the_call_that_makes_it():
    net = Builder((3, 4, 4))
    with pytest.raises(GraphError, match=r"layer 'wide'.*use a larger image"):
        net.conv(net.input, 8, 5, name="wide")
    with pytest.raises(GraphError, match="cannot add the shapes"):
        net.add(net.input, net.conv(net.input, 8))


def test_batch_norm_statistics_are_not_parameters():
    net = Builder((4, 8, 8))
    graph = net.build(net.conv(net.input, 6, 3, stride=2, groups=2, norm=ops.BatchNorm()))
    assert costs.parameters(graph) == 6 * 2 * 9 + 6 * 2
    assert costs.mult_adds(graph) == 6 * 2 * 9 * 3 * 3
