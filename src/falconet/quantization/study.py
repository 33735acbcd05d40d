"""Measure a network on photos, once, and from that make a calibration for any choice of rungs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Detector, Graph, Node, Preprocessing, Quantization, ops, reference
from falconet.graph.costs import mult_adds
from falconet.graph.passes import for_inference
from falconet.quantization.calibration import Calibration, Rounding, shorten
from falconet.quantization.clipping import noisiest_channels, search_scales
from falconet.quantization.fitting import fit_rounding
from falconet.quantization.layout import (
    by_channel,
    byte_tensors,
    is_filter,
    kept_channels,
    positions,
)
from falconet.quantization.precision import Ladders, Rung, Rungs, chains_to_try, cycles, int8_rungs
from falconet.quantization.ranges import likely_range, useful_range
from falconet.quantization.rewrite import quantize_graph
from falconet.quantization.room import with_room
from falconet.quantization.scales import range_quantization
from falconet.quantization.sensitivity import measure_sensitivity, probe
from falconet.quantization.statistics import Statistics, gather
from falconet.quantization.weights import even_chain, groups_of, least_unit, per_weight

# Gradients are slow, so a large network gets them on fewer photos.
_GRADIENT_MULT_ADDS = 10**11
_LEAST_PROBED, _MOST_PROBED = 6, 64
_MOST_PROBED_FOR_BOXES = 16  # Each of a photo's objects is a sample.
_LEAST_SEARCHED = 16
# Below this much work, compiling takes longer than NumPy does.
_WORTH_COMPILING = 10**9


class Survey:
    """`inputs` are normalised float32 batches of one. `advance` is called as each is measured.

    A `detector` says what the outputs mean, so that errors are priced by what they do to its boxes.
    `plain` rounds every weight to its nearest, and `covariances` are those of `gather`.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        advance: Callable[[], object] = lambda: None,
        detector: Detector | None = None,
        effort: int = 1,
    ) -> None:
        self._detector = detector
        self.graph = graph = for_inference(graph)
        stored = byte_tensors(graph)
        self._layers = [n for n in graph.nodes if is_filter(n) and n.inputs[0] in stored]
        if not self._layers:
            raise FalconetError("this network has no convolution or linear layer to quantise")
        self._owners = [
            node.name
            for node in graph.nodes
            if node.name in stored and kept_channels(graph, node) is None
        ]
        most = _MOST_PROBED if detector is None else _MOST_PROBED_FOR_BOXES
        self._probes = min(max(_GRADIENT_MULT_ADDS // mult_adds(graph), _LEAST_PROBED), most)

        watched = [*self._owners, *(node.inputs[0] for node in graph.nodes if is_filter(node))]
        seen = gather(graph, _traces(graph, list(dict.fromkeys(watched)), inputs, advance), effort)
        self.covariances = seen.covariances
        self.sensitivity = measure_sensitivity(graph, inputs[: self._probes], seen.means, detector)
        self.plain = Calibration(
            self._choose_scales(seen, inputs[: self._probes]),
            {node.name: _input_mean(graph, node, seen.means) for node in self._layers},
        )

    def _choose_scales(self, seen: Statistics, inputs: Sequence[Array]) -> dict[str, Quantization]:
        graph, ranges, limits = self.graph, {}, {}
        for name in self._owners:
            limits[name] = useful_range(graph, graph[name], seen.highs[name].max())
            likely = likely_range(seen.lows[name], seen.highs[name], positions(graph, name))
            ranges[name] = likely.clip(*limits[name])
        enough = len(inputs) >= _LEAST_SEARCHED
        channels = noisiest_channels(graph, ranges, self.sensitivity) if enough else {}
        wider = with_room(graph, ranges, limits, self.sensitivity)
        tensors = {name: range_quantization(bounds) for name, bounds in wider.items()}
        for name, found in search_scales(graph, inputs, ranges, channels, self._detector).items():
            tensors[name].scale[channels[name]] = found.scale
            tensors[name].zero_point[channels[name]] = found.zero_point
        return tensors


class Study(Survey):
    """A survey, with each layer's weights fitted for each of its chains."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        preprocessing: Preprocessing | None = None,
        advance: Callable[[], object] = lambda: None,
        detector: Detector | None = None,
    ) -> None:
        super().__init__(graph, inputs, advance, detector)
        graph = self.graph
        self._stored = {
            node.name: node.quantization
            for node in quantize_graph(graph, self.plain, preprocessing).nodes
            if node.quantization is not None
        }
        self._roundings: dict[tuple[str, int], Rounding] = {}
        self._weight_noise = {
            node.name: {
                chain: self._round_weights(node, chain, self.covariances.get(node.name))
                for chain in chains_to_try(graph, node)
            }
            for node in self._layers
        }

    def expected_ladders(self) -> Ladders:
        """Each layer's rungs, with the noise that plain rounding of its input should cause."""
        return self._ladders(
            {
                name: self.sensitivity.rounding[name] * np.square(stored.scale) / 12
                for name, stored in self._stored.items()
            }
        )

    def observed_ladders(self, inputs: Sequence[Array]) -> Ladders:
        """The same, with the errors that the first few `inputs` really meet, clipping included."""
        inputs = inputs[: self._probes]
        noise = {name: np.zeros(len(self._stored[name].scale)) for name in self._owners}
        for node, trace, gradient, _ in probe(self.graph, inputs, self._detector):
            if node.name in noise:
                exact, stored = trace.values[node.name], self._stored[node.name]
                error = reference.dequantize(reference.quantize(exact, stored), stored) - exact
                effect = by_channel(error * gradient).sum(axis=1, dtype=np.float64)
                noise[node.name] += np.nan_to_num(effect**2, posinf=0) / len(inputs)
        return self._ladders(noise)

    def calibration(self, rungs: Rungs) -> Calibration:
        chains = {name: rung.chain for name, rung in rungs.items() if rung.chain is not None}
        return replace(
            self.plain,
            chains=chains,
            roundings={
                key[0]: self._roundings[key] for key in chains.items() if key in self._roundings
            },
            float_layers=frozenset(rungs.keys() - chains.keys()),
        )

    def _round_weights(self, node: Node, chain: int, covariance: Array | None) -> float:
        """Fit the layer's rounding where that is possible, and give the noise that is left."""
        steps, groups = self._stored[node.inputs[0]].scale, groups_of(node)
        folded = node.weights["weight"] * per_weight(node, steps)
        noise = least_unit(node, folded, even_chain(node, chain)).astype(np.float64) ** 2 / 12
        if covariance is not None:
            node = replace(node, quantization=self._stored.get(node.name))
            self._roundings[node.name, chain], shares = fit_rounding(node, steps, covariance, chain)
            noise *= shares
        rows = (noise * self.sensitivity.rows[node.name]).reshape(groups, -1)
        columns = self.sensitivity.columns[node.name] / steps.astype(np.float64) ** 2
        return float(rows.sum(axis=1) @ columns.reshape(groups, -1).sum(axis=1))

    def _ladders(self, value_noise: Mapping[str, Array]) -> Ladders:
        """A tensor's noise goes when the layers after it leave int8, so it is charged to them."""
        charges = {name: float(value_noise[name].sum()) for name in self._owners}
        layers = dict.fromkeys(self._weight_noise, 0.0)
        for node in self.graph.nodes:
            readers = self.graph.readers[node.name]
            filters = [n for n in readers if n.name in layers and n.inputs[0] == node.name]
            takers = filters or [n for n in readers if n.name in self._stored]
            for taker in takers:
                account = layers if taker.name in layers else charges
                share = charges.get(node.name, 0) / len(takers)
                account[taker.name] = account.get(taker.name, 0) + share
        return {
            node.name: [
                *(
                    Rung(chain, cycles(self.graph, node, chain), noise + layers[node.name])
                    for chain, noise in self._weight_noise[node.name].items()
                ),
                Rung(None, cycles(self.graph, node, None), 0),
            ]
            for node in self._layers
        }


def calibrate(
    graph: Graph,
    inputs: Sequence[Array],
    preprocessing: Preprocessing | None = None,
    float_layers: Iterable[str] = (),
    detector: Detector | None = None,
) -> Calibration:
    """An unchecked calibration, from normalised float32 batches of one photo each."""
    study = Study(graph, inputs, preprocessing, detector=detector)
    ladders = study.expected_ladders()
    floats = {name: ladders[name][-1] for name in float_layers}
    return study.calibration({**int8_rungs(ladders), **floats})


def _traces(
    graph: Graph, names: list[str], inputs: Sequence[Array], advance: Callable[[], object]
) -> Iterator[dict[str, Array]]:
    exposed = Graph(graph.nodes, tuple(names))
    run: Callable[[Array], list[Array]] = partial(reference.run, exposed)
    if mult_adds(graph) * len(inputs) > _WORTH_COMPILING:
        from falconet.runtime.engine import Engine

        run = Engine(exposed, cache=False).run
    for batch in inputs:
        yield dict(zip(names, run(batch), strict=True))
        advance()


def _input_mean(graph: Graph, node: Node, means: Mapping[str, Array]) -> Array:
    """A flattened image keeps one mean a channel, which holds at any image size."""
    source, mean = graph[node.inputs[0]], means[node.inputs[0]]
    if isinstance(source.op, ops.Reshape) and isinstance(node.op, ops.Linear):
        shape = graph.shapes[source.inputs[0]]
        mean = mean.reshape(shape[0] if len(shape) == 3 else len(mean), -1).mean(axis=1)
    return shorten(mean)
