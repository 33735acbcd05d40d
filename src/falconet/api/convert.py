"""`falconet convert`: save a model with its preprocessing and labels as one `.falconet` file."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
import numpy as np

from falconet.api.load import ModelSource, load_spec
from falconet.errors import FalconetError
from falconet.formats.falconet_file import write_model
from falconet.formats.importing.detector import (
    BoxForm,
    BoxUnits,
    Reading,
    as_detector,
    is_background,
    is_yolo,
)
from falconet.formats.label_file import Labels, read_labels, split_ids
from falconet.graph import Detector, Letterbox, ModelSpec, Precision, Preprocessing
from falconet.graph.spec import ScoreKind, Task, Triple
from falconet.runtime.model import class_count
from falconet.zoo.imagenet import imagenet_classes
from falconet.zoo.registry import ImageSize

Interpolation = Literal["bilinear", "bicubic", "linear"]
PerChannel = float | Sequence[float]
PathLike = str | os.PathLike[str]
# Preprocessing that leaves a quantised input fewer grey levels than this cannot be what was meant.
_FEWEST_LEVELS = 16
_GREY_BORDERS = Letterbox(centred=True, fill=(114, 114, 114))
_YOLO = Preprocessing((0, 0, 0), (255, 255, 255), _GREY_BORDERS, "linear")


@dataclass(frozen=True)
class Conversion:
    """What was written. Shapes leave out the batch."""

    output: str
    file_bytes: int
    precision: Precision
    task: Task
    input_shape: tuple[int, ...]
    output_shapes: list[tuple[int, ...]]
    preprocessing: Preprocessing | None
    labels: int
    detector: Detector | None = None


def convert(
    model: ModelSource,
    output: PathLike,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: int | None = None,
    interpolation: Interpolation | None = None,
    labels: PathLike | Sequence[str] | None = None,
    imgsz: ImageSize | None = None,
    task: Task | None = None,
    letterbox: bool | None = None,
    iou: float | None = None,
    scores: ScoreKind | None = None,
    background: bool | None = None,
    boxes: BoxForm | None = None,
    box_units: BoxUnits | None = None,
) -> Conversion:
    """Save an ONNX, TFLite or `.falconet` file, or a zoo network, as a `.falconet` file.

    The network's input is (pixel - `mean`) / `std`, with pixels from 0 to 255, in BGR order if
    `bgr`. A photo's short side is scaled to `resize` and its centre cropped; without `resize` it is
    stretched. `labels` is a file of class names, or the names. `imgsz` sets the input's size.
    What is not given stays as the model has it: nothing is guessed.

    `task="detect"` makes a detector of a network that gives scores and boxes, or YOLO's one table,
    which also brings YOLO's preprocessing. `letterbox` keeps a photo's shape between grey borders,
    and `iou` is the overlap at which NMS drops a box. The last four say how to read the outputs,
    where a trial run cannot tell.
    """
    target = _path(output)
    _check_target(target, [model, labels])
    _check_choice("task", task, get_args(Task))
    _check_choice("interpolation", interpolation, get_args(Interpolation))
    _check_choice("scores", scores, get_args(ScoreKind))
    _check_choice("boxes", boxes, get_args(BoxForm))
    _check_choice("box_units", box_units, get_args(BoxUnits))
    reading = Reading(scores, background, boxes, box_units)
    changes: dict[str, Any] = {
        "mean": _per_channel("mean", mean),
        "std": _per_channel("std", std),
        "bgr": bgr,
        "resize": resize,
        "interpolation": interpolation,
    }
    names = _labels(labels)
    spec = load_spec(model, imgsz=imgsz)
    changes = {key: value for key, value in changes.items() if value is not None}
    detects = (task or spec.task) == "detect"
    if detects:
        spec, changes = _framing(spec, changes, letterbox)
    elif (letterbox, iou, reading) != (None, None, Reading()):
        raise FalconetError(
            "--letterbox, --iou, --scores, --background, --boxes and --box-units need --task detect"
        )
    if changes:
        spec = replace(spec, preprocessing=_preprocessing(spec, changes))
    if detects:
        spec = _detector(spec, reading, iou, names, labels)
    elif task or names:
        classes = _classes(spec)
        if names:
            _check_count(names, classes, labels)
            spec = replace(spec, labels=names.names, label_ids=names.ids)
    write_model(spec, target)
    return Conversion(
        str(target),
        target.stat().st_size,
        spec.precision,
        spec.task,
        spec.graph.input_shape,
        spec.graph.output_shapes,
        spec.preprocessing,
        len(spec.labels),
        spec.detector,
    )


def _framing(
    spec: ModelSpec, changes: dict[str, Any], letterbox: bool | None
) -> tuple[ModelSpec, dict[str, Any]]:
    """A detector sees the whole photo: stretched, or between borders."""
    if "resize" in changes:
        raise FalconetError(
            "--resize crops, but a detector must see the whole photo: leave it out, or give "
            "--letterbox to keep the photo's shape"
        )
    steps = spec.preprocessing
    if spec.detector is None and is_yolo(spec.graph):
        steps = msgspec.structs.replace(steps, resize=_GREY_BORDERS) if steps else _YOLO
    elif steps and isinstance(steps.resize, int):
        steps = msgspec.structs.replace(steps, resize=None)
    if letterbox is not None:
        changes = changes | {"resize": _GREY_BORDERS if letterbox else None}
    return replace(spec, preprocessing=steps), changes


def _detector(
    spec: ModelSpec, reading: Reading, iou: float | None, names: Labels | None, source: object
) -> ModelSpec:
    if names and names.names and is_background(names.names[0]):
        names = Labels(names.names[1:], names.ids[1:])
    if spec.detector is None:
        spec = as_detector(spec, reading, len(names.names) if names else None)
    elif reading != Reading():
        raise FalconetError(
            f"{spec.name} is a detector already: to read its outputs otherwise, convert the "
            "original file"
        )
    assert spec.detector is not None
    if names:
        _check_count(names, spec.detector.class_count(spec.graph), source, detects=True)
        spec = replace(spec, labels=names.names, label_ids=names.ids)
    if iou is None:
        return spec
    assert spec.detector is not None
    return replace(spec, detector=msgspec.structs.replace(spec.detector, iou=float(iou)))


def _check_target(target: Path, sources: Sequence[object]) -> None:
    if target.suffix.lower() != ".falconet":
        raise FalconetError(f"the output must be a file whose name ends in .falconet, not {target}")
    for source in sources:
        with suppress(OSError):
            if isinstance(source, str | os.PathLike) and target.samefile(_path(source)):
                raise FalconetError(f"{target} is an input too: give -o another name")


def _path(name: PathLike) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise FalconetError(f"{name} is {value!r}, but must be {' or '.join(choices)}")


def _per_channel(name: str, value: PerChannel | None) -> Triple | None:
    if value is None:
        return None
    try:
        first, second, third = np.broadcast_to(np.asarray(value, float).ravel(), 3).tolist()
    except (TypeError, ValueError):
        raise FalconetError(f"{name} is {value!r}, but must be one number or three") from None
    least = 0 if name == "std" else -math.inf
    if not all(least < each < math.inf for each in (first, second, third)):
        wanted = "above 0" if name == "std" else "finite"
        raise FalconetError(f"{name} is {_shown((first, second, third))}, but must be {wanted}")
    return first, second, third


def _shown(values: Sequence[float], factor: float = 1) -> str:
    return ",".join(
        f"{value * factor:.6g}" for value in values[: 1 if len(set(values)) == 1 else 3]
    )


def _preprocessing(spec: ModelSpec, changes: dict[str, Any]) -> Preprocessing:
    if spec.preprocessing is not None:
        steps = msgspec.structs.replace(spec.preprocessing, **changes)
    elif "mean" in changes and "std" in changes:
        steps = Preprocessing(**changes)
    else:
        raise FalconetError(
            f"{spec.name} does not say how to normalise a photo: give both --mean and --std "
            "(for pixels from 0 to 1, --mean 0 --std 255)"
        )
    if max(steps.std) < 1 and max(map(abs, steps.mean)) <= 1:
        raise FalconetError(
            "--mean and --std are on the 0-255 scale, and these look like fractions: "
            f"try --mean {_shown(steps.mean, 255)} --std {_shown(steps.std, 255)}"
        )
    if spec.graph.input_shape[0] == 1 and len({*zip(steps.mean, steps.std, strict=True)}) > 1:
        raise FalconetError(f"{spec.name} takes grey images: give one --mean and one --std")
    side = min(spec.graph.input_shape[-2:])
    if isinstance(resize := changes.get("resize"), Real) and resize < side:
        raise FalconetError(
            f"resize is {steps.resize}, but must be at least {side}, the short side of the crop"
        )
    _check_quantized_input(spec, steps)
    return steps


def _check_quantized_input(spec: ModelSpec, steps: Preprocessing) -> None:
    """Catches `--mean 0 --std 1`, given because the file's input is bytes."""
    if (stored := spec.graph.nodes[0].quantization) is None:
        return
    scale, zero = float(stored.scale[0]), int(stored.zero_point[0])
    codes = np.rint((np.arange(256) - steps.mean[0]) / steps.std[0] / scale + zero).clip(0, 255)
    if (levels := len(np.unique(codes))) < _FEWEST_LEVELS:
        raise FalconetError(
            f"{spec.name} takes values from {-zero * scale:.3g} to {(255 - zero) * scale:.3g}, so "
            f"this --mean and --std leave only {levels} grey levels; to feed it the pixels as its "
            f"bytes, give --mean {zero} --std {1 / scale:.6g}"
        )


def _labels(source: PathLike | Sequence[str] | None) -> Labels | None:
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        labels = read_labels(_path(source))
    else:
        labels = split_ids([str(name) for name in source])
    if not labels.ids:
        return labels
    names, ids = imagenet_classes()
    known = dict(zip(ids, names, strict=True))
    return replace(labels, names=tuple(known.get(name, name) for name in labels.names))


def _classes(spec: ModelSpec) -> int:
    if spec.detector is not None or (classes := class_count(spec)) is None:
        raise FalconetError(
            f"{spec.name} is not a classifier: its outputs are {spec.graph.output_shapes}. "
            "For a detector give --task detect; otherwise leave out --labels and --task"
        )
    return classes


def _check_count(labels: Labels, classes: int, source: object, detects: bool = False) -> None:
    if (count := len(labels.names)) == classes:
        return
    first = "".join(labels.names[:1])
    hints = {
        classes + 1: f"if the first, {first!r}, is a background or a heading, remove it",
        classes - 1: "if the model's first class is a background, add a first line for it",
    }
    if detects:
        hints[classes - 1] = "if its first column of scores is a background, give --background"
    where = source if isinstance(source, str | os.PathLike) else "labels"
    raise FalconetError(
        f"{where} has {count} class names, but the model scores {classes} classes: "
        + hints.get(count, "give one name a line, in the model's order")
    )
