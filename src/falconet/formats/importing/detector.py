"""Recognises what an imported detector's outputs mean, from their shapes and a trial run."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from falconet.errors import FalconetError
from falconet.formats.importing.detector_tail import added, simplify_tail, with_float_tail
from falconet.graph import Array, Detector, Graph, ModelSpec, Preprocessing, ops, reference
from falconet.graph.spec import ScoreKind

BoxForm = Literal["corners", "centres"]
BoxUnits = Literal["pixels", "fractions"]

_BACKGROUND = re.compile(r"[\W_]*(background|bg|none|no[ _]object|unlabell?ed|\?\?\?)[\W_]*", re.I)
_YOLO_STRIDES = (8, 16, 32)
# A box may reach past the photo, but no box in pixels stays this near its corner.
_LARGEST_FRACTION = 4
_NEARLY_ALL = 0.95
_SLACK = 0.01


@dataclass(frozen=True)
class Reading:
    """What the user says of the outputs. All else is found out."""

    scores: ScoreKind | None = None
    background: bool | None = None
    boxes: BoxForm | None = None
    box_units: BoxUnits | None = None


def is_background(label: str) -> bool:
    return bool(_BACKGROUND.fullmatch(label))


def is_yolo(graph: Graph) -> bool:
    return len(graph.outputs) == 1


def as_detector(spec: ModelSpec, reading: Reading, classes: int | None = None) -> ModelSpec:
    """`classes` counts the labels, without any background, if there are labels."""
    try:
        graph = with_float_tail(_as_tables(spec.graph))
        tables = [each[0] for each in reference.run(graph, _noise(graph, spec.preprocessing))]
        if is_yolo(graph):
            graph, scores, boxes = _from_one_table(graph, tables, classes)
        else:
            graph, scores, boxes = _from_two_tables(graph, tables)
        kind = reading.scores or _score_kind(scores)
        if is_yolo(spec.graph):
            background, form = bool(reading.background), reading.boxes or "centres"
        else:
            background = _background(reading, kind, scores, classes)
            form = reading.boxes or _box_form(boxes)
    except FalconetError as error:
        raise FalconetError(f"{spec.name}: {error}") from None
    in_fractions = np.abs(boxes).max() <= _LARGEST_FRACTION
    height, width = map(float, graph.input_shape[1:])
    if (reading.box_units or ("fractions" if in_fractions else "pixels")) == "pixels":
        height = width = 1.0
    detector = Detector(kind, background, form, (width, height, width, height))
    graph, detector = simplify_tail(graph, detector)
    return replace(spec, graph=graph, detector=detector)


def _noise(graph: Graph, steps: Preprocessing | None) -> Array:
    pixels = np.random.default_rng(0).uniform(0, 255, (1, *graph.input_shape))
    mean, std = (steps.mean[0], steps.std[0]) if steps else (0, 255)
    return ((pixels - mean) / std).astype(np.float32)


def _not_a_detector(graph: Graph) -> FalconetError:
    return FalconetError(
        f"its outputs are {graph.output_shapes}, but a detector needs scores (boxes, classes) and "
        "boxes (boxes, 4), or one output of (4 + classes, boxes). Export it with its boxes "
        "decoded, and without NMS"
    )


def _as_tables(graph: Graph) -> Graph:
    """Each output without its axes of size 1, unless it has only one column."""
    shapes = [[side for side in shape if side > 1] for shape in graph.output_shapes]
    ranks = sorted(map(len, shapes))
    if len(graph.input_shape) != 3 or ranks not in ([2], [1, 2], [2, 2]):
        raise _not_a_detector(graph)
    names = []
    for name, shape in zip(graph.outputs, shapes, strict=True):
        graph, name = added(graph, ops.Reshape((*shape, 1)[:2]), name)
        names.append(name)
    return Graph(graph.nodes, tuple(names))


def _turned(graph: Graph, name: str, table: Array, turn: bool) -> tuple[Graph, str, Array]:
    return (*added(graph, ops.Transpose((1, 0)), name), table.T) if turn else (graph, name, table)


def _are_probabilities(values: Array) -> bool:
    return bool(values.min() >= -_SLACK and values.max() <= 1 + _SLACK)


def _from_one_table(
    graph: Graph, tables: Sequence[Array], classes: int | None
) -> tuple[Graph, Array, Array]:
    """YOLO's: for each box its centre, its size and its scores, in rows or in columns."""

    def likelihood(turn: bool) -> tuple[bool, bool, int]:
        rows = tables[0].T if turn else tables[0]
        return rows.shape[1] - 4 == classes, _are_probabilities(rows[:, 4:]), -rows.shape[1]

    ways = [turn for turn in (True, False) if tables[0].shape[not turn] > 4]
    # A side of four or less may count very few boxes, but only if the other one is plausible.
    if not ways or (len(ways) == 1 and not any(likelihood(ways[0])[:2])):
        raise _not_a_detector(graph)
    graph, name, table = _turned(graph, graph.outputs[0], tables[0], max(ways, key=likelihood))
    rows, columns = table.shape
    graph, boxes = added(graph, ops.Slice(1, 0, 4), name)
    height, width = graph.input_shape[1:]
    cells = sum(math.ceil(height / step) * math.ceil(width / step) for step in _YOLO_STRIDES)
    # YOLOv5 and v7 have three boxes a cell, and score each as an object before its classes.
    if rows == 3 * cells and columns > 5 and classes != columns - 4:
        graph, objects = added(graph, ops.Slice(1, 4, 5), name)
        graph, scores = added(graph, ops.Slice(1, 5, columns), name)
        graph, scores = added(graph, ops.Binary("multiply"), scores, objects)
        return Graph(graph.nodes, (scores, boxes)), table[:, 5:] * table[:, 4:5], table[:, :4]
    graph, scores = added(graph, ops.Slice(1, 4, columns), name)
    return Graph(graph.nodes, (scores, boxes)), table[:, 4:], table[:, :4]


def _from_two_tables(graph: Graph, tables: Sequence[Array]) -> tuple[Graph, Array, Array]:
    """Scores and boxes, in either order. With four columns of scores, their values tell."""
    ways = []
    for first, turn_scores, turn_boxes in np.ndindex(2, 2, 2):
        scores = tables[first].T if turn_scores else tables[first]
        boxes = tables[1 - first].T if turn_boxes else tables[1 - first]
        if boxes.shape == (len(scores), 4):
            sign = (_sums_to_one(scores), _are_ordered(boxes), _are_probabilities(scores))
            named = "box" in graph.outputs[1 - first].lower()
            ways.append(((sign[0], named, *sign[1:]), first, turn_scores, turn_boxes))
    if not ways:
        raise _not_a_detector(graph)
    _, first, turn_scores, turn_boxes = max(ways, key=lambda way: way[0])
    names = graph.outputs
    graph, score_name, scores = _turned(graph, names[first], tables[first], bool(turn_scores))
    graph, box_name, boxes = _turned(graph, names[1 - first], tables[1 - first], bool(turn_boxes))
    return Graph(graph.nodes, (score_name, box_name)), scores, boxes


def _sums_to_one(scores: Array) -> bool:
    return len(scores.T) > 1 and np.allclose(scores.sum(axis=1), 1, atol=_SLACK)


def _are_ordered(boxes: Array) -> bool:
    used = boxes[boxes.any(axis=1)]
    return bool((used[:, 2:] >= used[:, :2]).all(axis=1).sum() >= _NEARLY_ALL * len(used))


def _score_kind(scores: Array) -> ScoreKind:
    if not _are_probabilities(scores):
        raise FalconetError(
            f"its scores run from {scores.min():.3g} to {scores.max():.3g}, so they are not "
            "probabilities: if they are logits, give --scores softmax or --scores sigmoid"
        )
    return "probabilities"


def _background(reading: Reading, kind: ScoreKind, scores: Array, classes: int | None) -> bool:
    """A softmax needs a background, or every box would hold an object."""
    if reading.background is not None:
        return reading.background
    columns = len(scores.T)
    if kind != "softmax" and not _sums_to_one(scores):
        return classes == columns - 1
    if kind == "probabilities" and np.median(scores[:, -1]) > _NEARLY_ALL:
        raise FalconetError(
            "its last column of scores looks like the background, which must come first: export "
            "it so, or give --background if the first column is the background"
        )
    return True


def _box_form(boxes: Array) -> BoxForm:
    if _are_ordered(boxes):
        return "corners"
    if np.mean(boxes[:, 2:] >= 0) >= _NEARLY_ALL:
        return "centres"
    raise FalconetError(
        "its boxes are neither corners nor centres with sizes. If they are offsets, the file lacks "
        "their anchors: export it with its boxes decoded. Otherwise give --boxes"
    )
