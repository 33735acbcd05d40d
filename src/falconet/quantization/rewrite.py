"""Turn a float32 graph into an int8 one. The same calibration gives the same bits everywhere."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, Node, Preprocessing, Quantization, ops
from falconet.graph.passes import for_inference
from falconet.quantization.calibration import Calibration
from falconet.quantization.layout import (
    byte_tensors,
    channel_count,
    is_filter,
    kept_channels,
    positions,
    value_inputs,
)
from falconet.quantization.scales import pixel_quantization
from falconet.quantization.weights import USUAL_CHAIN, least_step, per_weight, round_layer


def quantize_graph(
    graph: Graph, calibration: Calibration, preprocessing: Preprocessing | None = None
) -> Graph:
    """The graph for inference, with every filter in int8 except the calibration's `float_layers`.

    With `preprocessing`, the input is stored as the photo's own bytes.
    """
    graph = for_inference(graph)
    if graph.is_quantized:
        raise FalconetError("this network is int8 already")
    stored = byte_tensors(graph, calibration.float_layers)
    tensors, shifts = dict(calibration.tensors), {}
    if preprocessing is not None:
        name = graph.nodes[0].name
        tensors[name], shifts[name] = pixel_quantization(preprocessing, channel_count(graph, name))
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        if node.name in stored:
            node = replace(node, quantization=_output_quantization(graph, node, tensors, nodes))
        if is_filter(node) and (source := nodes[node.inputs[0]].quantization) is not None:
            if node.inputs[0] in shifts:
                node = without_shift(node, shifts[node.inputs[0]])
            if node.name not in calibration.float_layers:
                node = _integer_layer(graph, node, source, calibration)
        nodes[node.name] = node
    return Graph(tuple(nodes.values()), graph.outputs)


def _output_quantization(
    graph: Graph, node: Node, tensors: Mapping[str, Quantization], done: Mapping[str, Node]
) -> Quantization:
    def of(name: str) -> Quantization:
        return done[name].quantization or _output_quantization(graph, graph[name], tensors, done)

    if (kept := kept_channels(graph, node)) is not None:
        parts = [of(name) for name in value_inputs(graph, node)]
        return Quantization(
            np.concatenate([part.scale for part in parts]),
            np.concatenate([part.zero_point for part in parts]),
        )[kept]
    stored = tensors.get(node.name)
    if stored is None and isinstance(node.op, ops.Pool | ops.Concat):
        # At another size a network may gain an adaptive pool, which keeps to its input's range.
        stored = of(node.inputs[0])
    if stored is None or len(stored.scale) != channel_count(graph, node.name):
        raise FalconetError(f"the calibration is for another network: it lacks {node.name!r}")
    return stored


def without_shift(node: Node, shift: Array) -> Node:
    """The layer, with a bias that undoes a known shift of each input channel."""
    weight = node.weights["weight"]
    gained = (weight * per_weight(node, shift)).reshape(len(weight), -1).sum(axis=1)
    bias = (node.weights.get("bias", 0) - gained).astype(np.float32)
    return replace(node, weights={"weight": weight, "bias": bias})


def _integer_layer(
    graph: Graph, node: Node, source: Quantization, calibration: Calibration
) -> Node:
    assert isinstance(node.op, ops.Conv | ops.Linear)
    mean = calibration.means.get(node.name, np.zeros(1, np.float32))
    weights = round_layer(
        node,
        source.scale,
        mean.repeat(len(source.scale) // len(mean)),  # Flattened pixels share their channel's.
        calibration.chains.get(node.name, USUAL_CHAIN if positions(graph, node.name) > 1 else 1),
        calibration.roundings.get(node.name),
    )
    if (stored := node.quantization) is not None:
        stored = replace(stored, scale=np.maximum(stored.scale, least_step(node, weights["scale"])))
    return replace(node, weights=weights, quantization=stored)
