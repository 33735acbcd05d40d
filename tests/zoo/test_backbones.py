"""Any classifier serves as a detector's backbone, at any size, with its own weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from support.checkpoints import settle
from support.engines import assert_close, export_onnx, normal

import falconet
from falconet import zoo
from falconet.api.load import load_spec
from falconet.errors import FalconetError
from falconet.graph import RELU, Builder, ModelSpec, Preprocessing, ops, reference
from falconet.zoo.backbone import Backbone
from falconet.zoo.detectors import DETECTORS, random_detector
from falconet.zoo.random_weights import random_model

STEPS = Preprocessing((120, 110, 100), (60, 60, 60), bgr=True)


def maps_at(backbone, size, strides):
    net = backbone.builder(size, seed=0)
    return net.build(*(feature.tensor for feature in backbone.attach(net, strides)))


@pytest.mark.parametrize("size", [(64, 96), (75, 133)])
@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_every_map_covers_the_whole_input(name, size):
    graph = maps_at(Backbone(random_model(name, seed=None)), size, [4, 8, 16])
    cells = [tuple(-(-side // stride) for side in size) for stride in (4, 8, 16)]
    assert [shape[1:] for shape in graph.output_shapes] == cells


@pytest.mark.parametrize(
    ("name", "wide", "channels"),
    [
        ("mobilenet_v1", False, [256, 512, 1024]),
        ("mobilenet_v2", False, [32, 96, 320]),
        ("mobilenet_v2", True, [192, 576, 1280]),
        ("resnet50", False, [512, 1024, 2048]),
        ("googlenet", False, [480, 832, 1024]),
    ],
)
def test_the_maps_are_those_that_published_detectors_use(name, wide, channels):
    graph = maps_at(Backbone(random_model(name, seed=None), wide), (64, 64), [8, 16, 32])
    assert [shape[0] for shape in graph.output_shapes] == channels


def test_an_imported_densenet_gives_pytorchs_features_at_another_size(tmp_path):
    torch.manual_seed(0)
    module = settle(torchvision.models.DenseNet(8, (2, 2, 2, 2), 16, 2, num_classes=5), (64, 64))
    export_onnx(module, tmp_path / "dense.onnx", (1, 3, 64, 64))
    classifier = replace(load_spec(tmp_path / "dense.onnx"), preprocessing=STEPS)
    x = normal(1, 3, 96, 160)
    with torch.no_grad():
        features = module.features(torch.from_numpy(x)).relu().numpy()
    assert_close(reference.run(maps_at(Backbone(classifier), (96, 160), [32]), x), [features])
    for name in ("ssd", "faster_rcnn"):
        spec = DETECTORS[name].define(classifier, (96, 160), ["a"], seed=0)
        assert (spec.preprocessing.mean, spec.preprocessing.bgr) == (STEPS.mean, True)
        assert spec.provenance == classifier.provenance
    counts = falconet.inspect("ssd", backbone=tmp_path / "dense.onnx", imgsz=(96, 160))
    assert counts.feature_maps[0].cells == (12, 20)


def test_a_global_pool_that_is_spelled_with_the_maps_size_stays_global():
    net = Builder((3, 32, 32))
    x = net.conv(net.input, 8, 4, stride=4, activation=RELU)
    x = net.multiply(x, net.conv(net.average_pool(x, 8), 8))
    classifier = ModelSpec("gated", net.build(net.linear(net.global_average_pool(x), 2)), STEPS)
    assert maps_at(Backbone(classifier), (64, 48), [4]).output_shapes == [(8, 16, 12)]


def test_faster_rcnns_head_is_the_classifiers_own_on_each_region():
    classifier = random_model("vgg16", width=0.03)
    graph = DETECTORS["faster_rcnn"].define(classifier, (224, 224), ["a"], seed=0).graph
    x = normal(1, 3, 224, 224)
    theirs = {node.name: values for node, values in reference.trace(classifier.graph, x)}
    pool = next(node for node in graph.nodes if isinstance(node.op, ops.RoiPool))
    # The whole 14x14 map in 7x7 bins is what the classifier's last pool makes.
    regions = np.tile(np.float32([0, 0, 13 * 16, 13 * 16]), (1, graph.shapes[pool.inputs[1]][0], 1))
    pooled = reference.evaluate(graph, pool, [theirs["conv5_3"], regions])
    fc6 = reference.evaluate(graph, graph["fc6"], [pooled])
    assert_close([fc6[:, :, 0, 0]], [theirs["fc6"]])


def test_ssd300s_fc6_and_fc7_are_thinned_from_the_classifiers():
    classifier = random_model("vgg16", width=0.06)
    graph = DETECTORS["ssd300"].define(classifier, (96, 96), ["a"], seed=0).graph
    fc6 = classifier.graph["fc6"].weights["weight"].reshape(-1, 32, 7, 7)
    assert graph["fc6"].weights["weight"][2, 5, 1, 2] == fc6[8, 5, 3, 6]
    assert graph["fc7"].weights["weight"][2, 3] == classifier.graph["fc7"].weights["weight"][8, 12]


def resizing_classifier():
    net = Builder((3, 32, 32))
    x = net.apply(ops.Resize((16, 16), "linear", (0.5, 0.5), (2, 2)), net.input)
    x = net.conv(x, 8, 4, stride=4, name="stem")
    return ModelSpec("resizing", net.build(net.linear(x, 2)), STEPS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (resizing_classifier, "layer 'stem' reads a map that was resized"),
        (lambda: random_detector("ssd", seed=None), "a backbone must be a classifier"),
        (lambda: replace(resizing_classifier(), preprocessing=None), "run `falconet convert`"),
    ],
)
def test_an_unfit_backbone_is_refused_with_the_reason(make, message):
    with pytest.raises(FalconetError, match=message):
        Backbone(make())
