"""Remove the channels that do least for the time that they take, until a model is fast enough."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from falconet.compression.importance import Ranking, rank_channels
from falconet.compression.int8 import plain_int8
from falconet.compression.material import Workshop
from falconet.compression.refitting import refitted
from falconet.compression.timing import first_within, for_timing, least_times
from falconet.compression.tuning import fine_tune
from falconet.errors import FalconetError
from falconet.graph import Array, Graph, ModelSpec
from falconet.graph.passes import for_inference
from falconet.runtime.engine import Engine
from falconet.training.channels import Wiring, follow_channels, mixes_channels, narrowed

# For the noise in timing, which the saved file must pass again.
_MARGIN = 1.04
_LEAST_SHARE = 0.1
# Of a dense layer's time, what goes into its outputs whatever it reads.
_OUTPUT_SHARE = 0.15
_RATE = 5e-3
_PIXELS_TO_RECOVER, _MOST_EPOCHS = 6e8, 40


def prune_for_speed(spec: ModelSpec, shop: Workshop, speedup: float) -> ModelSpec:
    """A float32 model whose int8 form is `speedup` times as fast as the original's, on one thread.

    A speedup that is out of reach is refused before any training.
    """
    spec = replace(spec, graph=for_inference(spec.graph))
    graph, wiring = spec.graph, follow_channels(spec.graph)
    if not any(len(channel_counts(len(bundle))) > 1 for bundle in wiring.bundles):
        raise FalconetError(f"{spec.name} has no channels that can be removed")
    shop.on_step("Timing the original")
    baseline = Engine(plain_int8(shop.original, shop).graph, threads=1)

    def time_share(keep: Array) -> float:
        timed = for_timing(
            replace(spec, graph=narrowed(graph, wiring, keep)), shop.calibration.chains
        )
        before, after = least_times([baseline, Engine(timed, threads=1, cache=False)])
        return after / before

    shop.on_step("Choosing channels")
    rankings = rank_channels(graph, wiring, shop.inputs, spec.detector)
    plans, expected = removal_path(graph, wiring, rankings, baseline.profile())
    masks = [_mask(wiring, rankings, plan) for plan in plans]
    index, share = first_within(expected, lambda at: time_share(masks[at]), 1 / (speedup * _MARGIN))
    if share * speedup > 1:
        raise FalconetError(
            f"{spec.name} cannot be made {speedup:g} times as fast: with the fewest channels that "
            f"pruning leaves, it is {1 / share:.1f} times as fast"
        )
    shop.on_step("Refitting the layers that lost channels")
    keep = masks[index]
    pruned = replace(spec, graph=refitted(graph, wiring, keep, shop.inputs))
    shop.on_step("Distilling from the original")
    views = _PIXELS_TO_RECOVER / math.prod(graph.input_shape[1:])
    return fine_tune(
        pruned,
        shop,
        views=round(min(views, _MOST_EPOCHS * len(shop.photos.samples))),
        learning_rate=_RATE,
        kept=lambda name: wiring.kept(name, keep),
    )


def channel_counts(channels: int) -> list[int]:
    """What a bundle may be cut to, from all of it downwards. Whole vectors waste no lanes."""
    step = next(
        step for most, step in ((8, 4), (64, 8), (255, 16), (math.inf, 32)) if channels <= most
    )
    return [
        channels,
        *(n for n in range(step, channels, step)[::-1] if n >= _LEAST_SHARE * channels),
    ]


def removal_path(
    graph: Graph, wiring: Wiring, rankings: Sequence[Ranking], times: Mapping[str, float]
) -> tuple[list[Array], list[float]]:
    """Ever smaller counts for the bundles, and the share of the time that each should take.

    Each step does the least damage for the time that it saves, by the layers' measured `times`.
    """
    estimate = _estimator(graph, wiring, times)
    counts = np.array([len(bundle) for bundle in wiring.bundles])
    choices = [channel_counts(count)[1:] for count in counts.tolist()]
    plans, expected = [counts], [1.0]
    while any(choices):
        steps = []
        for index in (index for index, left in enumerate(choices) if left):
            fewer, damage = counts.copy(), rankings[index].damage[::-1]
            fewer[index] = choices[index][0]
            saved = max(expected[-1] - estimate(fewer), 1e-9)
            steps.append(((damage[fewer[index]] - damage[counts[index]]) / saved, index, fewer))
        _, index, counts = min(steps, key=lambda step: step[0])
        del choices[index][0]
        plans.append(counts)
        expected.append(estimate(counts))
    return plans, expected


def _estimator(
    graph: Graph, wiring: Wiring, times: Mapping[str, float]
) -> Callable[[Array], float]:
    nodes = [node for node in graph.nodes if node.name in times]
    sizes = np.array([len(bundle) for bundle in wiring.bundles])
    shares = np.array([times[node.name] for node in nodes]) / sum(times[x.name] for x in nodes)

    def parts(name: str) -> list[float]:
        return [np.isin(wiring.threads[name], bundle).mean() for bundle in wiring.bundles]

    writes = np.array([parts(node.name) for node in nodes])
    reads = np.array([parts(x.inputs[0]) if mixes_channels(x) else 0 * sizes for x in nodes])

    def estimate(counts: Array) -> float:
        gone = 1 - counts / sizes
        return float(shares @ ((1 - writes @ gone) * (1 - (1 - _OUTPUT_SHARE) * (reads @ gone))))

    return estimate


def _mask(wiring: Wiring, rankings: Sequence[Ranking], counts: Array) -> Array:
    keep = np.ones(wiring.count, bool)
    for ranking, count in zip(rankings, counts, strict=True):
        keep[ranking.threads[:-count]] = False
    return keep
