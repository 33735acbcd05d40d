"""The networks, widths and input sizes that a budget has room for, found without any training."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from falconet.compression.budget import Budget, Costs, measure
from falconet.compression.timing import first_within, for_timing
from falconet.errors import FalconetError, GraphError
from falconet.graph import ModelSpec
from falconet.graph.costs import mult_adds, parameters
from falconet.graph.ops import Pair

WIDTHS = (1.0, 0.75, 0.5, 0.35, 0.25)
MOST_CANDIDATES = 6
# Weight sharing is counted on to divide an int8 file's size by up to this.
MOST_SHARING = 3
_WIDTHS_TO_TRY = 2
_SIDE_SHARES = (1, 6 / 7, 5 / 7, 4 / 7, 1 / 2, 3 / 7, 2 / 7, 1 / 7)
_SIDE_STEP, _LEAST_SIDE = 16, 32
# Smaller inputs than this share of the side are a last resort.
_FAIR_SIDE_SHARE = 0.4
# Trained weights may need shorter chains than the random ones that are timed.
_TIME_MARGIN = 1.03

# An untrained model from a zoo name, a width and an input size.
Build = Callable[[str, float, Pair], ModelSpec]


@dataclass(frozen=True)
class Candidate:
    """`costs` are of plain int8, so the file may yet have to shrink."""

    network: str
    width: float
    imgsz: Pair
    costs: Costs

    @property
    def title(self) -> str:
        return f"{self.network}, width {self.width:g}, {self.imgsz[0]}x{self.imgsz[1]}"


def input_sizes(full: Pair) -> list[Pair]:
    """From the full size down, in its shape."""

    def side(length: float) -> int:
        return max(_SIDE_STEP * round(length / _SIDE_STEP), _LEAST_SIDE)

    smaller = ((side(full[0] * share), side(full[1] * share)) for share in _SIDE_SHARES[1:])
    return list(dict.fromkeys([full, *(x for x in smaller if math.prod(x) < math.prod(full))]))


class Search:
    """Latency is measured on so many `threads`. `on_step` is told what is being compiled."""

    def __init__(
        self,
        build: Build,
        full_size: Pair,
        budget: Budget,
        threads: int,
        on_step: Callable[[str], object],
    ) -> None:
        self._build, self._budget, self._threads, self._on_step = build, budget, threads, on_step
        self._sizes, self._measured = input_sizes(full_size), cache(self._measure)
        self._seen: list[Candidate] = []

    def candidates(self, networks: Sequence[str], hurried: Callable[[], bool]) -> list[Candidate]:
        """Each network's widest forms at their largest size, the most promising first.

        Once `hurried`, it settles for what it has. If nothing fits, it says what came nearest.
        """
        found: list[Candidate] = []
        fitting = [islice(self._fitting(network), _WIDTHS_TO_TRY) for network in networks]
        for each in fitting * _WIDTHS_TO_TRY:
            if not (found and hurried()):
                found += islice(each, 1)
        if not found:
            raise self._impossible(networks)
        fair = _FAIR_SIDE_SHARE**2 * math.prod(self._sizes[0])
        # Whole pretrained weights learn far sooner than a part of them does.
        found.sort(key=lambda x: (math.prod(x.imgsz) < fair, -x.width, -x.costs.mult_adds))
        return found[:MOST_CANDIDATES]

    def _fitting(self, network: str) -> Iterator[Candidate]:
        for width in WIDTHS:
            graph, budget = self._build(network, width, self._sizes[0]).graph, self._budget
            room = min(
                (budget.file_bytes or math.inf) * MOST_SHARING, budget.memory_bytes or math.inf
            )
            areas = [math.prod(size) / math.prod(self._sizes[0]) for size in self._sizes]
            expected = [area * mult_adds(graph) / self._mult_adds_allowed() for area in areas]
            if parameters(graph) > room or expected[-1] > 2:
                continue
            at, load = first_within(expected, partial(self._load_at, network, width), 1)
            if load <= 1 and (candidate := self._measured(network, width, self._sizes[at])):
                yield candidate
                if at == 0 and self._budget.shares(candidate.costs).get("file_bytes", 0) <= 1:
                    return

    def _mult_adds_allowed(self) -> float:
        """At the best rate seen so far. Before any is, the guess is a hopeful one."""
        rate = max((x.costs.mult_adds / x.costs.latency_ms for x in self._seen), default=2e8)
        return min(rate * (self._budget.latency_ms or 1e9), self._budget.mult_adds or math.inf)

    def _load_at(self, network: str, width: float, at: int) -> float:
        candidate = self._measured(network, width, self._sizes[at])
        return self._load(candidate) if candidate else 1e-3

    def _load(self, candidate: Candidate) -> float:
        """The largest share that it takes of any limit."""
        factors = {"latency_ms": _TIME_MARGIN, "file_bytes": 1 / MOST_SHARING}
        shares = self._budget.shares(candidate.costs)
        return max(share * factors.get(name, 1) for name, share in shares.items())

    def _measure(self, network: str, width: float, size: Pair) -> Candidate | None:
        """None if the input is too small for this network."""
        try:
            spec = self._build(network, width, size)
        except GraphError:
            return None
        costs = measure(replace(spec, graph=for_timing(spec)), self._threads)
        self._seen.append(candidate := Candidate(network, width, size, costs))
        self._on_step(f"Measured {candidate.title}: {costs.latency_ms:.3g} ms")
        return candidate

    def _impossible(self, networks: Sequence[str]) -> FalconetError:
        for network in networks:
            any(self._measured(network, WIDTHS[-1], size) for size in reversed(self._sizes))
        nearest = min(self._seen, key=self._load)
        missed = self._budget.shortfalls(nearest.costs) or ["it leaves no time to spare"]
        return FalconetError(
            f"no model fits the budget. The nearest is {nearest.title}: {', and '.join(missed)}"
        )
