"""What the quantiser does for detectors: its gradients, its tensors of bytes and its measures."""

import numpy as np
import pytest
import torch
from support.engines import export_onnx, normal
from support.imported_detectors import Yolo
from support.quantizing import PIXELS, noise, photos
from torchvision.ops import roi_pool

from falconet.api.load import load_spec
from falconet.formats.importing.detector import Reading, as_detector
from falconet.graph import Builder, Detector, Graph, Node, ops
from falconet.graph.passes import for_inference
from falconet.quantization import calibrate, quantize_graph
from falconet.quantization.box_comparison import compare_boxes
from falconet.quantization.box_sensitivity import box_directions
from falconet.quantization.gradients import backward, forward
from falconet.quantization.layout import byte_tensors
from falconet.quantization.sensitivity import probe
from falconet.vision.results import Detections


def thin(name, **options):
    return load_spec(name, weights=None, width=0.06, imgsz=48, **options)


def test_roi_pools_gradient_matches_torchvisions():
    regions = np.float32([[0, 0, 30, 20], [9, 5, 14, 23], [20, 10, 60, 40]])
    net = Builder((3, 6, 8))
    graph = net.build(net.roi_pool(net.input, net.constant(regions), (2, 3), 0.25))
    x, seed = normal(1, 3, 6, 8), normal(3, 3, 2, 3)
    seeds = {graph.outputs[0]: seed.transpose(2, 3, 1, 0).reshape(1, 18, 3, 1)}
    *_, (_, ours, _) = backward(graph, forward(graph, x), seeds)
    image = torch.tensor(x, requires_grad=True)
    roi_pool(image, [torch.tensor(regions)], (2, 3), 0.25).backward(torch.tensor(seed))
    np.testing.assert_allclose(ours, image.grad, atol=1e-5)


@pytest.mark.parametrize("kind", ["softmax", "sigmoid", "probabilities"])
def test_one_object_outweighs_a_thousand_rows_of_background(kind):
    logits = np.tile(np.float32([0, -6]), (1, 1000, 1))
    logits[0, 7, 1] = 1
    scores = 1 / (1 + np.exp(-logits)) if kind == "probabilities" else logits
    values = {"scores": scores, "boxes": np.tile(np.float32([0, 0, 10, 100]), (1, 1000, 1))}
    graph = Graph((Node("input", ops.Input((1,))),), ("scores", "boxes"))
    detector = Detector(kind, True, "corners", (1, 1, 1, 1))
    seeds = box_directions(graph, detector, values, np.random.default_rng(0))
    slope = scores * (1 - scores) if kind == "probabilities" else 1
    for seed in (seeds["scores"] * slope, seeds["boxes"]):
        assert np.square(seed[0, 7]).sum() > 0.9 * np.square(seed).sum()
    # A pixel is ten times as much of this box's width as of its height.
    assert abs(seeds["boxes"][0, 7, 0] / seeds["boxes"][0, 7, 1]) == pytest.approx(10)


def test_both_stages_of_faster_rcnn_are_priced_and_its_regions_stay_exact():
    spec = thin("faster_rcnn", backbone="vgg16")
    graph = for_inference(spec.graph)
    felt = {node.name for node, _, g, _ in probe(graph, photos(1, 48), spec.detector) if g.any()}
    assert felt >= {node.name for node in graph.nodes if isinstance(node.op, ops.Conv)}
    calibration = calibrate(graph, photos(3, 48), PIXELS, detector=spec.detector)
    int8 = quantize_graph(graph, calibration, PIXELS)
    pool = next(node for node in int8.nodes if isinstance(node.op, ops.RoiPool))
    features, regions = (int8[name].quantization for name in pool.inputs)
    assert regions is None
    assert pool.quantization == features[np.tile(np.arange(len(features.scale)), 49)]


def test_ssd300s_lengths_stay_float32():
    graph = for_inference(thin("ssd300").graph)
    inside = {name for name in byte_tensors(graph) if ".l2." in name}
    assert inside == {"detector.l2.divide", "detector.l2.multiply_2"}


def test_yolos_decoding_stays_float32(tmp_path):
    spec = load_spec(export_onnx(Yolo(), tmp_path / "yolo.onnx", (1, 3, 32, 32)))
    spec = as_detector(spec, Reading())
    calibration = calibrate(spec.graph, photos(24, 32), PIXELS, detector=spec.detector)
    int8 = quantize_graph(spec.graph, calibration, PIXELS)
    layers = [node.is_integer for node in int8.nodes if isinstance(node.op, ops.Conv)]
    assert layers == [True] * 9 + [False]
    assert all(len(int8.shapes[node.name]) == 3 for node in int8.nodes if node.quantization)
    assert noise(spec.graph, int8, photos(4, 32, first=50)) < 5e-3


def found(*rows):
    """From rows of (x1, y1, x2, y2, confidence, class)."""
    table = np.float32(rows).reshape(-1, 6)
    classes = table[:, 5].astype(np.int32)
    return Detections(table[:, :4], table[:, 4], classes, list(map(str, classes)))


@pytest.mark.parametrize(
    ("ours", "kept", "passes"),
    [
        ([(0, 0, 10, 10, 0.2, 0)], 1, True),
        ([(0, 0, 10, 9.5, 0.3, 0)], 1, True),
        ([(0, 0, 10, 6, 0.3, 0)], 1, False),
        ([(0, 0, 10, 10, 0.1, 0)], 0, False),
        ([(0, 0, 10, 10, 0.3, 1)], 0, False),
        ([(20, 20, 30, 30, 0.9, 0), (0, 0, 10, 10, 0.3, 0)], 2 / 3, False),
        ([], 0, False),
    ],
    ids=["just under the threshold", "rounded", "moved", "faded", "other class", "ghost", "blind"],
)
def test_boxes_agree_if_they_are_there_in_place_and_nearly_as_sure(ours, kept, passes):
    theirs = [found(), found((0, 0, 10, 10, 0.3, 0))]
    comparison, worst_first = compare_boxes(theirs, [found(), found(*ours)])
    assert (comparison.answers_kept, comparison.shortfall() is None) == (
        pytest.approx(kept),
        passes,
    )
    assert passes or worst_first == [1, 0]
