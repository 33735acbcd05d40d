"""`falconet.load`: from a zoo name, a file or a graph to a model that runs."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from falconet.errors import FalconetError
from falconet.formats.falconet_file import read_model, verify_model
from falconet.graph import Graph, ModelSpec, Precision
from falconet.runtime.model import Model
from falconet.vision.sources import user_path
from falconet.zoo import NETWORKS, PRETRAINED
from falconet.zoo.cache import cached
from falconet.zoo.coco import COCO_WEIGHTS
from falconet.zoo.detectors import DETECTORS, coco_detector, random_detector
from falconet.zoo.pretrained import pretrained_model
from falconet.zoo.random_weights import random_model, with_random_weights
from falconet.zoo.registry import ImageSize, image_size, input_size, unknown_name
from falconet.zoo.weights import Recipe

ModelSource = str | os.PathLike[str] | Graph | ModelSpec
PACKAGE = Path(__file__).parents[1]


def load(
    model: ModelSource,
    *,
    precision: Precision | None = None,
    weights: Literal["pretrained"] | None = "pretrained",
    width: float | None = None,
    imgsz: ImageSize | None = None,
    backbone: ModelSource | None = None,
    threads: int | None = None,
    target: str | None = None,
) -> Model:
    """Compile a zoo network, a `.falconet`, `.onnx` or `.tflite` file, or a graph, for this CPU.

    `precision` is by default the model's own. `weights=None` gives seeded random weights, for `run`
    and `bench` only, as does a zoo network for which none are published, or one at another `width`.
    `imgsz` is a side, or (height, width). `backbone` is the classifier that a zoo detector is built
    on. `threads` is by default as many as the process may use, and `target` the best instruction
    set that the CPU has.
    """
    spec = load_spec(
        model, precision=precision, weights=weights, width=width, imgsz=imgsz, backbone=backbone
    )
    return Model(spec, threads=threads, target=target)


def load_spec(
    model: ModelSource,
    *,
    precision: Precision | None = None,
    weights: Literal["pretrained"] | None = "pretrained",
    width: float | None = None,
    imgsz: ImageSize | None = None,
    backbone: ModelSource | None = None,
) -> ModelSpec:
    """The model that `load` would compile."""
    if precision not in (None, *get_args(Precision)):
        raise FalconetError(f"precision is {precision!r}, but must be float32 or int8")
    if weights not in ("pretrained", None):
        raise FalconetError(f"weights is {weights!r}, but must be 'pretrained' or None")
    if isinstance(model, str) and model in DETECTORS:
        if weights and model in COCO_WEIGHTS and width in (None, 1) and backbone is None:
            if precision == "int8":
                raise _needs_photos(model)
            return coco_detector(model, imgsz)
        spec = untrained_detector(model, backbone, width, imgsz)
    elif backbone is not None:
        raise FalconetError(f"backbone is for the zoo's detectors only: {', '.join(DETECTORS)}")
    elif isinstance(model, str) and model in NETWORKS:
        if weights and model in PRETRAINED and width in (None, 1):
            if precision == "int8":
                return _pretrained_int8(model, imgsz)
            return pretrained_model(model, imgsz)
        spec = random_model(model, 1.0 if width is None else width, imgsz)
    else:
        spec = _users_model(model, width, imgsz)
        spec = spec if weights else with_random_weights(spec)
    return _at_precision(spec, precision)


def untrained_detector(
    name: str,
    backbone: ModelSource | None,
    width: float | None,
    imgsz: ImageSize | None,
    seed: int | None = 0,
) -> ModelSpec:
    """Nothing is downloaded. With `seed=None` its weights are placeholders, for counting."""
    if isinstance(backbone, str) and backbone in DETECTORS:
        raise FalconetError(f"{backbone} is a detector, but a backbone must be a classifier")
    if not (backbone is None or (isinstance(backbone, str) and backbone in NETWORKS)):
        backbone = _users_model(backbone, width, None)
        # Timing needs no photos, so any preprocessing will do.
        steps = backbone.preprocessing or Recipe().at((1, 1))
        backbone = replace(backbone, preprocessing=steps)
    return random_detector(name, backbone, 1.0 if width is None else width, imgsz, seed)


def _users_model(model: ModelSource, width: float | None, imgsz: ImageSize | None) -> ModelSpec:
    size = None if imgsz is None else image_size(imgsz)
    if isinstance(model, str | os.PathLike):
        spec = _read_file(os.fspath(model), size)
    elif isinstance(model, Graph | ModelSpec):
        spec = ModelSpec("network", model) if isinstance(model, Graph) else model
        verify_model(spec)
    else:
        raise FalconetError(
            f"a model is a zoo name, a path, a Graph or a ModelSpec, not {type(model).__name__}"
        )
    if width not in (None, 1):
        raise FalconetError(f"{spec.name} has its channels fixed: width is for zoo networks only")
    if size not in (None, spec.graph.input_shape[1:]):
        raise FalconetError(
            f"{spec.name} has its input fixed at {spec.graph.input_shape}: leave out imgsz"
        )
    return spec


def _read_file(name: str, size: tuple[int, int] | None) -> ModelSpec:
    path = user_path(name)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        from falconet.formats.onnx_file import read_onnx

        return read_onnx(path, size)
    if suffix == ".tflite":
        from falconet.formats.tflite_file import read_tflite

        return read_tflite(path, size)
    if suffix in (".pt", ".pth", ".ckpt", ".h5", ".keras", ".pb"):
        raise FalconetError(f"{name} is a framework's own file: export it to ONNX or TFLite first")
    if suffix == ".falconet" or os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on a long name)
        return read_model(path)
    raise unknown_name(name, DETECTORS)


def _at_precision(spec: ModelSpec, precision: Precision | None) -> ModelSpec:
    if precision in (None, spec.precision):
        return spec
    if precision == "float32":
        raise FalconetError(f"{spec.name} is int8, and its float32 weights cannot be recovered")
    if not spec.provenance.random:
        raise _needs_photos(spec.name)
    from falconet.quantization import quantize_graph, synthetic_calibration

    calibration = synthetic_calibration(spec.graph)
    return replace(spec, graph=quantize_graph(spec.graph, calibration, spec.preprocessing))


def _needs_photos(name: str) -> FalconetError:
    return FalconetError(
        f"{name} needs photos to reach int8: run `falconet quantize MODEL PHOTOS -o OUT`, "
        "or only time it, with --no-weights (weights=None)"
    )


def _pretrained_int8(name: str, imgsz: ImageSize | None) -> ModelSpec:
    def quantize() -> ModelSpec:
        from falconet.quantization import quantize_graph, stored_calibration

        calibration = stored_calibration(name)
        spec = pretrained_model(name, imgsz)
        return replace(spec, graph=quantize_graph(spec.graph, calibration, spec.preprocessing))

    height, width = input_size(name, imgsz)
    return cached(f"{name}-{height}x{width}-int8", (PRETRAINED[name], _fingerprint()), quantize)


def _fingerprint() -> str:
    """Changes with any code, record or calibration that goes into a quantised zoo model."""
    digest = hashlib.sha256()
    for package in ("graph", "zoo", "quantization"):
        for path in sorted((PACKAGE / package).rglob("*.*")):
            if path.parent.name != "__pycache__":
                digest.update(path.read_bytes())
    return digest.hexdigest()
