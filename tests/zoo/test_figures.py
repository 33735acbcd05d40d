"""The networks' published parameter and mult-add counts."""

import numpy as np
import pytest
from support.engines import kinds
from support.random_graphs import batch_for

from falconet import zoo
from falconet.errors import FalconetError
from falconet.graph import Builder, ops, reference
from falconet.graph.costs import layer_mult_adds, mult_adds, parameters
from falconet.graph.passes import for_inference
from falconet.graph.verifier import verify
from falconet.zoo import googlenet

PUBLISHED = {
    "mobilenet_v1": (4_231_976, 569),
    "mobilenet_v2": (3_504_872, 301),
    "mobilenet_v3_small": (2_542_856, 57),
    "mobilenet_v3_large": (5_483_032, 217),
    "squeezenet1_0": (1_248_424, 819),
    "squeezenet1_1": (1_235_496, 349),
    "squeezenet1_0_bypass": (1_248_424, 819),
    "alexnet": (61_100_840, 714),
    "alexnet_paper": (60_965_224, 724),
    "zfnet": (107_627_624, None),
    "vgg16": (138_357_544, 15_470),
    "vgg19": (143_667_240, 19_632),
    "googlenet": (6_624_904, 1_498),
    "googlenet_paper": (6_998_552, None),
    "resnet18": (11_689_512, 1_814),
    "resnet50": (25_557_032, 4_089),
}


def layout(name, **options):
    return zoo.build(name, seed=None, **options)


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_published_counts(name):
    graph, (count, millions) = layout(name), PUBLISHED[name]
    assert parameters(graph) == count
    assert millions in (None, round(mult_adds(graph) / 1e6))
    assert graph.output_shapes == [(1000,)]


@pytest.mark.parametrize(
    ("width", "imgsz", "million_mult_adds", "million_parameters"),
    [
        (1.0, 224, 569, 4.2),
        (0.75, 224, 325, 2.6),
        (0.5, 224, 149, 1.3),
        (0.25, 224, 41, 0.5),
        (1.0, 192, 418, 4.2),
        (1.0, 160, 290, 4.2),
        (1.0, 128, 186, 4.2),
        (0.5, 160, 76, 1.3),
    ],
)
def test_mobilenets_two_multipliers(width, imgsz, million_mult_adds, million_parameters):
    graph = layout("mobilenet_v1", width=width, imgsz=imgsz)
    # The paper rounds some of these down: 290.7 is its 290.
    assert mult_adds(graph) / 1e6 == pytest.approx(million_mult_adds, abs=0.7)
    assert round(parameters(graph) / 1e6, 1) == million_parameters


def test_a_separable_convolution_saves_95_percent():
    net = Builder((3, 12, 12))
    assert mult_adds(net.build(net.conv(net.input, 128, 5))) == 614_400
    net = Builder((3, 12, 12))
    graph = net.build(net.conv(net.depthwise(net.input, 5, padding=0), 128))
    assert [layer_mult_adds(graph, node) for node in graph.nodes[1:]] == [4_800, 24_576]
    assert mult_adds(graph) == 29_376


def test_inceptions_bottlenecks_save_most_of_its_cost():
    graph = layout("googlenet_paper")

    def cost(*layers):
        return sum(layer_mult_adds(graph, graph[f"inception3a.{layer}"]) for layer in layers)

    def without_bottleneck(channels, kernel):
        net = Builder((192, 28, 28), seed=None)
        return mult_adds(net.build(net.conv(net.input, channels, kernel, padding="same")))

    assert (cost("5x5_reduce", "5x5"), without_bottleneck(32, 5)) == (12_443_648, 120_422_400)
    assert (cost("3x3_reduce", "3x3"), without_bottleneck(128, 3)) == (101_154_816, 173_408_256)


def test_googlenets_maps_are_those_of_the_papers_table():
    graph = layout("googlenet_paper")
    shapes = [graph.shapes[f"inception{module}.concat"][:2] for module in googlenet.MODULES]
    channels = (256, 480, 512, 512, 512, 528, 832, 832, 1024)
    assert shapes == list(zip(channels, [28] * 2 + [14] * 5 + [7] * 2, strict=True))


@pytest.mark.parametrize("name", ["googlenet", "googlenet_paper"])
def test_auxiliary_heads_read_4a_and_4d_and_serve_training_only(name):
    graph = layout(name, classes=7)
    for head, module, channels in (("aux1", "4a", 512), ("aux2", "4d", 528)):
        readers = graph.readers[f"inception{module}.concat"]
        assert any(node.name.startswith(head) for node in readers)
        assert graph.shapes[graph[f"{head}.conv"].inputs[0]] == (channels, 4, 4)
    assert [graph.shapes[output] for output in graph.auxiliary_outputs] == [(7,), (7,)]
    assert not [node for node in for_inference(graph).nodes if node.name.startswith("aux")]


def test_three_3x3_layers_see_what_one_7x7_sees_with_45_percent_fewer_weights():
    net = Builder((64, 7, 7))
    x = net.input
    for _ in range(3):
        x = net.conv(x, 64, 3, bias=False)
    stack, wide = net.build(x), net.build(net.conv(net.input, 64, 7, bias=False))
    assert stack.output_shapes == wide.output_shapes == [(64, 1, 1)]
    assert round(1 - parameters(stack) / parameters(wide), 2) == 0.45


def test_the_bypass_goes_around_fire_3_5_7_and_9():
    graph = layout("squeezenet1_0_bypass")
    adds = [node for node in graph.nodes if node.op == ops.Binary("add")]
    assert [node.inputs for node in adds] == [
        (f"fire{number}.concat", *graph[f"fire{number}.squeeze"].inputs) for number in (3, 5, 7, 9)
    ]


def test_alexnet_and_zfnet_have_the_maps_of_their_papers():
    def maps(graph):
        return [graph.shapes[f"conv{number}"][:2] for number in range(1, 6)]

    alexnet, zfnet = layout("alexnet_paper"), layout("zfnet")
    assert alexnet.input_shape == (3, 227, 227)
    assert maps(alexnet) == [(96, 55), (256, 27), (384, 13), (384, 13), (256, 13)]
    assert maps(zfnet) == [(96, 110), (256, 26), (512, 13), (1024, 13), (512, 13)]
    assert kinds(alexnet).count("LocalResponseNorm") == 2


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_every_network_takes_any_width_size_and_class_count(name):
    graph = zoo.build(name, width=0.1, imgsz=(75, 98), classes=3)
    verify(graph)
    assert parameters(graph) < parameters(layout(name, classes=3)) / 5
    (scores,) = reference.run(graph, batch_for(graph))
    assert scores.shape == (2, 3)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mobilenetv2", {}, "did you mean mobilenet_v2"),
        ("ResNet-50", {}, "did you mean resnet50"),
        ("yolo", {}, "`falconet models` lists"),
        ("vgg16", {"imgsz": 16}, "vgg16 cannot be built at 16x16.*larger image"),
        ("vgg16", {"imgsz": 0}, "imgsz is 0"),
        ("vgg16", {"imgsz": 10**6}, "imgsz is 1000000"),
        ("vgg16", {"imgsz": 224.5}, "imgsz is 224.5"),
        ("vgg16", {"imgsz": "96"}, "imgsz is '96'"),
        ("vgg16", {"imgsz": (3, 224, 224)}, "height, width"),
        ("vgg16", {"width": 0}, "width is 0"),
        ("vgg16", {"width": 224}, "width is 224"),
        ("vgg16", {"width": float("nan")}, "width is nan"),
        ("vgg16", {"classes": 0}, "classes is 0"),
    ],
)
def test_a_mistaken_request_is_refused(name, options, message):
    with pytest.raises(FalconetError, match=message):
        layout(name, **options)
