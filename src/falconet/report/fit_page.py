"""The page that `fit` writes: accuracy against latency and against size, with the choice marked."""

import math
from pathlib import Path

from falconet.report.charts import LogAxis, linear_ticks
from falconet.report.fit_records import FitReport
from falconet.report.page import render


def write_fit_page(result: FitReport, name: str) -> None:
    tried = [x for x in result.trials if x.scores]
    scores = [result.accuracy, *(x.scores[-1] for x in tried)]
    step = linear_ticks(max(max(scores) - min(scores), 0.05))[1]
    first, last = math.ceil(min(scores) / step) - 1, math.floor(max(scores) / step) + 1

    def axis(cost: str) -> LogAxis:
        costs = [result.after, result.budget, *(x.candidate.costs for x in tried)]
        return LogAxis.around([value for each in costs if (value := getattr(each, cost))])

    render(
        "fit.html",
        Path(result.report),
        heading=f"Fitting {name}",
        result=result,
        axes={cost: axis(cost) for cost in ("latency_ms", "file_bytes")},
        ticks=[step * index for index in range(first, last + 1)],
    )
