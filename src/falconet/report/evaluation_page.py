"""The page that `eval` and `train` write: curves, scores by class, confusions and mistakes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from falconet.evaluation.records import BoxEvaluation, Epoch, Evaluation
from falconet.report.page import render
from falconet.report.pictures import thumbnail

MOST_IN_MATRIX = 25


@dataclass(frozen=True)
class Matrix:
    """Rows are actual classes. With `is_partial`, a last row and column hold all the others."""

    labels: list[str]
    counts: list[list[int]]
    is_partial: bool


def write_evaluation_page(
    path: Path,
    title: str,
    evaluation: Evaluation | BoxEvaluation | None,
    *,
    epochs: Sequence[Epoch] = (),
    best_epoch: int | None = None,
    score_name: str = "top-1",
    facts: Mapping[str, str] | None = None,
) -> None:
    """`facts` are named lines for the heading. `score_name` says what the epochs' score is."""
    classified = evaluation if isinstance(evaluation, Evaluation) else None
    render(
        "detection.html" if isinstance(evaluation, BoxEvaluation) else "evaluation.html",
        path,
        heading=title,
        result=evaluation,
        matrix=confusion_matrix(classified) if classified and classified.confusions else None,
        thumbnail=thumbnail,
        file_name=os.path.basename,
        epochs=epochs,
        best_epoch=best_epoch,
        score_name=score_name,
        facts=facts or {},
    )


def confusion_matrix(evaluation: Evaluation) -> Matrix:
    """Where there are too many classes to read, those that are most often taken for each other."""
    labels = [each.label for each in evaluation.classes]
    if is_partial := len(labels) > MOST_IN_MATRIX:
        wrong = [cell for cell in evaluation.confusions if cell.actual != cell.predicted]
        wrong.sort(key=lambda cell: -cell.images)
        pairs = [label for cell in wrong for label in (cell.actual, cell.predicted)]
        labels = list(dict.fromkeys(pairs + labels))[: MOST_IN_MATRIX - 1]
    places, others = {label: place for place, label in enumerate(labels)}, len(labels)
    counts: Counter[tuple[int, int]] = Counter()
    for cell in evaluation.confusions:
        counts[places.get(cell.actual, others), places.get(cell.predicted, others)] += cell.images
    # Among the others, a wrong answer must not land on the diagonal.
    counts[others, others] = 0
    side = range(others + is_partial)
    return Matrix(labels, [[counts[row, column] for column in side] for row in side], is_partial)
