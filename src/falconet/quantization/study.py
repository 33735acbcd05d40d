"""Measure a network on photos, once, and from that make a calibration for any choice of rungs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, Node, Preprocessing, Quantization, ops, reference
from falconet.graph.passes import for_inference
from falconet.quantization.balance import balance_ranges, channel_numbers
from falconet.quantization.calibration import Calibration, Rounding, shorten
from falconet.quantization.clipping import noisiest_channels, search_scales
from falconet.quantization.fitting import fit_rounding
from falconet.quantization.layout import byte_tensors, is_filter
from falconet.quantization.precision import Rung, chains_to_try, climb, cycles
from falconet.quantization.ranges import likely_range
from falconet.quantization.rewrite import quantize_graph
from falconet.quantization.scales import pixel_quantization, range_quantization
from falconet.quantization.sensitivity import measure_sensitivity
from falconet.quantization.statistics import gather
from falconet.quantization.weights import even_chain, groups_of, least_unit, per_weight

Rungs = Mapping[str, Rung]

# A layer leaves its fastest rung if 1% more time takes this share of the outputs' variance away.
NOISE_PER_PERCENT = 1e-4
_PROBED_PHOTOS = 24
_SEARCHED_PHOTOS = 64


class Study:
    """`inputs` are normalised float32 tensors, one a photo, without a batch axis."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        preprocessing: Preprocessing | None = None,
        advance: Callable[[], None] = lambda: None,
    ) -> None:
        self.graph = graph = for_inference(graph)
        stored = byte_tensors(graph)
        self.layers = [n for n in graph.nodes if is_filter(n) and n.inputs[0] in stored]
        if not self.layers:
            raise FalconetError("this network has no convolution or linear layer to quantise")
        self._numbers, owners = channel_numbers(graph, stored)
        watched = {*owners, *(node.inputs[0] for node in graph.nodes if is_filter(node))}
        statistics = gather(graph, _traces(graph, watched, inputs, advance))
        self._covariances = statistics.covariances
        batches = [x[None] for x in inputs[:_SEARCHED_PHOTOS]]
        self._sensitivity = measure_sensitivity(graph, batches[:_PROBED_PHOTOS], statistics.means)
        ranges = {
            name: likely_range(graph, graph[name], statistics.lows[name], statistics.highs[name])
            for name in owners
        }
        self._plain = Calibration(
            self._choose_scales(ranges, batches, preprocessing),
            {node.name: _input_mean(graph, node, statistics.means) for node in self.layers},
        )
        self._stored = {
            node.name: node.quantization
            for node in quantize_graph(graph, self._plain, preprocessing).nodes
            if node.quantization is not None
        }
        self._roundings: dict[tuple[str, int | None], Rounding] = {}
        self._value_noise = self._noise_of_values(owners[preprocessing is not None :])
        self.ladders = {node.name: self._ladder(node) for node in self.layers}

    def default_rungs(self, noise_per_percent: float = NOISE_PER_PERCENT) -> Rungs:
        """All int8, with the longest chains whose noise is in proportion to the time they save."""
        ladders = {name: ladder[:-1] for name, ladder in self.ladders.items()}
        rungs = {name: ladder[0] for name, ladder in ladders.items()}
        percent = sum(rung.cycles for rung in rungs.values()) / 100
        for rate, name, rung in climb(ladders, rungs):
            if rate * percent < noise_per_percent:
                break
            rungs[name] = rung
        return rungs

    def calibration(self, rungs: Rungs) -> Calibration:
        chains = {name: rung.chain for name, rung in rungs.items() if rung.chain is not None}
        return replace(
            self._plain,
            chains=chains,
            roundings={
                name: self._roundings[name, chain]
                for name, chain in chains.items()
                if name in self._covariances and (name, chain) in self._roundings
            },
            float_layers=frozenset(rungs.keys() - chains.keys()),
        )

    def _choose_scales(
        self, ranges: dict[str, Array], batches: Sequence[Array], pixels: Preprocessing | None
    ) -> dict[str, Quantization]:
        graph, first = self.graph, self.graph.nodes[0].name
        inner = {name: bounds for name, bounds in ranges.items() if name != first}
        channels = noisiest_channels(graph, inner, self._sensitivity)
        settled = search_scales(graph, batches, ranges, channels)
        if pixels is not None and first in ranges:
            channels[first] = np.arange(ranges[first].shape[1])
            settled[first], _ = pixel_quantization(pixels, len(channels[first]))
        fixed: list[int] = []
        for name, stored in settled.items():
            ends = np.array([[0], [255]]) - stored.zero_point
            ranges[name][:, channels[name]] = ends * stored.scale
            fixed.extend(self._numbers[name][channels[name]])
        ranges = balance_ranges(graph, ranges, self._numbers, self._sensitivity, fixed)
        tensors = {name: range_quantization(bounds) for name, bounds in ranges.items()}
        for name, stored in settled.items():
            tensors[name].scale[channels[name]] = shorten(stored.scale)
            tensors[name].zero_point[channels[name]] = stored.zero_point
        return tensors

    def _noise_of_values(self, owners: Sequence[str]) -> Array:
        """The noise from rounding each numbered channel, shared among the layers that read it."""
        count = max(numbers.max() for numbers in self._numbers.values()) + 1
        noise = np.zeros(count)
        for name in owners:
            steps = self._stored[name].scale.astype(np.float64)
            noise[self._numbers[name]] = self._sensitivity.rounding.get(name, 0) * steps**2 / 12
        read = np.concatenate([np.unique(self._numbers[node.inputs[0]]) for node in self.layers])
        return np.asarray(noise / np.maximum(np.bincount(read, minlength=count), 1))

    def _ladder(self, node: Node) -> list[Rung]:
        values = self._value_noise[np.unique(self._numbers[node.inputs[0]])].sum()
        rungs = [
            Rung(chain, cycles(self.graph, node, chain), values + self._weight_noise(node, chain))
            for chain in chains_to_try(self.graph, node)
        ]
        return [*rungs, Rung(None, cycles(self.graph, node, None), 0)]

    def _weight_noise(self, node: Node, chain: int) -> float:
        if node.name not in self._sensitivity.rows:
            return 0
        steps, groups = self._stored[node.inputs[0]].scale, groups_of(node)
        folded = node.weights["weight"] * per_weight(node, steps)
        noise = least_unit(node, folded, even_chain(node, chain)).astype(np.float64) ** 2 / 12
        if node.name in self._covariances:
            node = replace(node, quantization=self._stored.get(node.name))
            rounding, shares = fit_rounding(node, steps, self._covariances[node.name], chain)
            self._roundings[node.name, chain] = rounding
            noise *= shares
        rows = (noise * self._sensitivity.rows[node.name]).reshape(groups, -1)
        columns = self._sensitivity.columns[node.name] / steps.astype(np.float64) ** 2
        return float(rows.sum(axis=1) @ columns.reshape(groups, -1).sum(axis=1))


def calibrate(
    graph: Graph, inputs: Sequence[Array], preprocessing: Preprocessing | None = None
) -> Calibration:
    """A calibration for plain int8, from normalised float32 inputs without a batch axis."""
    study = Study(graph, inputs, preprocessing)
    return study.calibration(study.default_rungs())


def _traces(
    graph: Graph, watched: set[str], inputs: Sequence[Array], advance: Callable[[], None]
) -> Iterator[dict[str, Array]]:
    for x in inputs:
        yield {n.name: value for n, value in reference.trace(graph, x[None]) if n.name in watched}
        advance()


def _input_mean(graph: Graph, node: Node, means: Mapping[str, Array]) -> Array:
    """A flattened image keeps one mean a channel, which holds at any image size."""
    source, mean = graph[node.inputs[0]], means[node.inputs[0]]
    if isinstance(source.op, ops.Reshape) and isinstance(node.op, ops.Linear):
        shape = graph.shapes[source.inputs[0]]
        mean = mean.reshape(shape[0] if len(shape) == 3 else len(mean), -1).mean(axis=1)
    return shorten(mean)
