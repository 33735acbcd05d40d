"""Whole networks, imported and compiled, against the engines that they were made for."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.engines import assert_close, export_onnx, kinds, normal, run_onnx, run_tflite

import falconet
from falconet.api.load import load_spec
from falconet.graph.fixed_point import fixed_point
from falconet.graph.passes import for_inference
from falconet.zoo.imagenet import imagenet_classes

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("light_*.onnx"))


def assert_on_the_integer_route(graph):
    """Only a layer that adds a residual finishes in float32."""
    for node in graph.nodes:
        if "weight" in node.weights:
            assert node.is_integer
            assert len(node.inputs) == 2 or fixed_point(node) is not None


def network(name):
    import timm
    import torch
    import torchvision

    torch.manual_seed(0)
    if name in torchvision.models.list_models():
        return torchvision.models.get_model(name, num_classes=20)
    return timm.create_model(name.removeprefix("timm/"), num_classes=20)


@pytest.mark.parametrize(
    ("name", "size", "dynamo"),
    [
        ("timm/efficientnet_b0", 64, False),
        ("timm/inception_v3", 107, False),
        ("timm/legacy_xception", 71, False),
        ("densenet121", 64, False),
        ("shufflenet_v2_x1_0", 64, False),
        ("timm/mobilenetv4_conv_small", 64, True),
        ("timm/convnext_atto", 64, False),
    ],
)
def test_exported_classifiers_match_onnx_runtime(tmp_path, name, size, dynamo):
    x = normal(1, 3, size, size)
    path = export_onnx(network(name), tmp_path / "model.onnx", x.shape, dynamo)
    model = falconet.load(path, threads=1)
    assert_close(model.run(x), run_onnx(path, x), tolerance=1e-3)
    assert "Transpose" not in kinds(model.spec.graph)


@pytest.mark.parametrize(
    ("name", "exported", "opset"),
    [("mobilenet_v2", "mobilenetv2_100", 9), ("mobilenet_v3_small", "mobilenetv3_small_100", 13)],
)
def test_an_imported_mobilenet_is_the_zoos_graph(tmp_path, name, exported, opset):
    def layers(spec):
        graph = for_inference(spec.graph)
        return Counter(
            (type(node.op), getattr(getattr(node.op, "activation", 0), "kind", 0), len(node.inputs))
            + graph.shapes[node.name]
            for node in graph.nodes[:-3]
            if len(graph.shapes[node.name]) == 3
        )

    options = {"opset_version": opset, "dynamic_axes": {"x": {0: "batch", 2: "h", 3: "w"}}}
    path = export_onnx(network(exported), tmp_path / "model.onnx", (1, 3, 64, 64), **options)
    assert layers(load_spec(path, imgsz=96)) == layers(load_spec(name, weights=None, imgsz=96))


@pytest.mark.parametrize("dynamo", [False, True])
def test_detection_and_segmentation_heads(tmp_path, dynamo):
    import torch
    from torch import nn
    from torch.nn import functional

    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(12, 16, 3, padding=1, padding_mode="reflect"),
                nn.BatchNorm2d(16),
                nn.PReLU(16),
            )
            self.up, self.bins = nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.Conv2d(4, 1, 1)

        def forward(self, x):
            x = self.stem(torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1))
            batch, _, height, width = x.shape
            grid = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            centres = torch.stack(grid).flatten(1) + 0.5
            sides = self.bins(x.view(batch, 4, 4, -1).transpose(1, 2).softmax(1)).view(batch, 4, -1)
            near, far = sides.chunk(2, 1)
            boxes = torch.cat([centres - near, centres + far, x.flatten(2).sigmoid()], 1)
            masks = functional.pixel_shuffle(functional.silu(self.up(x)), 2)
            return boxes, functional.interpolate(masks, (height, 5), mode="bilinear")

    x = normal(1, 3, 16, 24)
    path = export_onnx(Heads(), tmp_path / "model.onnx", x.shape, dynamo)
    assert_close(falconet.load(path, threads=1).run(x), run_onnx(path, x))


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_onnx_packages_own_networks_run(path):
    x = normal(1, 3, 224, 224)
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(f"{path.with_suffix('')}_output_0.pb"))
    assert_close(falconet.load(path, threads=1).run(x), [expected], tolerance=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "ultraface/version-RFB-320.onnx",
        "squeezenet/squeezenet1_0_pruned.onnx",
        "mlperf_tiny/vww_96_float.tflite",
    ],
)
def test_public_float_models_match_their_engines(shared_data, name):
    model = falconet.load(path := shared_data / "models" / name, threads=1)
    x = normal(1, *model.input_shape) / 2
    theirs = run_onnx(path, x) if ".onnx" in name else run_tflite(path, x.transpose(0, 2, 3, 1))
    assert_close(model.run(x), theirs, tolerance=1e-3)


def test_the_int8_wake_word_model_answers_as_litert_does(shared_data, tmp_path):
    path = shared_data / "models/mlperf_tiny/vww_96_int8.tflite"
    falconet.convert(path, tmp_path / "model.falconet", mean=0, std=255)
    model = falconet.load(tmp_path / "model.falconet", threads=1)
    photos = sorted((shared_data / "imagenet/calibration").iterdir())[:30]
    inputs = [model.preprocess(photo) for photo in photos]
    ours = np.array([model.run(x)[0] for x in inputs])
    theirs = np.array([run_tflite(path, x.transpose(0, 2, 3, 1))[0] for x in inputs])
    assert abs(ours - theirs).mean() < 0.02
    assert_on_the_integer_route(model.spec.graph)


@pytest.mark.parametrize(
    ("name", "top1"),
    [
        ("coral/mobilenet_v1_0.25_128_quant.tflite", 0.412),
        ("coral/mobilenet_v1_0.75_192_quant.tflite", 0.762),
        ("coral/tf2_mobilenet_v2_1.0_224_ptq.tflite", 0.738),
        ("squeezenet/squeezenet1_0_pruned.onnx", 0.506),
    ],
)
def test_public_classifiers_keep_their_accuracy(shared_data, tmp_path, name, top1):
    path, output = shared_data / "models" / name, tmp_path / "model.falconet"
    if path.suffix == ".onnx":
        labels = imagenet_classes()[1]
        falconet.convert(
            path, output, mean=(104, 117, 123), std=1, bgr=True, resize=256, labels=labels
        )
    else:
        graph = load_spec(path).graph
        assert_on_the_integer_route(graph)
        stored = graph.nodes[0].quantization
        resize, labels = round(graph.input_shape[1] / 0.875), path.parent / "imagenet_labels.txt"
        falconet.convert(
            path, output, mean=stored.zero_point, std=1 / stored.scale, resize=resize, labels=labels
        )
    assert falconet.evaluate(output, shared_data / "imagenet/val").top1 >= top1 - 0.0101
