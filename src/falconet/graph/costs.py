"""Parameters and mult-adds, counted as the papers count them."""

import math

from falconet.graph.graph import Graph, Node
from falconet.graph.ops import Conv, Linear
from falconet.graph.passes import without_training_heads

_LEARNED = ("weight", "bias", "value")


def layer_parameters(node: Node) -> int:
    return sum(values.size for role, values in node.weights.items() if role in _LEARNED)


def layer_mult_adds(graph: Graph, node: Node) -> int:
    if not isinstance(node.op, Conv | Linear):
        return 0
    return node.weights["weight"].size * math.prod(graph.shapes[node.name][1:])


def parameters(graph: Graph) -> int:
    return sum(layer_parameters(node) for node in without_training_heads(graph).nodes)


def mult_adds(graph: Graph) -> int:
    return sum(layer_mult_adds(graph, node) for node in without_training_heads(graph).nodes)
