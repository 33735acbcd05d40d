"""From the same weights, the zoo's graphs compute what timm's and torchvision's networks do."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from support.checkpoints import arrays, settle
from support.engines import assert_close, normal

from falconet import zoo
from falconet.errors import FalconetError
from falconet.graph import Builder, reference
from falconet.zoo.layers import adaptive_average_pool
from falconet.zoo.pretrained import with_checkpoint


@pytest.mark.parametrize(
    ("name", "theirs", "width"),
    [
        ("mobilenet_v1", "mobilenetv1_125", 1.25),
        ("mobilenet_v2", "mobilenetv2_035", 0.35),
        ("mobilenet_v2", "mobilenetv2_140", 1.4),
        ("mobilenet_v3_small", "mobilenetv3_small_050", 0.5),
        ("mobilenet_v3_small", "mobilenetv3_small_075", 0.75),
        ("mobilenet_v3_large", "mobilenetv3_large_075", 0.75),
    ],
)
def test_other_widths_and_sizes_match_timm(name, theirs, width):
    torch.manual_seed(0)
    size = (67, 96)
    module, x = settle(timm.create_model(theirs, num_classes=10), size), normal(1, 3, *size)
    graph = zoo.build(name, width=width, imgsz=size, classes=10, seed=None)
    graph = with_checkpoint(graph, arrays(module), zoo.PRETRAINED[name].renames, theirs)
    with torch.no_grad():
        assert_close(reference.run(graph, x), [module(torch.from_numpy(x)).numpy()])


def test_googlenets_auxiliary_heads_match_torchvision():
    torch.manual_seed(0)
    size = (96, 112)
    module = settle(torchvision.models.googlenet(num_classes=10, init_weights=False), size)
    graph = zoo.build("googlenet", imgsz=size, classes=10, seed=None)
    graph = with_checkpoint(graph, arrays(module), zoo.PRETRAINED["googlenet"].renames, "test")
    x = normal(1, 3, *size)
    ours = {node.name: values for node, values in reference.trace(graph, x)}
    # Only the top module is told that it is training, so dropout and batch norm stay as they are.
    module.training = True
    with torch.no_grad():
        theirs = module(torch.from_numpy(x))
    assert_close(
        [ours[name] for name in graph.outputs + graph.auxiliary_outputs],
        [theirs.logits.numpy(), theirs.aux_logits1.numpy(), theirs.aux_logits2.numpy()],
    )


@pytest.mark.parametrize("size", [(7, 7), (14, 21), (1, 3), (5, 10), (13, 7)])
def test_adaptive_pooling_matches_pytorch(size):
    net, x = Builder((2, *size)), normal(1, 2, *size)
    ours = reference.run(net.build(adaptive_average_pool(net, net.input, 7)), x)
    assert_close(ours, [torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(x), 7).numpy()])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc.bias": None}, r"has no fc.bias of shape \(2,\)"),
        ({"fc.weight": np.ones((3, 2))}, r"has no fc.weight of shape \(2, 3\)"),
        ({"fc2.weight": np.ones((2, 2))}, "has fc2.weight, for which the network has no place"),
    ],
)
def test_a_checkpoint_of_another_layout_is_refused(changes, message):
    net = Builder((3,), seed=None)
    graph = net.build(net.linear(net.input, 2, name="fc"))
    tensors = {"fc.weight": np.ones((2, 3)), "fc.bias": np.ones(2)} | changes
    with pytest.raises(FalconetError, match=message):
        with_checkpoint(graph, {k: v for k, v in tensors.items() if v is not None}, (), "test")


def test_imagenets_classes_are_in_the_published_order():
    labels, ids = zoo.imagenet_classes()
    assert list(labels) == torchvision.models.AlexNet_Weights.DEFAULT.meta["categories"]
    assert list(ids) == timm.data.ImageNetInfo().label_names()
    assert len(set(labels)) == 1000
