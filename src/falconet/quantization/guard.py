"""The accuracy guard: raise the noisiest layers' precision until the model passes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from falconet.errors import FalconetError
from falconet.graph import Array, Graph
from falconet.graph.costs import layer_mult_adds, mult_adds
from falconet.quantization.calibration import Calibration
from falconet.quantization.comparison import Comparison, Verdict
from falconet.quantization.precision import Ladders, Rung, Rungs, climb, int8_rungs, total_noise
from falconet.quantization.study import Study

MAX_ATTEMPTS = 8
# Past this share of the mult-adds in float32, the model would be int8 in name only.
MAX_FLOAT_SHARE = 0.5
# Each attempt raises layers until this share of the last one's estimated noise is left.
_NOISE_LEFT = 0.6
_NAMED_LAYERS = 5


class AccuracyError(FalconetError):
    """No int8 form of the model passes the guard. `layers` names the worst, worst first."""

    def __init__(self, message: str, layers: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.layers = tuple(layers)


@dataclass(frozen=True)
class Outcome:
    """`raised` names the layers that the guard raised, to float32 or to a shorter chain."""

    calibration: Calibration
    comparison: Comparison
    raised: tuple[str, ...]
    attempts: int


def guard_accuracy(
    study: Study,
    held_out: Sequence[Array],
    attempt: Callable[[Calibration], Verdict],
    max_points_lost: float,
) -> Outcome:
    """`attempt` builds a model and judges it on the `held_out` inputs. The last one has passed."""
    start = rungs = int8_rungs(study.expected_ladders())
    ladders: Ladders = {}
    for count in range(1, MAX_ATTEMPTS + 1):
        calibration = study.calibration(rungs)
        comparison, worst_first = attempt(calibration)
        if (shortfall := comparison.shortfall(max_points_lost)) is None:
            raised = tuple(name for name in rungs if rungs[name].chain != start[name].chain)
            return Outcome(calibration, comparison, raised, count)
        if not ladders:
            ladders = study.observed_ladders([held_out[index] for index in worst_first])
            start = rungs = {name: _same_rung(ladders[name], rung) for name, rung in start.items()}
        if (higher := _raise(study.graph, ladders, rungs)) == rungs:
            break
        rungs = higher
    layers = sorted(start, key=lambda name: -start[name].noise)[:_NAMED_LAYERS]
    raise AccuracyError(
        f"int8 fails the accuracy guard on {comparison.photos} held-out photos: {shortfall}, with "
        f"{len(calibration.float_layers)} of {len(rungs)} layers in float32. The worst layers are "
        f"{', '.join(map(repr, layers))}. Give more photos, keep float32, or let "
        "`falconet compress MODEL DATA -o OUT` fine-tune it in int8; --no-guard skips this",
        layers,
    )


def float_share(graph: Graph, float_layers: Iterable[str]) -> float:
    """The share of the mult-adds that these layers do."""
    return sum(layer_mult_adds(graph, graph[name]) for name in float_layers) / mult_adds(graph)


def _same_rung(ladder: Sequence[Rung], rung: Rung) -> Rung:
    return next(each for each in ladder if each.chain == rung.chain)


def _raise(graph: Graph, ladders: Ladders, rungs: Rungs) -> Rungs:
    higher = dict(rungs)
    goal = _NOISE_LEFT * total_noise(rungs)
    for _, name, rung in climb(ladders, rungs):
        floats = [each for each, now in {**higher, name: rung}.items() if now.chain is None]
        if float_share(graph, floats) <= MAX_FLOAT_SHARE:
            higher[name] = rung
        if total_noise(higher) <= goal:
            break
    return higher
