"""Score a compiled model on labelled photos."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from falconet.data import Sample
from falconet.errors import FalconetError
from falconet.evaluation.average_precision import average_precision, mean_average_precision
from falconet.evaluation.classes import match_classes
from falconet.evaluation.records import ClassScore, Confusion, Evaluation, Mistake
from falconet.runtime.model import PRESENT, Model, answer_only
from falconet.vision.results import Classification
from falconet.vision.streams import OnError, Progress

MOST_MISTAKES = 24

Answers = Iterable[tuple[Sample, Classification]]


def evaluate_samples(
    model: Model,
    samples: Sequence[Sample],
    *,
    split: str | None = "val",
    columns: Sequence[str] = (),
    on_error: OnError = None,
    progress: Progress = None,
) -> Evaluation:
    """Score the labelled samples. An unreadable one raises, unless `on_error` takes it.

    With `columns`, the data says nothing of any other attribute, so those are not scored.
    """
    labelled = {str(sample.path): sample for sample in samples if sample.is_labelled}
    has_attributes = any(sample.attributes is not None for sample in samples)
    multi_label = has_attributes or model.multi_label
    names = [*columns, *(name for sample in labelled.values() for name in sample.labels)]
    ids = match_classes(model.spec, names, skip_unknown=has_attributes)

    def answers(top: int) -> Iterator[tuple[Sample, Classification]]:
        results = model.answer_each(list(labelled), answer_only, top=top, on_error=on_error)
        done = 0
        for done, result in enumerate(results, 1):
            yield labelled[str(result.source)], cast("Classification", result)
            if progress:
                progress(done, len(labelled))
        if not done:
            raise FalconetError("no labelled photo could be read")

    blank = Evaluation(model.spec.name, model.precision, split, images=0, top1=0, top5=0)
    if not multi_label:
        spelling = {name: model.labels[min(each)] for name, each in ids.items()}
        return _single_label(blank, answers(top=5), ids, spelling, model.labels)
    scored = sorted(set().union(*ids.values())) if columns else list(range(len(model.labels)))
    return _multi_label(blank, answers(top=len(model.labels)), ids, scored, model.labels)


def _single_label(
    blank: Evaluation,
    answers: Answers,
    ids: dict[str, frozenset[int]],
    spelling: dict[str, str],
    labels: Sequence[str],
) -> Evaluation:
    cells: Counter[tuple[str, str]] = Counter()
    actual: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    top5, mistakes = 0, []
    for sample, result in answers:
        (name,) = sample.labels
        truth, answer = spelling[name], result.label[0]
        hits = [index in ids[name] for index in result.class_id.tolist()]
        cells[truth, answer] += 1
        actual[truth] += 1
        predicted[answer] += 1
        correct[truth] += hits[0]
        top5 += any(hits)
        if not hits[0]:
            confidence = float(result.confidence[0])
            mistakes.append(Mistake(str(sample.path), (truth,), (answer,), confidence))
    seen = [label for label in dict.fromkeys(labels) if actual[label] or predicted[label]]
    return replace(
        blank,
        images=actual.total(),
        top1=correct.total() / actual.total(),
        top5=top5 / actual.total(),
        classes=tuple(_class_score(x, actual[x], predicted[x], correct[x]) for x in seen),
        confusions=tuple(Confusion(*pair, count) for pair, count in sorted(cells.items())),
        mistakes=tuple(sorted(mistakes, key=lambda each: -each.confidence)[:MOST_MISTAKES]),
    )


def _multi_label(
    blank: Evaluation,
    answers: Answers,
    ids: dict[str, frozenset[int]],
    scored: list[int],
    labels: Sequence[str],
) -> Evaluation:
    paths, score_rows, truth_rows = [], [], []
    for sample, result in answers:
        row = np.zeros(len(labels), bool)
        row[[index for name in sample.labels for index in ids.get(name, ())]] = True
        paths.append(str(sample.path))
        truth_rows.append(row[scored])
        score_rows.append(result.confidence[np.argsort(result.class_id)][scored])
    scores, truth = np.array(score_rows), np.array(truth_rows)
    names, said = np.array(labels, object)[scored], scores >= PRESENT
    hits = np.take_along_axis(truth, np.argsort(-scores, axis=1, kind="stable")[:, :5], axis=1)
    rightly_silent = ~truth.any(axis=1) & ~said.any(axis=1)
    errors = np.where(said != truth, np.abs(truth - scores), 0).max(axis=1)
    worst = [row for row in np.argsort(-errors, kind="stable")[:MOST_MISTAKES] if errors[row]]
    counts = np.stack([truth, said, truth & said]).sum(axis=1).T.tolist()
    return replace(
        blank,
        images=len(paths),
        top1=float(np.mean(hits[:, 0] | rightly_silent)),
        top5=float(np.mean(hits.any(axis=1) | rightly_silent)),
        map=mean_average_precision(scores, truth),
        classes=tuple(
            replace(_class_score(name, *count), average_precision=average_precision(ours, theirs))
            for name, count, ours, theirs in zip(names, counts, scores.T, truth.T, strict=True)
            if any(count)
        ),
        mistakes=tuple(
            Mistake(paths[x], tuple(names[truth[x]]), tuple(names[said[x]]), float(errors[x]))
            for x in worst
        ),
    )


def _class_score(label: str, images: int, predicted: int, correct: int) -> ClassScore:
    precision, recall = (correct / total if total else None for total in (predicted, images))
    return ClassScore(label, images, predicted, correct, precision, recall)
