"""The safety boundary: generated code has no bounds checks, so every graph passes here first."""

import math

import msgspec
import numpy as np

from falconet.errors import GraphError
from falconet.graph.fixed_point import MAX_SUM, integer_bias
from falconet.graph.graph import Graph, Node, channel_axis
from falconet.graph.ops import (
    MAX_BOXES,
    BatchNorm,
    Constant,
    Conv,
    Input,
    Shape,
    check_anchors,
    require,
)
from falconet.graph.spec import Detector, Letterbox, Preprocessing

MAX_LAYERS = 10_000
MAX_RANK = 6
MAX_RESIZE = 16_384
MAX_TENSOR_VALUES = 2**28
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def verify(graph: Graph) -> None:
    """Raise GraphError unless every shape, attribute and weight is one that can be compiled."""
    require(len(graph.nodes) <= MAX_LAYERS, f"the network has over {MAX_LAYERS:,} layers")
    inputs = [index for index, node in enumerate(graph.nodes) if isinstance(node.op, Input)]
    require(inputs == [0], "a network needs exactly one input, as its first layer")
    require(graph.outputs, "the network has no output")
    for name in graph.outputs + graph.auxiliary_outputs:
        require(name in graph.shapes, f"no layer makes the output {name!r}")
    for node in graph.nodes:
        try:
            _verify_size(graph, node)
            _verify_attributes(msgspec.to_builtins(node.op))
            _verify_weights(node)
            _verify_quantization(graph, node)
        except GraphError as error:
            raise node.blame(error) from None


def verify_preprocessing(preprocessing: Preprocessing, input_shape: Shape) -> None:
    require(
        len(input_shape) == 3 and input_shape[0] in (1, 3),
        f"photos need a network with an input of 1 or 3 channels, not {input_shape}",
    )
    require(
        all(abs(value) <= 1e6 for value in preprocessing.mean),
        f"mean is {preprocessing.mean}, but must be on the 0-255 scale",
    )
    require(
        all(1e-6 <= value <= 1e6 for value in preprocessing.std),
        f"std is {preprocessing.std}, but must be above zero, on the 0-255 scale",
    )
    if isinstance(resize := preprocessing.resize, Letterbox):
        require(
            all(0 <= level <= 255 for level in resize.fill),
            f"the letterbox's fill is {resize.fill}, but must be on the 0-255 scale",
        )
    elif resize is not None:
        require(
            1 <= resize <= MAX_RESIZE, f"resize is {resize}, but must be from 1 to {MAX_RESIZE:,}"
        )


def verify_detector(detector: Detector, graph: Graph, preprocessing: Preprocessing | None) -> None:
    """Raise GraphError unless a verified graph's outputs are the tables that `detector` reads."""
    require(
        preprocessing is None or isinstance(preprocessing.resize, Letterbox | None),
        "a detector must see the whole photo, stretched or letterboxed, and not a crop",
    )
    has_offsets, shapes = detector.boxes == "offsets", graph.output_shapes
    require(has_offsets or not detector.anchors, f"boxes given as {detector.boxes} take no anchors")
    has_regions = has_offsets and not detector.anchors
    tables = "scores, offsets and regions" if has_regions else "scores and boxes"
    require(
        len(shapes) == 2 + has_regions and all(len(shape) == 2 for shape in shapes),
        f"a detector needs tables of {tables} as its outputs, not {shapes}",
    )
    (rows, columns), boxes, *regions = shapes
    require(columns > detector.background, "the detector scores nothing but the background")
    require(
        boxes in ((rows, 4), (rows, 4 * columns)) and regions in ([], [(rows, 4)]),
        f"scores of {shapes[0]} need four numbers for each box, not {shapes[1:]}",
    )
    check_anchors(detector.anchors)
    anchors = sum(grid.count for grid in detector.anchors)
    require(anchors in (0, rows), f"there are {anchors:,} anchors for {rows:,} rows of scores")
    require(
        all(1e-6 <= factor <= 1e6 for factor in detector.box_scale),
        f"box_scale is {detector.box_scale}, but must be from 1e-6 to 1e6",
    )
    require(0 <= detector.iou <= 1, f"iou is {detector.iou}, but must be from 0 to 1")
    for name, count in (("candidates", detector.candidates), ("limit", detector.limit)):
        require(1 <= count <= MAX_BOXES, f"{name} is {count}, but must be from 1 to {MAX_BOXES:,}")


def _verify_size(graph: Graph, node: Node) -> None:
    shapes = [graph.shapes[node.name]]
    if isinstance(node.op, Conv):
        channels, height, width = graph.shapes[node.inputs[0]]
        top, left, bottom, right = node.op.padding
        shapes.append((channels, top + height + bottom, left + width + right))
    for shape in shapes:
        require(len(shape) <= MAX_RANK, f"{shape} has over {MAX_RANK} dimensions")
        require(
            math.prod(shape) <= MAX_TENSOR_VALUES, f"{shape} has over {MAX_TENSOR_VALUES:,} values"
        )


def _verify_attributes(value: object) -> None:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _verify_attributes(item)
    elif isinstance(value, float):
        require(
            abs(value) <= _FLOAT32_MAX, f"has the attribute {value}, which is not a finite float32"
        )


def _verify_weights(node: Node) -> None:
    for role, values in node.weights.items():
        expected = np.dtype(np.int8 if role == "weight" and node.is_integer else np.float32)
        require(values.dtype == expected, f"its {role} is {values.dtype}, not {expected}")
        require(values.size, f"its {role} is empty")
        require(
            np.isfinite([values.min(), values.max()]).all(), f"its {role} holds NaN or infinity"
        )
    if isinstance(node.op, BatchNorm):
        least = float(node.weights["variance"].min())
        require(least >= 0, "its variance is negative")
        require(least + node.op.epsilon > 0, "its variance is zero, and so is its epsilon")


def _verify_quantization(graph: Graph, node: Node) -> None:
    if (stored := node.quantization) is not None:
        shape = graph.shapes[node.name]
        each = (shape[channel_axis(shape)],)
        require(not isinstance(node.op, Constant), "a constant cannot be quantised")
        require(
            stored.scale.shape == stored.zero_point.shape == each
            and stored.scale.dtype == np.float32
            and stored.zero_point.dtype == np.uint8,
            f"needs {each[0]} float32 scales and uint8 zero points",
        )
        require(
            ((stored.scale >= 1e-30) & (stored.scale <= 1e30)).all(),
            "has a scale outside 1e-30 to 1e30",
        )
    if node.is_integer:
        weight, scale = node.weights["weight"], node.weights["scale"]
        require(
            graph[node.inputs[0]].quantization is not None, "has int8 weights but a float input"
        )
        require(weight.min() >= -127, "has a weight of -128, but int8 weights run from -127 to 127")
        require(scale.min() >= 1e-30, "has a weight scale below 1e-30")
        reach = 255.0 * np.abs(weight).reshape(len(weight), -1).sum(axis=1, dtype=np.int64)
        require(
            (reach + np.abs(integer_bias(node)) <= MAX_SUM).all(), "its sums could overflow 32 bits"
        )
