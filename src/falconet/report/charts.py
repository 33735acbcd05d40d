"""The geometry of the page's charts. Positions are fractions of the plot, from its lower left."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from falconet.evaluation.records import BoxClassScore, Epoch
from falconet.report.records import Inspection, LayerKind

_MARGIN = 1.3
_MOST_TICKS = 9


@dataclass(frozen=True)
class LogAxis:
    low: float
    high: float

    @staticmethod
    def around(values: Sequence[float]) -> "LogAxis":
        """Never so short that it would have fewer than two ticks."""
        margin = max(_MARGIN, math.sqrt(6 * min(values) / max(values)))
        return LogAxis(min(values) / margin, max(values) * margin)

    def place(self, value: float) -> float:
        return math.log(value / self.low) / math.log(self.high / self.low)

    @property
    def ticks(self) -> list[float]:
        def inside(digits: Iterable[int]) -> list[float]:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
            values = (digit * 10.0**power for power in powers for digit in digits)
            return [value for value in values if self.low <= value <= self.high]

        fine = inside([1, 2, 5])
        return fine if len(fine) <= _MOST_TICKS else inside([1])


@dataclass(frozen=True)
class Point:
    name: str
    style: str
    mult_adds: int
    time_ms: float
    mark: str = ""


@dataclass(frozen=True)
class Scatter:
    """Cost against time. `floors` holds the time at peak for the two ends of the cost axis."""

    points: Sequence[Point]
    cost: LogAxis
    time: LogAxis
    floors: dict[str, tuple[float, float]]


def scatter(points: Iterable[Point], peaks: Mapping[str, float]) -> Scatter | None:
    """None if no point has both a cost and a time, which log axes need."""
    shown = [point for point in points if point.mult_adds and point.time_ms]
    if not shown:
        return None
    cost = LogAxis.around([point.mult_adds for point in shown])
    floors = {name: (cost.low * 1e3 / x, cost.high * 1e3 / x) for name, x in peaks.items()}
    times = [point.time_ms for point in shown]
    # Room for each peak's line to show, however far the points are from it.
    times += [high / _MARGIN**2 for _, high in floors.values() if high / _MARGIN**2 < min(times)]
    return Scatter(shown, cost, LogAxis.around(times), floors)


def layer_points(model: Inspection) -> list[Point]:
    return [Point(x.name, x.kind, x.mult_adds, x.time_ms or 0) for x in model.layers]


def linear_ticks(highest: float) -> list[float]:
    """Round values from zero to just past `highest`."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(digit * power for digit in (1, 2, 5, 10) if digit * power * 5 >= highest)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


@dataclass(frozen=True)
class KindShare:
    kind: LayerKind
    layers: int
    time: float
    mult_adds: float
    parameters: float


def kind_shares(model: Inspection) -> list[KindShare]:
    groups = {kind: [x for x in model.layers if x.kind == kind] for kind in get_args(LayerKind)}
    return [
        KindShare(
            kind,
            len(layers),
            sum(x.time_share or 0 for x in layers),
            sum(x.mult_adds for x in layers) / max(model.mult_adds, 1),
            sum(x.parameters for x in layers) / max(model.parameters, 1),
        )
        for kind, layers in groups.items()
        if layers
    ]


@dataclass(frozen=True)
class CurvePoint:
    epoch: int
    value: float
    x: float
    y: float


def curve_ticks(epochs: Sequence[Epoch], fields: Iterable[str], is_score: bool) -> list[float]:
    """A loss is drawn from zero. A score is drawn close up, since it gains little at the end."""
    values = [value for field in fields for _, value in _finite(epochs, field)] or [0.0]
    if not is_score:
        return linear_ticks(max(*values, 1e-6))
    step = linear_ticks(max(max(values) - min(values), 0.05))[1]
    high = max(math.ceil(max(values) / step - 1e-9), 2)
    return [step * index for index in range(min(int(min(values) / step), high - 2), high + 1)]


def curve(epochs: Sequence[Epoch], field: str, ticks: Sequence[float]) -> list[CurvePoint]:
    last, span = max(each.epoch for each in epochs), ticks[-1] - ticks[0]
    return [
        CurvePoint(epoch, value, (epoch - 0.5) / last, (value - ticks[0]) / span)
        for epoch, value in _finite(epochs, field)
    ]


def has_curve(epochs: Sequence[Epoch], field: str) -> bool:
    return bool(_finite(epochs, field))


def _finite(epochs: Sequence[Epoch], field: str) -> list[tuple[int, float]]:
    return [(x.epoch, value) for x in epochs if math.isfinite(value := getattr(x, field))]


def mean_curve(classes: Sequence[BoxClassScore]) -> list[float]:
    return [fmean(each) for each in zip(*(x.curve for x in classes), strict=True)]
