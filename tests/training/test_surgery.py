"""New heads, the cut above the early layers, and thin networks from wide ones."""

from dataclasses import replace

import numpy as np
import pytest
from support.random_graphs import as_if_trained, batch_for

from falconet.graph import RELU, Builder, ops, reference
from falconet.graph.verifier import verify
from falconet.training import surgery
from falconet.training.recipe import growing_sizes
from falconet.training.thinning import thinned
from falconet.zoo import NETWORKS, PRETRAINED, build


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_takes_new_heads_and_a_cut(name):
    graph = surgery.with_new_heads(build(name, seed=None), 3)
    heads = graph.outputs + graph.auxiliary_outputs
    assert [graph.shapes[head] for head in heads] == [(3,)] * (3 if "googlenet" in name else 1)
    early, body = surgery.split(graph, surgery.early_layers_end(graph))
    assert 12 <= body.input_shape[1] <= 28
    assert body.output_shapes == [(3,)]
    assert surgery.join(early, body).nodes == graph.nodes


def test_images_grow_only_where_the_layers_allow():
    sizes = {
        name: [size[0] for _, size in growing_sizes(build(name, seed=None))]
        for name in ("mobilenet_v2", "vgg16")
    }
    assert sizes == {"mobilenet_v2": [128, 160, 192], "vgg16": [224, 224, 224]}


@pytest.mark.parametrize("width", [0.25, 0.6])
@pytest.mark.parametrize("name", [name for name in PRETRAINED if name != "vgg19"])
def test_every_pretrained_layout_can_be_thinned(name, width):
    # The large fully connected layers are slow to draw at their whole width.
    whole = 0.1 if name in ("alexnet", "vgg16", "resnet50") else 1
    thin = build(name, width=whole * width, classes=4, seed=None)
    result = thinned(build(name, width=whole, classes=4), thin)
    verify(result)
    assert result.shapes == thin.shapes


def block(channels):
    net, norm = Builder((3, 4, 4)), ops.BatchNorm()
    x = net.conv(net.input, channels, norm=norm, activation=RELU, name="stem")
    x = net.add(x, net.conv(x, channels, norm=norm, activation=RELU, name="branch"))
    x = net.concat(x, net.conv(x, channels, norm=norm, activation=RELU, name="side"))
    return net.build(net.linear(x, 5))


def test_thinning_drops_the_channels_that_say_nothing():
    wide, nodes = as_if_trained(block(8)), []
    dead = {"stem": [0, 3, 4, 6], "branch": [0, 3, 4, 6], "side": [1, 2, 3, 7]}
    unread = {"branch": dead["stem"], "side": dead["stem"]}
    unread["linear"] = np.arange(256).reshape(16, 16)[[0, 3, 4, 6, 9, 10, 11, 15]].ravel()
    for node in wide.nodes:
        weights = {role: values.copy() for role, values in node.weights.items()}
        if node.name.endswith(".norm"):
            weights["bias"][dead[node.name.removesuffix(".norm")]] = -50
        elif node.name in unread:
            weights["weight"][:, unread[node.name]] *= 1e-3
        nodes.append(replace(node, weights=weights))
    wide = replace(wide, nodes=tuple(nodes))
    batch = batch_for(wide)
    ours, expected = (reference.run(graph, batch)[0] for graph in (thinned(wide, block(4)), wide))
    np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)
