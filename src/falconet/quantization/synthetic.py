"""A calibration without photos, for networks with random weights."""

import numpy as np

from falconet.graph import Graph, reference
from falconet.graph.passes import for_inference
from falconet.quantization.calibration import Calibration
from falconet.quantization.layout import channel_count
from falconet.quantization.scales import range_quantization

_MARGIN = 1.25


def synthetic_calibration(graph: Graph) -> Calibration:
    """One range a tensor, from one image of seeded noise. It serves timing, never an answer."""
    graph = for_inference(graph)
    noise = np.random.default_rng(0).uniform(-2, 2, (1, *graph.input_shape)).astype(np.float32)
    tensors = {}
    for node, values in reference.trace(graph, noise):
        bounds = np.array([[values.min()], [values.max()]], np.float32) * _MARGIN
        tensors[node.name] = range_quantization(bounds.repeat(channel_count(graph, node.name), 1))
    return Calibration(tensors)
