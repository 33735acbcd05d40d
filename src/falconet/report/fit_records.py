"""What `fit` finds. The JSON, the table and the page are all made from these."""

from dataclasses import dataclass

from falconet.compression.budget import Budget, Costs
from falconet.compression.candidates import Candidate
from falconet.quantization.comparison import Comparison


@dataclass(frozen=True)
class Trial:
    """`scores` are on the validation photos, after each round of short training that it reached."""

    candidate: Candidate
    scores: tuple[float, ...]


@dataclass(frozen=True)
class FitReport:
    """`after`, `accuracy` and `check` are of the saved file, `output`.

    `before` and `float32_accuracy` are of the `chosen` candidate as trained, which is kept as
    `float32_model`. `shortfalls` say what was not met, and then `output` is not the name asked for.
    """

    output: str
    report: str
    float32_model: str
    budget: Budget
    latency_threads: int
    trials: tuple[Trial, ...]
    chosen: Candidate
    teacher: str | None
    before: Costs
    after: Costs
    accuracy_name: str
    float32_accuracy: float
    accuracy: float
    check: Comparison
    shortfalls: tuple[str, ...]
    seconds: float
