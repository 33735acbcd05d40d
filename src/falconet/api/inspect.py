"""`falconet inspect`: where a model's cost is, and how several compare."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import Any, get_args

from falconet import zoo
from falconet.api.load import ModelSource, load_spec, untrained_detector
from falconet.api.model_argument import ModelLike
from falconet.api.output_argument import report_path
from falconet.compiler.targets import choose_target
from falconet.errors import FalconetError
from falconet.graph import Precision
from falconet.report.counting import count, with_default_boxes
from falconet.report.records import Comparison, Inspection
from falconet.report.timing import with_times
from falconet.runtime.model import Model
from falconet.zoo.calibration import calibration_path
from falconet.zoo.detectors import DETECTORS
from falconet.zoo.random_weights import with_random_weights

Size = int | tuple[int, int]


def inspect(
    *models: ModelLike,
    width: float | Iterable[float] | None = None,
    imgsz: Size | list[Size] | None = None,
    precision: Precision | Iterable[Precision] | None = None,
    backbone: ModelSource | None = None,
    profile: bool = False,
    target: str | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Inspection | Comparison:
    """Count each layer's costs. Nothing is downloaded.

    Several models, or a list of widths, sizes or precisions, give a Comparison of every
    combination. An `imgsz` tuple is one size, (height, width). `backbone` is for the zoo's
    detectors. `profile` also times the layers on one thread, with the instruction set `target`.
    `report` profiles too, and writes an HTML page.
    """
    if not models:
        raise FalconetError("inspect needs a model: a zoo name, a file or a graph")
    sources = [model.spec if isinstance(model, Model) else model for model in models]
    # All that can be refused is refused before any time goes into measuring.
    if report is not None:
        from falconet.report.page import write_page

        page = report_path(report, sources)
    if target is not None:
        choose_target(target)
    sizes = [imgsz] if isinstance(imgsz, tuple) else _each(imgsz)
    variants = list(product(sources, _each(width), sizes, _each(precision)))
    results = [
        _count(source, factor, size, kind, backbone) for source, factor, size, kind in variants
    ]

    if profile or report is not None:
        for index, (source, factor, size, _) in enumerate(variants):
            if progress:
                progress(index, len(variants))
            results[index] = _time(results[index], source, factor, size, backbone, target)
        if progress:
            progress(len(variants), len(variants))
    if report is not None:
        write_page(results, page)
    return results[0] if len(results) == 1 else Comparison(tuple(results))


def _each(option: object) -> list[Any]:
    if isinstance(option, Iterable) and not isinstance(option, str):
        return list(option) or [None]
    return [option]


def _count(
    model: ModelSource,
    width: float | None,
    imgsz: Size | None,
    precision: Precision | None,
    backbone: ModelSource | None,
) -> Inspection:
    if precision not in (None, *get_args(Precision)):
        raise FalconetError(f"precision is {precision!r}, but must be float32 or int8")
    if isinstance(model, str) and model in DETECTORS:
        spec = untrained_detector(model, backbone, width, imgsz, seed=None)
        counts = count(model, spec.graph, float(width or 1), precision or "float32")
        return with_default_boxes(counts, spec)
    if isinstance(model, str) and model in zoo.NETWORKS and backbone is None:
        width = 1.0 if width is None else width
        graph = zoo.build(model, width=width, imgsz=imgsz, seed=None)
        return count(model, graph, float(width), precision or "float32")
    # Counting needs no calibration, so only float32 is a demand that the file has to meet.
    demand = None if precision == "int8" else precision
    spec = load_spec(model, precision=demand, width=width, imgsz=imgsz, backbone=backbone)
    return with_default_boxes(count(spec.name, spec.graph, None, precision or spec.precision), spec)


def _time(
    counts: Inspection,
    model: ModelSource,
    width: float | None,
    imgsz: Size | None,
    backbone: ModelSource | None,
    target: str | None,
) -> Inspection:
    """Random weights stand in where real ones would need a download, or photos to reach int8."""
    in_zoo = counts.width is not None
    spec = load_spec(
        model, weights=None if in_zoo else "pretrained", width=width, imgsz=imgsz, backbone=backbone
    )
    if spec.precision == counts.precision:
        return with_times(
            replace(counts, random_weights=spec.provenance.random), spec.graph, target
        )
    from falconet.quantization import quantize_graph, stored_calibration, synthetic_calibration

    graph = spec.graph if in_zoo else with_random_weights(spec).graph
    calibration = synthetic_calibration(graph)
    if counts.width == 1 and calibration_path(spec.name).is_file():
        # Chains are all that weights do to speed, so these make it that of the pretrained network.
        calibration = replace(calibration, chains=stored_calibration(spec.name).chains)
    graph = quantize_graph(graph, calibration, spec.preprocessing)
    return with_times(replace(counts, random_weights=True), graph, target)
