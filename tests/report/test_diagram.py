from itertools import combinations

import numpy as np
import pytest
from support.random_graphs import random_graph

import falconet
from falconet.report.diagram import BOX_WIDTH, lay_out


def with_constants():
    net = falconet.Builder((2, 4, 4))
    scale, unread = net.constant(np.ones((2, 1, 1))), net.constant(np.ones((3,)))
    return net.build(net.multiply(net.conv(net.conv(net.input, 2), 2), scale), unread)


MODELS = ["googlenet", "mobilenet_v3_small", "resnet18", "squeezenet1_0_bypass", with_constants()]


@pytest.mark.parametrize("model", [*MODELS, *map(random_graph, range(15))])
def test_every_layer_and_connection_is_drawn_and_nothing_overlaps(model):
    layers = falconet.inspect(model).layers
    blocks = lay_out(layers)
    assert sorted(box.layer.name for x in blocks for box in x.boxes) == sorted(
        layer.name for layer in layers
    )
    # Follow each line down from its layer, row by row.
    above = {}
    for block in blocks:
        for y in sorted({box.y for box in block.boxes}):
            boxes = [box for box in block.boxes if box.y == y]
            links = [link for link in block.links if link.y == y]
            for box in boxes:
                arriving = [link for link in links if abs(link.x - box.x) < BOX_WIDTH / 2]
                assert sorted(above[link.start] for link in arriving) == sorted(box.layer.inputs)
                assert not any(link.is_lane for link in arriving)
            assert all(abs(a.x - b.x) > BOX_WIDTH for a, b in combinations(boxes, 2))
            lanes = {link.x: above[link.start] for link in links if link.is_lane}
            above = lanes | {box.x: box.layer.name for box in boxes}


def test_inception_branches_stand_side_by_side_in_order():
    blocks = lay_out(falconet.inspect("googlenet").layers)
    module = next(x for x in blocks if x.boxes[0].layer.name.startswith("inception3a"))
    x = {box.layer.name.removeprefix("inception3a."): box.x for box in module.boxes}
    assert x["1x1"] < x["3x3"] < x["concat"] < x["5x5"] < x["pool_projection"]
    assert (x["3x3_reduce"], x["max_pool"]) == (x["3x3"], x["pool_projection"])


def test_mobilenet_is_one_straight_line_with_ten_residuals_beside_it():
    blocks = lay_out(falconet.inspect("mobilenet_v2").layers)
    assert {box.x for block in blocks for box in block.boxes} == {0}
    assert sum(any(link.is_lane for link in block.links) for block in blocks) == 10
