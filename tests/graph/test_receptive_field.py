"""Receptive fields, against the pixels that PyTorch's gradients reach and against known values."""

import itertools

import numpy as np
import pytest
import torch
import torchvision
from torch.nn import functional

from falconet import zoo
from falconet.graph import RELU, SIGMOID, Builder, ops
from falconet.graph.receptive_field import receptive_fields, sees_whole_image


def reached(value, image):
    """The height and width of the pixels on which one value depends."""
    (gradient,) = torch.autograd.grad(value, image, retain_graph=True)
    _, _, rows, columns = gradient.nonzero().T
    return int(rows.max() - rows.min() + 1), int(columns.max() - columns.min() + 1)


def last_field(graph):
    return [field for field in receptive_fields(graph).values() if field][-1]


@pytest.mark.parametrize(
    ("name", "size"),
    [("alexnet", 195), ("vgg16", 212), ("mobilenet_v1", 315), ("mobilenet_v2", 491)],
)
def test_known_fields(name, size):
    assert last_field(zoo.build(name, seed=None)) == (size, size)


@pytest.mark.parametrize("imgsz", [1, 32, 33, (64, 300)])
def test_the_field_does_not_depend_on_the_image(imgsz):
    assert last_field(zoo.build("mobilenet_v2", imgsz=imgsz, seed=None)) == (491, 491)


def test_three_3x3_layers_see_what_one_7x7_sees():
    net = Builder((3, 20, 20))
    small = net.conv(net.conv(net.conv(net.input, 3, 3), 3, 3), 3, 3)
    large = net.conv(net.input, 3, 7)
    fields = receptive_fields(net.build(small, large))
    assert fields[small.name] == fields[large.name] == (7, 7)


@pytest.mark.parametrize(
    ("name", "last"),
    [("resnet18", "layer4"), ("googlenet", "inception5b"), ("squeezenet1_1", "features")],
)
def test_zoo_networks_match_torchvisions_gradients(name, last):
    quick = {"init_weights": False, "aux_logits": False} if name == "googlenet" else {}
    network = torchvision.models.get_model(name, **quick).eval().requires_grad_(False)
    for module in list(network.modules()):
        # With positive weights, and averages for maxima, every pixel in the field has a gradient.
        if isinstance(module, torch.nn.Conv2d):
            module.weight.fill_(2 / module.weight[0].numel())
        for key, child in module.named_children():
            if isinstance(child, torch.nn.MaxPool2d):
                window = (child.kernel_size, child.stride, child.padding, child.ceil_mode)
                setattr(module, key, torch.nn.AvgPool2d(*window))
    maps = []
    getattr(network, last).register_forward_hook(lambda _, __, output: maps.append(output))
    image = torch.ones(1, 3, 640, 32, requires_grad=True)
    network(image)
    height, _ = reached(maps[0][0, :, maps[0].shape[2] // 2, 0].sum(), image)
    assert last_field(zoo.build(name, seed=None)) == (height, height)


def in_torch(graph, image):
    """Every tensor of a one-channel graph, with weights of one and averages for maxima."""
    values = {}
    for node in graph.nodes:
        inputs = [values[name] for name in node.inputs] or [image]
        x = inputs[0]
        match op := node.op:
            case ops.Conv():
                top, left, bottom, right = op.padding
                weight = torch.ones(node.weights["weight"].shape)
                x = functional.pad(x, (left, right, top, bottom))
                x = functional.conv2d(x, weight, None, op.stride, 0, op.dilation)
            case ops.Pool():
                x = functional.avg_pool2d(x, op.kernel, op.stride, op.padding[:2], op.ceil_mode)
            case ops.Binary():
                x = x + inputs[1]
            case ops.Concat():
                x = torch.cat(inputs, op.axis + 1)
            case ops.Slice():
                x = x.index_select(op.axis + 1, torch.arange(op.start, op.stop, op.step))
            case ops.Pad():
                x = functional.pad(x, (op.before[2], op.after[2], op.before[1], op.after[1]))
            case ops.Resize():
                mode = "nearest" if op.mode == "nearest" else "bilinear"
                x = functional.interpolate(x, op.size, mode=mode)
            case ops.Reshape():
                x = x.reshape(1, *op.shape)
            case ops.Transpose():
                x = x.permute(0, *(axis + 1 for axis in op.order))
        values[node.name] = x
    return values


def random_network(seed):
    random = np.random.default_rng(seed)
    net = Builder((1, 200, 200), seed=None)

    def pair(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    def same(x, channels=1):
        return net.conv(x, channels, pair(1, 4), dilation=pair(1, 2), padding="same")

    def doubled(x, mode, origin):
        size = (2 * x.shape[1], 2 * x.shape[2])
        return net.apply(ops.Resize(size, mode, (origin, origin), (0.5, 0.5)), x)

    def pixel_shuffle(x):
        _, height, width = x.shape
        x = net.apply(ops.Reshape((2, 2, height, width)), same(x, 4))
        x = net.apply(ops.Transpose((2, 0, 3, 1)), x)
        return net.apply(ops.Reshape((1, 2 * height, 2 * width)), x)

    layers = [
        lambda x: net.conv(x, 1, pair(1, 5), stride=pair(1, 2), padding=pair(0, 2)),
        lambda x: net.max_pool(x, pair(2, 3), stride=pair(1, 2), padding=1, ceil_mode=True),
        lambda x: net.add(same(x), same(same(x))),
        lambda x: same(net.concat(x, same(x), same(x))),
        # Two branches that look in opposite directions.
        lambda x: net.add(
            net.conv(x, 1, 3, padding=(2, 2, 0, 0)), net.conv(x, 1, 3, padding=(0, 0, 2, 2))
        ),
        lambda x: net.apply(ops.Slice(2, 1, x.shape[2], 2), x),
        lambda x: net.apply(ops.Pad((0, 1, 2), (0, 3, 0)), x),
        lambda x: net.apply(ops.Transpose((0, 2, 1)), x),
        lambda x: doubled(x, "nearest", 0.0),
        lambda x: doubled(x, "linear", -0.25),
        pixel_shuffle,
    ]
    x = net.conv(net.input, 1, 3, stride=2)
    for index in random.choice(len(layers), 3, replace=False):
        x = layers[index](x)
    return net.build(same(x))


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_match_gradients(seed):
    graph = random_network(seed)
    image = torch.ones(1, *graph.input_shape, requires_grad=True)
    output = in_torch(graph, image)[graph.outputs[0]][0, 0]
    # After upsampling, neighbouring positions see windows of different sizes.
    row, column = (size // 2 for size in output.shape)
    windows = [reached(output[row + step, column + step], image) for step in range(4)]
    assert last_field(graph) == tuple(map(max, zip(*windows, strict=True)))


@pytest.mark.parametrize("spelled_as_pool", [False, True])
def test_a_gate_from_the_whole_image_is_marked_and_leaves_the_window(spelled_as_pool):
    net = Builder((3, 8, 8))
    x = net.conv(net.input, 4, 3, padding=1)
    summary = net.average_pool(x, 8) if spelled_as_pool else net.global_average_pool(x)
    gate = net.conv(summary, 4, activation=SIGMOID)
    after = net.conv(net.multiply(gate, x), 4, (3, 1), activation=RELU)
    graph = net.build(after)
    fields = receptive_fields(graph)
    assert (fields[gate.name], fields[after.name]) == (None, (5, 3))
    assert sees_whole_image(graph) == {summary.name, gate.name, "multiply", after.name}


def test_constants_and_vectors_have_no_field():
    net = Builder((1, 4, 4))
    frame = net.constant(np.zeros((1, 2, 4)))
    x = net.conv(net.concat(frame, net.input, axis=1), 1, 3)
    assert list(receptive_fields(net.build(x)).values()) == [(1, 1), None, (1, 1), (3, 3)]
    net = Builder((5,))
    assert set(receptive_fields(net.build(net.softmax(net.input))).values()) == {None}


def test_a_detectors_joined_heads_keep_the_largest_field():
    net = Builder((3, 32, 32))
    maps = itertools.accumulate(
        range(3), lambda x, _: net.conv(x, 4, 3, stride=2, padding=1), initial=net.input
    )
    heads = [net.apply(ops.Transpose((1, 2, 0)), x) for x in list(maps)[1:]]
    rows = [net.apply(ops.Reshape((x.shape[0] * x.shape[1], 4)), x) for x in heads]
    assert last_field(net.build(net.softmax(net.concat(*rows), axis=1))) == (15, 15)
