"""The file's inputs, outputs and metadata, round the network."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np
import onnx

from falconet.formats.onnx_export import boxes
from falconet.formats.onnx_export.network import write_network
from falconet.formats.onnx_export.photo import prepare_photo
from falconet.formats.onnx_export.tensors import Held
from falconet.formats.onnx_export.writer import Writer
from falconet.graph import Graph, ModelSpec
from falconet.graph.passes import ends_in_probabilities, for_inference

NETWORK_OPSET = 17
WHOLE_OPSET = 18  # The first whose Resize antialiases.
PIXELS, INPUT, CONF = "pixels", "input", "conf"


@dataclass(frozen=True)
class Written:
    """The file, and where it holds the network's `input`, `outputs` and the `graph`'s tensors."""

    model: onnx.ModelProto
    graph: Graph
    input: str
    outputs: list[str]
    tensors: dict[str, Held]


def bare_network(spec: ModelSpec) -> Written:
    """What `model.run` computes, for a batch of one."""
    out, graph = Writer(), for_inference(spec.graph)
    out.input(INPUT, (np.float32, (1, *graph.input_shape)))
    results, tensors = write_network(out, graph, INPUT)
    names = [f"output_{number}" for number in range(len(results))]
    if spec.detector is not None:
        names = ["scores", "boxes", "regions"][: len(results)]
    for name, x, shape in zip(names, results, graph.output_shapes, strict=True):
        out.output(name, x, (np.float32, (1, *shape)))
    metadata = _metadata(spec, preprocessing=spec.preprocessing, detector=spec.detector)
    return Written(out.finish(NETWORK_OPSET, metadata), graph, INPUT, names, tensors)


def whole_model(spec: ModelSpec, conf: float, top: int, present: float | None = None) -> Written:
    """From RGB pixels of any size to a result's fields.

    A detector keeps boxes from `conf`. A classifier gives its `top` classes, and any others whose
    probability reaches `present`.
    """
    assert spec.preprocessing is not None
    out, graph = Writer(), for_inference(spec.graph)
    out.input(PIXELS, (np.uint8, ("height", "width", 3)))
    photo = out.add("Shape", PIXELS, end=2)
    source, placement = prepare_photo(out, spec.preprocessing, graph.input_shape, PIXELS, photo)
    results, tensors = write_network(out, graph, source)
    if spec.detector is None:
        _rank_classes(out, graph, results[0], top, present)
    else:
        least, shapes = out.constant(float(conf), CONF), graph.output_shapes
        found = boxes.detections(out, spec.detector, results, shapes, placement, photo, least)
        out.output("class_id", found[0], (np.int64, ["boxes"]))
        out.output("confidence", found[1], (np.float32, ["boxes"]))
        out.output("xyxy", found[2], (np.float32, ["boxes", 4]))
    return Written(out.finish(WHOLE_OPSET, _metadata(spec)), graph, source, results, tensors)


def _rank_classes(out: Writer, graph: Graph, scores: str, top: int, present: float | None) -> None:
    classes = math.prod(graph.output_shapes[0])
    probabilities = scores = out.add("Reshape", scores, [classes])
    if not ends_in_probabilities(graph):
        probabilities = out.add("Softmax" if classes > 1 else "Sigmoid", scores)
    top = min(top, classes)
    count = out.constant([top])
    if present is not None:
        applies = out.cast(out.add("GreaterOrEqual", probabilities, present), np.int64)
        count = out.add("Max", out.add("ReduceSum", applies), count)
    _, best = out.add_many("TopK", 2, scores, count)
    shape = [top] if present is None else ["labels"]
    out.output("class_id", best, (np.int64, shape))
    out.output("confidence", out.add("Gather", probabilities, best), (np.float32, shape))
    out.output("probabilities", probabilities, (np.float32, [classes]))


def _metadata(spec: ModelSpec, **more: object) -> dict[str, str]:
    """Values that are not plain text are JSON."""
    facts = {
        "name": spec.name,
        "task": spec.task,
        "labels": spec.labels,
        "label_ids": spec.label_ids,
        "source": spec.provenance.source,
        "licence": spec.provenance.licence,
        **more,
    }
    return {
        key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for key, value in facts.items()
        if value
    }
