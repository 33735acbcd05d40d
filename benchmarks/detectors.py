"""Detectors with random weights that work as hard as trained ones, after the network too."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image

from benchmarks.networks import PHOTO, Network, quantizer_version
from falconet.api.load import load_spec
from falconet.formats.falconet_file import write_model
from falconet.graph import Array, Graph, ModelSpec, Node, Precision, ops, reference
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.graph.passes import for_inference, without_training_heads
from falconet.graph.spec import Provenance
from falconet.quantization import calibrate, quantize_graph
from falconet.runtime.engine import Engine

FRAME = np.asarray(Image.open(PHOTO).resize((1280, 720)))
# What reaches NMS: a busy scene, of about ten objects that ten anchors each see.
CANDIDATES = 100
_LOGIT_SPREAD, _PROPOSAL_SPREAD = 2.0, 0.2
_LEAST_POSITIONS = 64


class RandomDetector(Network):
    """Each layer is scaled to unit variance on the frame, as batch norm would leave it.

    The background's bias then lets CANDIDATES scores pass the default threshold.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, weights=None)

    def spec(self, precision: Precision) -> ModelSpec:
        if precision == "float32":
            return self._lifelike
        name = f"int8-{quantizer_version()}.falconet"
        return load_spec(self.cached(name, lambda path: write_model(self._quantized(), path)))

    @cached_property
    def sample(self) -> Array:
        source = Graph(self._random.graph.nodes[:1], (self._random.graph.nodes[0].name,))
        return Engine(source, self._random.preprocessing, threads=1).preprocess(FRAME)

    @cached_property
    def _random(self) -> ModelSpec:
        return load_spec(self.name, weights=None)

    @cached_property
    def _lifelike(self) -> ModelSpec:
        graph, scores = _standardised(for_inference(self._random.graph), self.sample)
        graph = _with_background(graph, _background_for(scores))
        # A model that calls its weights random gives no answers.
        return replace(self._random, graph=graph, provenance=Provenance())

    def _quantized(self) -> ModelSpec:
        spec = self._lifelike
        calibration = calibrate(spec.graph, [self.sample], spec.preprocessing, (), spec.detector)
        return replace(spec, graph=quantize_graph(spec.graph, calibration, spec.preprocessing))


class HeadMaps(Network):
    """A detector that ends at its heads' maps, which spares a channels-first engine the tables."""

    def __init__(self, detector: RandomDetector) -> None:
        super().__init__(f"{detector.name}_maps", weights=None)
        maps = (name for table in detector.graph.outputs for name in detector.graph[table].inputs)
        self.graph = without_training_heads(Graph(detector.graph.nodes, tuple(maps)))
        self.sample = detector.sample

    def spec(self, precision: Precision) -> ModelSpec:
        assert precision == "float32"
        return ModelSpec(self.name, self.graph)


def _standardised(graph: Graph, sample: Array) -> tuple[Graph, Array]:
    """The graph, and its table of scores for the sample."""
    spreads = dict.fromkeys(graph[graph.outputs[0]].inputs, _LOGIT_SPREAD)
    for node in graph.nodes:
        if isinstance(node.op, ops.Proposals):
            spreads |= dict.fromkeys(graph[node.inputs[1]].inputs, _PROPOSAL_SPREAD)
    values: dict[str, Array] = {}
    nodes = []
    for node in graph.nodes:
        inputs = [values[name] for name in node.inputs] or [sample]
        if isinstance(node.op, ops.Conv):
            node = _scaled(graph, node, inputs[0], spreads.get(node.name, 1.0))
        values[node.name] = reference.evaluate(graph, node, inputs)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes)), values[graph.outputs[0]][0]


def _scaled(graph: Graph, node: Node, x: Array, spread: float) -> Node:
    op, weight = node.op, node.weights["weight"]
    assert isinstance(op, ops.Conv)
    plain = Node("", ops.Conv(op.stride, op.padding, op.dilation, op.groups), node.inputs[:1])
    sums = reference.evaluate(graph, replace(plain, weights={"weight": weight}), [x])
    sums = sums.reshape(len(weight), -1)
    mean = sums.mean(axis=1) * (sums.shape[1] >= _LEAST_POSITIONS)
    # Powers of two and sixteenths come out the same whatever the last digits of the sums.
    factor = 2 ** np.round(np.log2(spread / np.sqrt(np.mean((sums - mean[:, None]) ** 2))))
    weights = {"weight": weight * factor, "bias": np.round(-16 * mean * factor) / 16}
    return replace(node, weights={role: x.astype(np.float32) for role, x in weights.items()})


def _background_for(scores: Array) -> float:
    """What to add to the first column, so that CANDIDATES of the others pass the threshold."""
    powers = np.exp(scores.astype(np.float64))
    room = powers[:, 1:] / DEFAULT_CONFIDENCE - powers[:, 1:].sum(axis=1, keepdims=True)
    return float(np.log(np.sort((room / powers[:, :1]).ravel())[-CANDIDATES]).round(2))


def _with_background(graph: Graph, shift: float) -> Graph:
    heads, columns = graph[graph.outputs[0]].inputs, graph.output_shapes[0][1]

    def shifted(node: Node) -> Node:
        bias = node.weights["bias"].copy()
        bias[::columns] += shift
        return replace(node, weights={**node.weights, "bias": bias})

    return replace(graph, nodes=tuple(shifted(x) if x.name in heads else x for x in graph.nodes))
