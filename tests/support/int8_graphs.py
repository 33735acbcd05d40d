"""Quantise a graph at random, to reach more of the kernels than the real quantiser would."""

from dataclasses import replace

import numpy as np

from falconet.graph import Quantization, ops, reference
from falconet.graph.graph import channel_axis
from falconet.graph.headroom import CHAIN_LIMIT, chain_load, weight_runs
from falconet.graph.passes import for_inference

KEEP_FORMAT = (ops.Pool, ops.Slice, ops.Resize, ops.Pad)


def _covering(values, random):
    axis = channel_axis(values.shape)
    others = tuple(other for other in range(values.ndim) if other != axis)
    # The range is a little too narrow, so that some values saturate.
    low, high = (
        0.9 * np.minimum(values.min(others), -0.05),
        0.9 * np.maximum(values.max(others), 0.2),
    )
    if random.random() < 0.3:
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    scale = ((high - low) / 255).astype(np.float32)
    return Quantization(scale, np.rint(-low / scale).astype(np.uint8))


def _int8_weights(node, source, chain):
    weight, groups = node.weights["weight"], getattr(node.op, "groups", 1)
    scales = np.repeat(source.scale.reshape(groups, -1), len(weight) // groups, axis=0)
    weight = weight * scales.reshape(scales.shape + (1,) * (weight.ndim - 2))
    scale = np.abs(weight).reshape(len(weight), -1).max(axis=1) / 127
    if chain:
        scale = np.maximum(scale, chain_load(weight_runs(weight, groups), chain) / CHAIN_LIMIT)
    rounded = np.trunc(weight / scale.reshape(-1, *[1] * (weight.ndim - 1))).astype(np.int8)
    return {**node.weights, "weight": rounded, "scale": scale.astype(np.float32)}


def quantized_at_random(graph, batch, random, share=0.85):
    """About `share` of the tensors become bytes, and as many of their filters become int8."""
    graph, nodes = for_inference(graph), {}
    for node, values in reference.trace(graph, batch):
        source = nodes[node.inputs[0]].quantization if node.inputs else None
        stored = None
        if not isinstance(node.op, ops.Constant) and (random.random() < share or not node.inputs):
            stored = _covering(values[0], random)
        if source is not None and random.random() < share:
            parts = [nodes[name].quantization for name in node.inputs]
            if isinstance(node.op, ops.Conv | ops.Linear):
                node = replace(
                    node, weights=_int8_weights(node, source, random.choice([0, 0, 1, 2, 3, 4, 8]))
                )
            elif (
                isinstance(node.op, KEEP_FORMAT)
                and stored
                and len(stored.scale) == len(source.scale)
            ):
                stored = source
            elif node.op == ops.Concat(channel_axis(values.shape[1:])) and all(parts):
                stored = Quantization(
                    np.concatenate([part.scale for part in parts]),
                    np.concatenate([part.zero_point for part in parts]),
                )
        nodes[node.name] = replace(node, quantization=stored)
    return replace(graph, nodes=tuple(nodes.values()))
