"""`quantize` on detectors, and on photos with several labels."""

from dataclasses import replace

import numpy as np
import pytest
from support.pictures import encode, scene, write
from support.quantizing import with_weights
from support.toy_models import colour_model

import falconet
from falconet.formats.falconet_file import read_model
from falconet.graph import (
    RELU,
    SIGMOID,
    AnchorGrid,
    Builder,
    Detector,
    Letterbox,
    ModelSpec,
    Preprocessing,
    ops,
)

pytestmark = pytest.mark.filterwarnings("ignore:few photos")
BLACK_BORDERS = Preprocessing((0, 0, 0), (255, 255, 255), Letterbox(True, (0, 0, 0)))


def squares_detector(offset=0):
    """Finds red and green cells of 8 pixels. A large `offset` hides them in its bytes."""
    net = Builder((3, 32, 32))
    x = net.conv(net.input, 3, 8, stride=8, activation=RELU, name="cells")
    x = net.conv(x, 3, name="level")
    scores = net.rows([net.conv(x, 2, name="scores")], 2)
    graph = net.build(scores, net.rows([net.conv(x, 4, name="offsets")], 4))
    mean = np.tile(np.eye(3)[..., None, None] / 64, (8, 8))
    graph = with_weights(graph, "cells", weight=mean, bias=[offset] * 3)
    graph = with_weights(graph, "level", weight=np.eye(3)[..., None, None], bias=[-offset] * 3)
    graph = with_weights(graph, "scores", weight=16 * np.eye(2, 3)[..., None, None], bias=[-10] * 2)
    graph = with_weights(graph, "offsets", weight=np.full((4, 3, 1, 1), 0.05))
    grid = AnchorGrid((4, 4), (4, 4), (8, 8), ((8, 8),))
    detector = Detector("sigmoid", False, "offsets", (0.1, 0.1, 0.2, 0.2), (grid,))
    return ModelSpec("squares", graph, BLACK_BORDERS, detector, ("red", "green"))


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """A YOLO data set of wide photos, whose test photo cannot be read."""
    root = tmp_path_factory.mktemp("squares")
    (root / "data.yaml").write_text(
        "train: images/train\nval: images/val\ntest: images/test\nnames: [red, green]\n"
    )
    for index in range(24):
        split, pixels = "val" if index % 4 == 0 else "train", scene(32, 16, index) // 5
        colour, row, column = index % 2, index // 2 % 2, index % 3
        pixels[8 * row : 8 * row + 8, 8 * column : 8 * column + 8, colour] = 200 + index
        write(root / "images" / split / f"{index}.png", encode(pixels))
        line = f"{colour} {(column + 0.5) / 4} {(row + 0.5) / 2} 0.25 0.5\n"
        write(root / "labels" / split / f"{index}.txt", line.encode())
    write(root / "images" / "test" / "0.png", b"reading this would fail")
    write(root / "labels" / "test" / "0.txt", b"0 0.5 0.5 0.2 0.2\n")
    return root


@pytest.fixture
def output(tmp_path):
    return tmp_path / "int8.falconet"


def test_points_of_map_are_counted_and_the_test_split_is_not_read(squares, output):
    spec = squares_detector()
    check = falconet.quantize(spec, squares, output, threads=1).check
    assert (check.photos, check.labelled, check.boxes, check.answers_kept) == (12, 12, 12, 1)
    assert (check.float32_map, check.int8_map, check.points_lost) == pytest.approx((1, 1, 0))
    saved = read_model(output)
    assert (saved.precision, saved.detector, saved.labels) == ("int8", spec.detector, spec.labels)
    for head in ("scores", "offsets"):
        assert saved.graph[head].is_integer
        assert saved.graph[head].quantization is None


@pytest.mark.parametrize("labelled", [True, False])
def test_the_guard_mends_a_detector_that_plain_int8_blinds(labelled, squares, output, tmp_path):
    data = squares
    if not labelled:
        data = tmp_path / "photos"
        for photo in (squares / "images" / "train").iterdir():
            write(data / photo.name, photo.read_bytes())
    spec, photo = squares_detector(offset=30_000), squares / "images" / "val" / "4.png"
    falconet.quantize(spec, data, output, guard=False, threads=1)
    assert len(falconet.load(output)(photo)) != 1
    report = falconet.quantize(spec, data, output, threads=1)
    assert ("level" in report.float_layers, bool(report.check.labelled)) == (True, labelled)
    np.testing.assert_allclose(falconet.load(output)(photo).xyxy, [[8, 0, 16, 8]], atol=0.2)


def test_boxes_of_other_classes_count_as_no_labels(squares, output):
    spec = replace(squares_detector(), labels=("cat", "dog"))
    with pytest.warns(UserWarning, match="checking without labels"):
        check = falconet.quantize(spec, squares, output, threads=1).check
    assert (check.points_lost, check.answers_kept) == (None, 1)
    assert check.similarity > 0.99


def test_photos_without_its_objects_give_a_warning(tmp_path, output):
    for seed in range(6):
        write(tmp_path / "dark" / f"{seed}.png", encode(scene(32, 32, seed) // 5))
    with pytest.warns(UserWarning, match="finds nothing"):
        falconet.quantize(squares_detector(), tmp_path / "dark", output, threads=1)


def test_a_classifier_takes_the_photos_of_a_box_data_set_but_not_its_test_split(squares, output):
    report = falconet.quantize(colour_model(), squares, output, threads=1)
    assert (report.calibration_photos, report.check.photos, report.check.labelled) == (16, 8, 0)


def test_photos_with_several_labels_are_counted_in_map(tmp_path, output):
    rows = ["file,red,green,blue"]
    for index in range(24):
        lit = [index >> bit & 1 for bit in range(3)]
        write(
            tmp_path / f"{index}.png",
            encode(np.uint8(scene(16, 16, index) // 4 + 180 * np.array(lit))),
        )
        rows.append(",".join(map(str, [f"{index}.png", *lit])))
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    spec = colour_model()
    *nodes, last = spec.graph.nodes
    graph = replace(spec.graph, nodes=(*nodes, replace(last, op=ops.Linear(SIGMOID))))
    report = falconet.quantize(replace(spec, graph=graph), tmp_path / "labels.csv", output)
    check = report.check
    assert (check.labelled, check.float32_map, check.int8_map, check.int8_top1) == (12, 1, 1, None)
