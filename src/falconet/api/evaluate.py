"""`falconet eval`: how often a model is right on labelled photos."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from falconet.api.model_argument import LoadOptions, ModelLike, resolve
from falconet.api.output_argument import report_path, results_path
from falconet.data import BoxSplit, Split, read_box_split, read_split
from falconet.data.opening import DataSource, data_path
from falconet.data.survey import some_names
from falconet.data.training import HOW_TO_LABEL
from falconet.errors import FalconetError
from falconet.evaluation.boxes import EVAL_CONFIDENCE, detect_all, score_detections
from falconet.evaluation.classes import match_objects
from falconet.evaluation.coco_scores import write_results
from falconet.evaluation.records import BoxEvaluation, Evaluation
from falconet.evaluation.scoring import evaluate_samples
from falconet.graph import ModelSpec
from falconet.runtime.model import Model, check_can_answer, class_labels
from falconet.vision.streams import OnError, Progress


def evaluate(
    model: ModelLike,
    data: DataSource,
    *,
    split: str | None = None,
    report: str | os.PathLike[str] | None = None,
    results: str | os.PathLike[str] | None = None,
    voc07: bool = False,
    conf: float | None = None,
    on_error: OnError = None,
    progress: Progress = None,
    **options: Unpack[LoadOptions],
) -> Evaluation | BoxEvaluation:
    """Score a classifier on class folders or a CSV file, or a detector on labelled boxes.

    Without `split`, the validation split is used, else the test split, else all there is. Where
    there is no validation split, "val" is the photos that `train` holds out. `report` is an HTML
    file to write. An unreadable photo raises its error, unless `on_error` takes it: then it is not
    counted.

    A detector's boxes count from the confidence `conf`, and go to the COCO JSON file `results`.
    `voc07` adds VOC 2007's AP. The other options are those of `load`.
    """
    if report is not None:  # A wrong name or a missing extra must not wait for the work.
        from falconet.report.evaluation_page import write_evaluation_page

        page = report_path(report, [model])
    file = None if results is None else results_path(results)
    data_path(data)
    splits: list[Split | BoxSplit] = []

    def read_data(spec: ModelSpec) -> None:
        check_can_answer(spec)
        if spec.task == "detect":
            splits.append(_labelled_boxes(spec, data, split, on_error))
        elif file or voc07 or conf is not None:
            raise FalconetError(
                f"{spec.name} is a classifier, but --results, --voc07 and --conf are for detectors"
            )
        else:
            splits.append(_labelled_photos(data, split))

    loaded = resolve(model, read_data, **options)
    result: Evaluation | BoxEvaluation
    if isinstance(chosen := splits[0], BoxSplit):
        least = EVAL_CONFIDENCE if conf is None else conf
        result = _score_detector(loaded, chosen, least, voc07, file, on_error, progress)
    else:
        result = evaluate_samples(
            loaded,
            chosen.samples,
            split=chosen.name,
            columns=chosen.columns,
            on_error=on_error,
            progress=progress,
        )
    if report is not None:
        write_evaluation_page(page, result.model, result, facts={"Data": os.fspath(data)})
    return result


def _labelled_photos(data: DataSource, split: str | None) -> Split:
    chosen = read_split(data, split, "classify")
    loose = [sample.path for sample in chosen.samples if not sample.is_labelled]
    if not any(sample.labels for sample in chosen.samples):
        raise FalconetError(f"{_describe(data, chosen.name)} has no labels: {HOW_TO_LABEL}")
    if loose:
        warnings.warn(
            f"photos without a label are not scored: {len(loose)}, such as {loose[0]}", stacklevel=1
        )
    return chosen


def _labelled_boxes(
    spec: ModelSpec, data: DataSource, split: str | None, on_error: OnError
) -> BoxSplit:
    chosen = read_box_split(data, split, on_error=on_error)
    if not (names := {label for sample in chosen.samples for label in sample.labels}):
        raise FalconetError(f"{_describe(data, chosen.name)} has no boxes to score against")
    if unmatched := sorted(names - set(match_objects(spec.name, class_labels(spec), names))):
        warnings.warn(
            f"not scored, since {spec.name} lacks them: {some_names(unmatched)}", stacklevel=1
        )
    return chosen


def _describe(data: DataSource, split: str | None) -> str:
    return f"the {split} split of {data}" if split else os.fspath(data)


def _score_detector(
    model: Model,
    chosen: BoxSplit,
    conf: float,
    voc07: bool,
    results: Path | None,
    on_error: OnError,
    progress: Progress,
) -> BoxEvaluation:
    samples, found = detect_all(
        model, chosen.samples, conf=conf, on_error=on_error, progress=progress
    )
    result = score_detections(samples, found, model.labels, name=model.spec.name, voc07=voc07)
    if results:
        write_results(results, samples, found, _category_ids(model, chosen))
    return replace(result, precision=model.precision, split=chosen.name)


def _category_ids(model: Model, chosen: BoxSplit) -> dict[int, int | str]:
    """The data set's id for each of the model's classes. If it has no ids, the model's own."""
    if not chosen.categories:
        return {index: index for index in range(len(model.labels))}
    used = {label for sample in chosen.samples for label in sample.labels}
    matches = match_objects(model.spec.name, model.labels, chosen.categories)
    # Of two names for one class, the one in use comes last, and so stays.
    ids = {
        model.labels[matches[x]]: chosen.categories[x]
        for x in sorted(matches, key=used.__contains__)
    }
    return {index: ids[label] for index, label in enumerate(model.labels) if label in ids}
