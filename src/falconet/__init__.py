"""Falconet: small vision models that run as native code on an edge CPU.

    model = falconet.load("mobilenet_v2", precision="int8")
    print(model("cat.jpg").label[0])

Each name is imported when it is first used, so that no command pays for another's libraries.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from falconet.api.bench import Benchmark, bench
    from falconet.api.check import check
    from falconet.api.compress import BudgetError, CompressReport, compress
    from falconet.api.convert import Conversion, convert
    from falconet.api.evaluate import evaluate
    from falconet.api.export import Export, export
    from falconet.api.fit import fit
    from falconet.api.inspect import inspect
    from falconet.api.load import load
    from falconet.api.models import ZooEntry, models
    from falconet.api.predict import predict
    from falconet.api.quantize import QuantizeReport, quantize
    from falconet.api.train import Training, train
    from falconet.data.boxes.survey import BoxCheck
    from falconet.data.survey import DataCheck
    from falconet.deploy.parity import ParityError
    from falconet.errors import FalconetError, GraphError, InputError, MissingExtraError
    from falconet.evaluation.records import BoxEvaluation, Evaluation
    from falconet.graph import (
        HARD_SIGMOID,
        HARD_SWISH,
        RELU,
        RELU6,
        SIGMOID,
        SILU,
        Activation,
        Builder,
        Graph,
        ModelSpec,
        Preprocessing,
        Tensor,
    )
    from falconet.quantization.guard import AccuracyError
    from falconet.report.fit_records import FitReport
    from falconet.report.records import Comparison, Inspection
    from falconet.runtime.model import Model
    from falconet.vision.drawing import draw
    from falconet.vision.images import Frame, ImageError
    from falconet.vision.results import Classification, Detections
    from falconet.vision.video import Video, VideoError

    __version__: str

_EXPORTS = {
    "api.bench": ("Benchmark", "bench"),
    "api.check": ("check",),
    "api.compress": ("BudgetError", "CompressReport", "compress"),
    "api.convert": ("Conversion", "convert"),
    "api.evaluate": ("evaluate",),
    "api.export": ("Export", "export"),
    "api.fit": ("fit",),
    "api.inspect": ("inspect",),
    "api.load": ("load",),
    "api.models": ("ZooEntry", "models"),
    "api.predict": ("predict",),
    "api.quantize": ("QuantizeReport", "quantize"),
    "api.train": ("Training", "train"),
    "data.boxes.survey": ("BoxCheck",),
    "data.survey": ("DataCheck",),
    "deploy.parity": ("ParityError",),
    "errors": ("FalconetError", "GraphError", "InputError", "MissingExtraError"),
    "evaluation.records": ("BoxEvaluation", "Evaluation"),
    "graph": ("Activation", "Builder", "Graph", "ModelSpec", "Preprocessing", "Tensor"),
    "graph.activations": ("HARD_SIGMOID", "HARD_SWISH", "RELU", "RELU6", "SIGMOID", "SILU"),
    "quantization.guard": ("AccuracyError",),
    "report.fit_records": ("FitReport",),
    "report.records": ("Comparison", "Inspection"),
    "runtime.model": ("Model",),
    "vision.drawing": ("draw",),
    "vision.images": ("Frame", "ImageError"),
    "vision.results": ("Classification", "Detections"),
    "vision.video": ("Video", "VideoError"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [
    "HARD_SIGMOID",
    "HARD_SWISH",
    "RELU",
    "RELU6",
    "SIGMOID",
    "SILU",
    "AccuracyError",
    "Activation",
    "Benchmark",
    "BoxCheck",
    "BoxEvaluation",
    "BudgetError",
    "Builder",
    "Classification",
    "Comparison",
    "CompressReport",
    "Conversion",
    "DataCheck",
    "Detections",
    "Evaluation",
    "Export",
    "FalconetError",
    "FitReport",
    "Frame",
    "Graph",
    "GraphError",
    "ImageError",
    "InputError",
    "Inspection",
    "MissingExtraError",
    "Model",
    "ModelSpec",
    "ParityError",
    "Preprocessing",
    "QuantizeReport",
    "Tensor",
    "Training",
    "Video",
    "VideoError",
    "ZooEntry",
    "bench",
    "check",
    "compress",
    "convert",
    "draw",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load",
    "models",
    "predict",
    "quantize",
    "train",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
