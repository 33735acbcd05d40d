"""Compiled detection gives the bits of its NumPy definition, on every target."""

import numpy as np
import pytest
from support.detectors import (
    LETTERBOX,
    SSD_SCALE,
    STRETCH,
    assert_same_boxes,
    giving,
    grid,
    reference_boxes,
    single_shot,
    two_stage,
)
from support.int8_graphs import quantized_at_random
from support.machines import Compiled

from falconet.compiler.targets import TARGETS, host_targets
from falconet.graph import Builder, Detector, Preprocessing, Quantization, ops, reference
from falconet.graph.graph import Graph, Node
from falconet.runtime.engine import Engine

FRAME, PHOTO = (40, 56), (61, 47)
PIXELS = np.random.default_rng(0).integers(0, 256, (*PHOTO, 3), np.uint8)
GRIDS = (grid((5, 7), 8.1, (9, 9), (7, 13.3)), grid((1, 2), 28, (30, 30), (36, 20), (20, 36)))
ROWS = 76
WILD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, -0.0])


def tables_for(detector, columns, random, box_columns=4):
    scores = random.standard_normal((ROWS, columns), np.float32) * 2
    boxes = random.standard_normal((ROWS, box_columns), np.float32)
    corners = np.sort(random.random((ROWS, 2, 2), np.float32), axis=1).reshape(-1, 4)
    if detector.scores == "probabilities":
        scores = random.random(scores.shape, np.float32)
    if detector.boxes != "offsets":
        return [scores, corners]
    return [scores, boxes] if detector.anchors else [scores, boxes, corners * 50]


SEARCHES = {
    **{
        f"softmax of {columns}": (Detector("softmax", True, "offsets", SSD_SCALE, GRIDS), columns)
        for columns in (2, 4, 5, 9, 21, 91, 130)
    },
    "few candidates": (Detector("softmax", False, "offsets", SSD_SCALE, GRIDS, 0.2, 3, 99), 8),
    "one box": (Detector("sigmoid", True, "offsets", SSD_SCALE, GRIDS, limit=1), 3),
    "sigmoid": (Detector("sigmoid", False, "corners", (56, 40, 56, 40), limit=17), 1),
    "centres": (Detector("probabilities", False, "centres", (56, 40, 30, 30), iou=0.7), 20),
    "regions": (Detector("softmax", True, "offsets", SSD_SCALE), 6, 24),
}


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("name", SEARCHES)
def test_each_kind_of_detector_finds_the_references_boxes(name, tied):
    detector, columns, *box_columns = SEARCHES[name]
    tables = tables_for(detector, columns, np.random.default_rng(columns), *box_columns)
    if tied:
        tables[0] = tables[0].round()
    steps = LETTERBOX if tied else STRETCH
    engine = Engine(giving(*tables, frame=FRAME), steps, detector=detector, threads=1, cache=False)
    counts = []
    for conf in (0, 0.001, 0.25, 0.5, 0.9, 1):
        expected = reference_boxes(tables, detector, steps, FRAME, PHOTO, conf)
        assert_same_boxes(engine.detect(PIXELS, conf=conf), expected)
        counts.append(len(expected.xyxy))
    assert counts[0] > 0


def test_a_box_whose_confidence_is_just_conf_is_kept():
    detector, columns = SEARCHES["softmax of 9"]
    graph = giving(*tables_for(detector, columns, np.random.default_rng(0)), frame=FRAME)
    engine = Engine(graph, STRETCH, detector=detector, threads=1)
    confidence = engine.detect(PIXELS, conf=0).confidence
    for conf in confidence:
        assert len(engine.detect(PIXELS, conf=conf).xyxy) == (confidence >= conf).sum()


def test_a_table_of_one_row_and_an_empty_scene():
    detector = Detector("sigmoid", False, "corners", (1, 1, 1, 1))
    engine = Engine(giving([[0.0]], [[2, 2, 6, 4]]), STRETCH, detector=detector, threads=1)
    pixels = np.zeros((80, 16), np.uint8)
    assert engine.detect(pixels).xyxy.tolist() == [[4, 20, 12, 40]]
    assert [x.shape for x in engine.detect(pixels, conf=0.6)] == [(0, 4), (0,), (0,)]


def wild_tables(net, random, *shapes):
    """Weights must be finite, so the network makes its own NaN and infinities, by dividing."""
    for shape in shapes:
        over = random.standard_normal(shape, np.float32) * 3
        over = np.where(random.random(shape) < 0.1, random.choice(WILD[3:], shape), over)
        under = random.random(shape) > 0.1
        yield net.apply(ops.Binary("divide"), net.constant(over), net.constant(under))


@pytest.mark.parametrize("scores", ["softmax", "sigmoid", "probabilities"])
def test_scores_and_boxes_that_are_not_finite_do_no_harm(scores):
    net, random = Builder((3, *FRAME)), np.random.default_rng(0)
    graph = net.build(*wild_tables(net, random, (ROWS, 11), (ROWS, 44), (ROWS, 4)))
    detector = Detector(scores, True, "offsets", SSD_SCALE)
    found = Compiled(graph, host_targets()[0], 1, STRETCH, detector=detector).detect(PIXELS, 0)
    tables = [x[0] for x in reference.run(graph, np.zeros((1, 3, *FRAME), np.float32))]
    assert all(np.isnan(table).any() and np.isinf(table).any() for table in tables)
    assert_same_boxes(found, reference_boxes(tables, detector, STRETCH, FRAME, PHOTO, 0))
    assert len(found[0])
    assert all(np.isfinite(values).all() for values in found)


@pytest.mark.parametrize("columns", [1, 2])
def test_regions_that_are_not_finite_do_no_harm(columns):
    net, random = Builder((3, *FRAME)), np.random.default_rng(1)
    scores, offsets, regions = wild_tables(net, random, (ROWS, columns), (ROWS, 4), (ROWS, 4))
    proposals = net.proposals(scores, offsets, GRIDS, candidates=70, count=60, least_side=3)
    graph = net.build(proposals, net.roi_pool(net.input, regions, 3, 1))
    batch = random.standard_normal((1, 3, *FRAME), np.float32)
    batch.flat[::5] = np.resize(WILD, batch.size // 5)
    assert_same_boxes(Compiled(graph, host_targets()[0]).run(batch), reference.run(graph, batch))


@pytest.mark.parametrize("channels", [1, 37, 300])
def test_roi_pooling_of_floats_and_of_bytes(channels):
    net, random = Builder((channels, 9, 11)), np.random.default_rng(channels)
    regions = net.constant(np.sort(random.integers(-9, 55, (20, 2, 2)), axis=1).reshape(-1, 4))
    graph = net.build(*(net.roi_pool(net.input, regions, (3, 2), 1 / 4) for _ in range(3)))
    stored = Quantization(
        random.uniform(0.01, 0.03, channels).astype(np.float32),
        random.integers(0, 256, channels, np.uint8),
    )
    formats = [stored, None, stored[np.arange(6 * channels) % channels], None]
    formats.append(Quantization.uniform(0.02, 100, 6 * channels))
    nodes = [
        Node(node.name, node.op, node.inputs, node.weights, format)
        for node, format in zip(graph.nodes, formats, strict=True)
    ]
    batch = random.standard_normal((1, channels, 9, 11), np.float32)
    for each in (graph, Graph(tuple(nodes), graph.outputs)):
        compiled = Compiled(each, host_targets()[0], threads=2)
        assert_same_boxes(compiled.run(batch), reference.run(each, batch))


@pytest.mark.parametrize("make", [single_shot, two_stage])
@pytest.mark.parametrize("target", TARGETS)
def test_an_int8_detector_gives_the_same_bits_on_every_target(target, make):
    spec, random = make(), np.random.default_rng(list(TARGETS).index(target))
    batch = Engine(spec.graph, spec.preprocessing, threads=1).preprocess(PIXELS)
    graph = quantized_at_random(spec.graph, batch, random, share=0.7)
    outputs = [output[0] for output in reference.run(graph, batch)]
    expected = reference_boxes(outputs, spec.detector, spec.preprocessing, (32, 48), PHOTO, 0.05)
    assert len(expected.xyxy) > 3
    compiled = Compiled(graph, TARGETS[target], 1, spec.preprocessing, detector=spec.detector)
    assert_same_boxes(compiled.detect(PIXELS, 0.05), expected)


@pytest.mark.parametrize("make", [single_shot, two_stage])
def test_heads_write_into_their_tables_and_outputs_are_not_copied(make):
    spec = make()
    engine = Engine(spec.graph, spec.preprocessing, detector=spec.detector, threads=1)
    assert not [layer for layer in engine.profile(1) if layer.startswith("rows")]
    batch = engine.preprocess(PIXELS)
    outputs = engine.run(batch)
    for ours, expected in zip(outputs, reference.run(spec.graph, batch), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)
    tables = [output[0] for output in outputs]
    expected = reference_boxes(tables, spec.detector, spec.preprocessing, (32, 48), PHOTO, 0.25)
    assert_same_boxes(engine.detect(PIXELS), expected)


def test_a_head_that_something_else_reads_is_copied_into_its_table():
    net = Builder((4, 5, 6))
    head = net.conv(net.input, 6)
    graph = net.build(net.rows([net.input, head, net.conv(head, 2, 3, padding=1), head], 2))
    batch = np.random.default_rng(0).standard_normal((1, 4, 5, 6), np.float32)
    (table,) = Compiled(graph, host_targets()[0]).run(batch)
    np.testing.assert_allclose(table, reference.run(graph, batch)[0], atol=1e-5)


def test_threads_share_a_crowded_scene():
    net = Builder((3, 64, 64))
    tables = [net.rows([net.conv(net.input, 2 * width)], width) for width in (12, 4)]
    anchors = (grid((64, 64), 1, (9, 9), (20, 20)),)
    detector = Detector("softmax", True, "offsets", SSD_SCALE, anchors, limit=300)
    steps = Preprocessing((128,) * 3, (40,) * 3)
    engine = Engine(net.build(*tables), steps, detector=detector, threads=3)
    outputs = [output[0] for output in engine.run(engine.preprocess(PIXELS))]
    expected = reference_boxes(outputs, detector, steps, (64, 64), PHOTO, 0.001)
    assert len(expected.xyxy) == 300
    assert_same_boxes(engine.detect(PIXELS, conf=0.001), expected)
