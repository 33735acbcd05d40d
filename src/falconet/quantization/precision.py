"""Each layer's ladder of precisions, and which rungs are worth their time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from falconet.graph import Graph, Node
from falconet.graph.costs import layer_mult_adds
from falconet.graph.headroom import LONGEST_CHAIN, WORD, is_depthwise
from falconet.quantization.layout import positions
from falconet.quantization.weights import USUAL_CHAIN, even_chain, groups_of, run_length, runs_of

# Cycles for each multiply on a CPU without a dot instruction: the product, and widening a chain.
_PRODUCT_CYCLES = 0.029
_WIDENING_CYCLES = 0.0365
_UNCHAINED_DEPTHWISE_CYCLES = 0.09
# Against the best int8 kernels, where float32 is about four times slower.
_FLOAT_CYCLES = 0.2
# A layer that uses each weight once waits for memory. Without a chain its weights take 16 bits.
_STREAMED_CYCLES = {2: 0.07, 1: 0.08, 0: 0.155, None: 0.31}
# A layer leaves a chain if each 1% more time removes this share of the network's noise, and at
# least this share of the outputs' variance.
_SHARE_PER_PERCENT = 0.02
_NOISE_PER_PERCENT = 1e-4


@dataclass(frozen=True)
class Rung:
    """One way to run a layer: int8 with a chain, which may be 0, or float32 for None."""

    chain: int | None
    cycles: float
    noise: float


Ladders = Mapping[str, Sequence[Rung]]
Rungs = Mapping[str, Rung]


def int8_rungs(ladders: Ladders) -> Rungs:
    """All int8, with the longest chains whose noise is in proportion to the time that they save."""
    ladders = {name: ladder[:-1] for name, ladder in ladders.items()}
    rungs = {name: ladder[0] for name, ladder in ladders.items()}
    percent = sum(rung.cycles for rung in rungs.values()) / 100
    for rate, name, rung in climb(ladders, rungs):
        if rate * percent < max(_NOISE_PER_PERCENT, _SHARE_PER_PERCENT * total_noise(rungs)):
            break
        rungs[name] = rung
    return rungs


def total_noise(rungs: Rungs) -> float:
    return sum(rung.noise for rung in rungs.values())


def chains_to_try(graph: Graph, node: Node) -> list[int]:
    """From the fastest to the most precise. Most dense layers gain nothing from a chain of one."""
    if positions(graph, node.name) == 1:
        return [*dict.fromkeys((even_chain(node, 2), 1, 0))]
    depthwise = is_depthwise(node.weights["weight"], groups_of(node))
    chains = (even_chain(node, chain) for chain in (LONGEST_CHAIN, USUAL_CHAIN, 2, 1))
    return [*dict.fromkeys(chain for chain in chains if chain > 1 - depthwise), 0]


def cycles(graph: Graph, node: Node, chain: int | None) -> float:
    """A rough cost, for weighing one layer against another."""
    weight, words = node.weights["weight"], run_length(node)
    if positions(graph, node.name) == 1:
        return _STREAMED_CYCLES[chain] * layer_mult_adds(graph, node)
    if chain is None:
        each = _FLOAT_CYCLES
    elif chain == 0 and is_depthwise(weight, groups_of(node)):
        each = _UNCHAINED_DEPTHWISE_CYCLES
    else:
        each = _PRODUCT_CYCLES + _WIDENING_CYCLES * math.ceil(words / (chain or 1)) / words
    lanes = runs_of(node, weight[:1]).shape[1] * words * WORD
    return float(each * layer_mult_adds(graph, node) * lanes / weight[0].size)


def climb(ladders: Ladders, start: Rungs) -> Iterator[tuple[float, str, Rung]]:
    """Raise one layer at a time, always the one that sheds the most noise for a cycle.

    Gives that rate, the layer and its new rung.
    """

    def best_step(name: str, now: Rung) -> tuple[float, Rung] | None:
        steps = (
            ((now.noise - rung.noise) / max(rung.cycles - now.cycles, 1), rung)
            for rung in ladders[name]
            if rung.noise < now.noise and rung.cycles >= now.cycles
        )
        return max(steps, key=lambda step: step[0], default=None)

    waiting = {name: step for name, rung in start.items() if (step := best_step(name, rung))}
    while waiting:
        name = max(waiting, key=lambda name: waiting[name][0])
        rate, rung = waiting.pop(name)
        yield rate, name, rung
        if step := best_step(name, rung):
            waiting[name] = step
