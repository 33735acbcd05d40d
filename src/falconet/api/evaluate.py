"""`falconet eval`: how often a model is right on labelled photos."""

import os
import warnings
from typing import Unpack

from falconet.api.model_argument import LoadOptions, ModelLike, resolve
from falconet.api.output_argument import report_path
from falconet.data import read_split
from falconet.data.training import HOW_TO_LABEL
from falconet.errors import FalconetError
from falconet.evaluation.records import Evaluation
from falconet.evaluation.scoring import evaluate_samples
from falconet.runtime.model import check_can_answer
from falconet.vision.streams import OnError, Progress


def evaluate(
    model: ModelLike,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    report: str | os.PathLike[str] | None = None,
    on_error: OnError = None,
    progress: Progress = None,
    **options: Unpack[LoadOptions],
) -> Evaluation:
    """Score a model on class folders or a CSV file, which name classes by label or WordNet id.

    Without `split`, the validation split is used, else the test split, else all there is. Where
    there is no validation split, "val" is the photos that `train` holds out. `report` is an HTML
    file to write. An unreadable photo raises its error, unless `on_error` takes it: then it is not
    counted. The other options are those of `load`.
    """
    if report is not None:  # A wrong name or a missing extra must not wait for the work.
        from falconet.report.evaluation_page import write_evaluation_page

        page = report_path(report, [model])
    chosen = read_split(data, split)
    loose = [sample.path for sample in chosen.samples if not sample.is_labelled]
    if not any(sample.labels for sample in chosen.samples):
        where = f"the {chosen.name} split of {data}" if chosen.name else data
        raise FalconetError(f"{where} has no labels: {HOW_TO_LABEL}")
    if loose:
        warnings.warn(
            f"photos without a label are not scored: {len(loose)}, such as {loose[0]}",
            stacklevel=2,
        )
    result = evaluate_samples(
        resolve(model, check_can_answer, **options),
        chosen.samples,
        split=chosen.name,
        columns=chosen.columns,
        on_error=on_error,
        progress=progress,
    )
    if report is not None:
        write_evaluation_page(page, result.model, result, facts={"Data": os.fspath(data)})
    return result
