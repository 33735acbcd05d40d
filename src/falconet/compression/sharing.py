"""A network with shared weights, as fine as a file of a given size can hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from falconet.compression.drift import Drift
from falconet.compression.shared_layer import Shared, SharedLayer, rounded_up
from falconet.formats.falconet_file import file_bytes
from falconet.graph import Array, Graph, ModelSpec, Node, Quantization
from falconet.graph.graph import in_best_order
from falconet.quantization import quantize_graph
from falconet.quantization.layout import channel_count
from falconet.quantization.rewrite import without_shift
from falconet.quantization.scales import pixel_quantization
from falconet.quantization.study import Survey
from falconet.quantization.weights import per_weight

_SURVEY_EFFORT = 2
_SCALE_DIGITS, _BIAS_DIGITS, _FLOAT_OUTPUT_BIAS_DIGITS = 2, 15, 11
# Correcting and training the biases changes the file's size a little.
_SPARE_SHARE, _SPARE_BYTES = 0.002, 32
_CLOSE_ENOUGH = 0.006
_MOST_TRIES = 14
_LONGEST_STRIDE = 2.0
_NOTHING_LEFT = 60.0


@dataclass(frozen=True, eq=False)
class Draft:
    """By layer: the shared weights, and the biases that go with them in float32."""

    layers: Mapping[str, Shared]
    biases: Mapping[str, Array]

    @property
    def kept(self) -> int:
        return sum(int(np.count_nonzero(each.weight)) for each in self.layers.values())

    def shifted(self, shifts: Mapping[str, Array]) -> "Draft":
        return replace(self, biases={name: x + shifts[name] for name, x in self.biases.items()})


class Sharing:
    """Measures a float32 model once, on `inputs`, and can then shrink it to any size.

    `chains` are the shortest that layers may have, where speed is promised too.
    """

    def __init__(
        self, spec: ModelSpec, inputs: Sequence[Array], chains: Mapping[str, int] | None = None
    ) -> None:
        chains = chains or {}
        survey = Survey(spec.graph, inputs, detector=spec.detector, effort=_SURVEY_EFFORT)
        self.spec, self._means, self.graph = spec, survey.plain.means, survey.graph
        tensors = {
            name: Quantization(rounded_up(stored.scale, _SCALE_DIGITS), stored.zero_point)
            for name, stored in survey.plain.tensors.items()
        }
        plain = quantize_graph(
            self.graph, replace(survey.plain, tensors=tensors), spec.preprocessing
        )
        self._plain, self._drift = plain, Drift(self.graph, inputs)
        self.layers = {
            node.name: SharedLayer(
                self.graph[node.name], node, source.scale, survey, chains.get(node.name, 0)
            )
            for node in plain.nodes
            if node.is_integer and (source := plain[node.inputs[0]].quantization)
        }
        importances = [layer.importance.sum() for layer in self.layers.values()]
        for layer in self.layers.values():
            layer.allow_for_unseen(float(np.median(importances)))
        weights = sum(layer.node.weights["weight"].size for layer in self.layers.values())
        # The base-2 logarithm of a coarseness, here one that gives a typical weight a few bits.
        self._octave = math.log2(max(sum(importances), 1e-30) / weights) / 2 - 3

    def least_bytes(self) -> int:
        """The size of the file with every weight pruned."""
        return file_bytes(self.model(self._draft(self._octave + _NOTHING_LEFT)))

    def within(self, most_bytes: int) -> Draft:
        """The finest sharing that fits or, if none does, the smallest that was found."""
        room = most_bytes * (1 - _SPARE_SHARE) - _SPARE_BYTES
        aim = room * (1 - _CLOSE_ENOUGH / 2)
        over: tuple[float, int] | None = None
        under: tuple[float, int] | None = None
        octave, best = self._octave, None
        for _ in range(_MOST_TRIES):
            size = file_bytes(self.model(draft := self._draft(octave)))
            if size > room:
                over = octave, size
            else:
                at_finest = over is None and under is not None and size <= 1.001 * under[1]
                under, best, self._octave = (octave, size), draft, octave
                if at_finest or size >= room * (1 - _CLOSE_ENOUGH):
                    break
            if over and under:
                share = np.clip(math.log(over[1] / aim) / math.log(over[1] / under[1]), 0.1, 0.9)
                octave = over[0] + (under[0] - over[0]) * float(share)
            else:
                # Halving the spacing costs over a bit for each weight that is kept.
                stride = (size - aim) / (draft.kept / 5 + 1)
                octave += float(np.clip(stride, -_LONGEST_STRIDE, _LONGEST_STRIDE))
        best = best or self._draft(octave + _NOTHING_LEFT)
        corrected = best.shifted(self._drift.shifts(self.in_float(best)))
        return corrected if file_bytes(self.model(corrected)) <= most_bytes else best

    def in_float(self, draft: Draft) -> Graph:
        weights = {
            name: shared.weight * self.layers[name].factors(shared)
            for name, shared in draft.layers.items()
        }
        return self._with(weights, draft.biases)

    def pruned(self, draft: Draft) -> Graph:
        """In float32, with the draft's zeros, but with the other weights not shared."""
        weights = {
            name: self.layers[name].pruned(x.weight != 0) for name, x in draft.layers.items()
        }
        biases = {name: self._bias(name, weight) for name, weight in weights.items()}
        shifts = self._drift.shifts(self._with(weights, biases))
        return self._with(weights, {name: x + shifts[name] for name, x in biases.items()})

    def model(self, draft: Draft) -> ModelSpec:
        graph, steps = self.in_float(draft), self.spec.preprocessing
        assert steps is not None
        first = graph.nodes[0].name
        _, shift = pixel_quantization(steps, channel_count(graph, first))

        def in_int8(plain: Node) -> Node:
            node, shared = graph[plain.name], draft.layers[plain.name]
            if node.inputs[0] == first:
                node = without_shift(node, shift)
            bias = _shortened(node.weights["bias"], plain.quantization)
            return replace(
                plain, weights={"weight": shared.weight, "scale": shared.units, "bias": bias}
            )

        nodes = tuple(in_int8(x) if x.name in draft.layers else x for x in self._plain.nodes)
        return replace(self.spec, graph=replace(self._plain, nodes=nodes), compressed=True)

    def _draft(self, octave: float) -> Draft:
        layers = {name: layer.share(2**octave) for name, layer in self.layers.items()}
        biases = {
            name: self._bias(name, shared.weight * self.layers[name].factors(shared))
            for name, shared in layers.items()
        }
        return Draft(layers, biases)

    def _bias(self, name: str, weight: Array) -> Array:
        """With it, this weight gives the original's mean from the original's inputs."""
        node, mean = self.graph[name], self._means[name]
        mean = mean.repeat(channel_count(self.graph, node.inputs[0]) // len(mean))
        lost = (node.weights["weight"] - weight) * per_weight(node, mean)
        return np.asarray(node.weights.get("bias", 0) + lost.reshape(len(lost), -1).sum(axis=1))

    def _with(self, weights: Mapping[str, Array], biases: Mapping[str, Array]) -> Graph:
        def changed(node: Node) -> Node:
            weight, bias = (each[node.name].astype(np.float32) for each in (weights, biases))
            return replace(node, weights={"weight": in_best_order(weight), "bias": bias})

        nodes = tuple(changed(x) if x.name in weights else x for x in self.graph.nodes)
        return replace(self.graph, nodes=nodes)


def _shortened(bias: Array, output: Quantization | None) -> Array:
    """Without the digits that the layer's output would not show."""
    digits = _FLOAT_OUTPUT_BIAS_DIGITS if output is None else _BIAS_DIGITS
    exponents = np.frexp(bias)[1] - 1 - digits
    if output is not None:
        exponents = np.maximum(exponents, np.frexp(output.scale)[1] - 2)
    grid = np.ldexp(1.0, exponents)
    return np.asarray(np.rint(bias / grid) * grid + 0.0, np.float32)
