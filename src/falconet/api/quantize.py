"""`falconet quantize`: a float32 model and some photos in, a checked int8 model file out."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from falconet.api.accuracy_checks import check_against
from falconet.api.load import ModelSource, load_spec
from falconet.api.output_argument import output_path
from falconet.data import Sample, calibration_samples, read_split
from falconet.errors import FalconetError
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import ModelSpec
from falconet.graph.spec import Task
from falconet.quantization import Calibration, quantize_graph
from falconet.quantization.comparison import MAX_POINTS_LOST, Comparison, Verdict
from falconet.quantization.guard import Outcome, float_share, guard_accuracy
from falconet.quantization.photos import choose_photos
from falconet.quantization.precision import int8_rungs
from falconet.quantization.study import Study
from falconet.runtime.model import Model, no_preprocessing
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
    spec = load_spec(model.spec if isinstance(model, Model) else model, imgsz=imgsz)
    _check_quantizable(spec)
    samples, validation = _samples(data, spec.task)
    try:
        with atomic_write(path) as draft:
            original = Model(spec, threads=threads)
            photos, check = choose_photos(original, samples, validation, guard, on_error)
            if len(photos) < _FEW_PHOTOS:
                few = f"few photos to calibrate on ({len(photos)}): about 200 give a better model"
                warnings.warn(few, stacklevel=2)
            advance = _counter(progress, len(photos) + len(check))
            inputs = [photo.tensor for photo in photos]
            study = Study(spec.graph, inputs, spec.preprocessing, advance, spec.detector)

            def save(calibration: Calibration) -> None:
                graph = quantize_graph(study.graph, calibration, spec.preprocessing)
                write_model(replace(spec, graph=graph), draft)

            outcome: Outcome | None = None
            if guard:
                judge = check_against(original, check, advance)

                def attempt(calibration: Calibration) -> Verdict:
                    save(calibration)
                    return judge(Model(read_model(draft), threads=threads))

                held_out = [photo.tensor for photo in check]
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


def _samples(data: str | os.PathLike[str], task: Task) -> tuple[list[Sample], list[Sample]]:
    """All the photos outside the test split, and those of them that are for validation."""
    # Boxes are no labels to a classifier, nor are a photo's classes to a detector.
    samples = [
        sample if (sample.marks is not None) == (task == "detect") else Sample(sample.path)
        for sample in calibration_samples(data, task)
    ]
    try:
        split = {sample.path for sample in read_split(data, "val", task).samples}
    except FalconetError:
        return samples, []
    return samples, [sample for sample in samples if sample.path in split]


def _counter(progress: Progress, total: int) -> Callable[[], object]:
    """Counts photos. The guard's further attempts leave the count at the total."""
    steps = count(1)

    def advance() -> None:
        done = next(steps)
        if progress:
            progress(min(done, total), total)

    return advance
