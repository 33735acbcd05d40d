"""`falconet quantize`: a float32 model and some photos in, a checked int8 model file out."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from falconet.api.load import ModelSource, load_spec
from falconet.api.output_argument import output_path
from falconet.data import Sample, calibration_samples, read_split
from falconet.errors import FalconetError
from falconet.evaluation.classes import UnmatchedClassesError, match_classes
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import Array, ModelSpec
from falconet.quantization import Calibration, quantize_graph
from falconet.quantization.comparison import MAX_POINTS_LOST, Comparison, RightAnswers
from falconet.quantization.guard import HeldOut, Outcome, float_share, guard_accuracy
from falconet.quantization.photos import Photo, choose_photos
from falconet.quantization.precision import int8_rungs
from falconet.quantization.study import Study
from falconet.runtime.model import Model, class_count, no_preprocessing
from falconet.storage import atomic_write
from falconet.vision.streams import OnError, Progress
from falconet.zoo.registry import ImageSize

_FEW_PHOTOS = 30


@dataclass(frozen=True)
class QuantizeReport:
    """`check` is the saved file against the float32 model, or None without the guard.

    `raised_layers` are those that the guard gave more precision. Of them, `float_layers` went all
    the way to float32, and they do `float_share` of the mult-adds.
    """

    model: str
    output: str
    file_bytes: int
    calibration_photos: int
    check: Comparison | None
    raised_layers: tuple[str, ...]
    float_layers: tuple[str, ...]
    float_share: float


def quantize(
    model: ModelSource | Model,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    guard: bool = True,
    max_points_lost: float = MAX_POINTS_LOST,
    imgsz: ImageSize | None = None,
    threads: int | None = None,
    on_error: OnError = None,
    progress: Progress = None,
) -> QuantizeReport:
    """Calibrate a model on photos, or on a data set outside its test split, and save it as int8.

    The guard checks the saved file on photos held out from calibration, and raises the worst
    layers' precision until it passes. If it cannot, `AccuracyError` names them, and `output` is
    left as it was. An unreadable photo raises its error, unless `on_error` takes it.
    """
    if not 0 <= max_points_lost <= 100:
        raise FalconetError(f"max_points_lost is {max_points_lost}, but must be from 0 to 100")
    path = output_path(output, model)
    samples = calibration_samples(data)
    spec = load_spec(model.spec if isinstance(model, Model) else model, imgsz=imgsz)
    _check_quantizable(spec)
    try:
        with atomic_write(path) as draft:
            original = Model(spec, threads=threads)
            photos, check = choose_photos(
                original, samples, _validation(data, samples), guard, on_error
            )
            if len(photos) < _FEW_PHOTOS:
                few = f"few photos to calibrate on ({len(photos)}): about 200 give a better model"
                warnings.warn(few, stacklevel=2)
            advance = _counter(progress, len(photos) + len(check))
            study = Study(spec.graph, [each.tensor for each in photos], spec.preprocessing, advance)

            def save(calibration: Calibration) -> None:
                graph = quantize_graph(study.graph, calibration, spec.preprocessing)
                write_model(replace(spec, graph=graph), draft)

            def attempt(calibration: Calibration) -> list[Array]:
                save(calibration)
                return _outputs(Model(read_model(draft), threads=threads), check, advance)

            outcome: Outcome | None = None
            if guard:
                inputs = [photo.tensor for photo in check]
                held_out = HeldOut(inputs, _outputs(original, check), _right_answers(spec, check))
                outcome = guard_accuracy(study, held_out, attempt, max_points_lost)
            else:
                save(study.calibration(int8_rungs(study.expected_ladders())))
    except OSError as error:
        raise FalconetError(f"cannot write {path}: {error.strerror or error}") from error
    raised = outcome.raised if outcome else ()
    floats = tuple(name for name in raised if outcome and name in outcome.calibration.float_layers)
    return QuantizeReport(
        spec.name,
        str(path),
        path.stat().st_size,
        len(photos),
        outcome.comparison if outcome else None,
        raised,
        floats,
        float_share(study.graph, floats),
    )


def _check_quantizable(spec: ModelSpec) -> None:
    if spec.precision == "int8":
        raise FalconetError(f"{spec.name} is int8 already")
    if spec.provenance.random:
        raise FalconetError(
            f"{spec.name} has no trained weights to quantise: "
            "to time it, use bench with --precision int8"
        )
    if spec.preprocessing is None:
        raise FalconetError(f"{no_preprocessing(spec)}, and quantise that file")


def _validation(data: str | os.PathLike[str], samples: Sequence[Sample]) -> list[Sample]:
    try:
        split = set(read_split(data, "val").samples)
    except FalconetError:
        return []
    return [sample for sample in samples if sample in split]


def _right_answers(spec: ModelSpec, photos: Sequence[Photo]) -> RightAnswers:
    names = {photo.label for photo in photos if photo.label is not None}
    right: dict[str | None, frozenset[int]] = {}
    if names and (class_count(spec) or 0) > 1:
        try:
            right.update(match_classes(spec, names).items())
        except UnmatchedClassesError as error:
            warnings.warn(f"checking without labels, because {error}", stacklevel=3)
    return [right.get(photo.label) for photo in photos]


def _outputs(
    model: Model, photos: Sequence[Photo], advance: Callable[[], object] = lambda: None
) -> list[Array]:
    rows = []
    for photo in photos:
        rows.append(model.run(photo.tensor))
        advance()
    return [np.concatenate(parts) for parts in zip(*rows, strict=True)]


def _counter(progress: Progress, total: int) -> Callable[[], object]:
    """Counts photos. The guard's further attempts leave the count at the total."""
    steps = count(1)

    def advance() -> None:
        done = next(steps)
        if progress:
            progress(min(done, total), total)

    return advance
