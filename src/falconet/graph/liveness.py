"""The memory that activations need when layers run one at a time, each on whole tensors."""

import math

from falconet.graph.graph import Graph, Node
from falconet.graph.ops import Constant


def activation_bytes(graph: Graph, node: Node) -> int:
    """The size of a layer's output. A constant counts among the weights instead."""
    if isinstance(node.op, Constant):
        return 0
    return math.prod(graph.shapes[node.name]) * (4 if node.quantization is None else 1)


def live_bytes(graph: Graph) -> dict[str, int]:
    """What is held while each layer runs: its inputs, its output, and all that is needed later."""
    held, live = 0, {}
    for node in graph.nodes:
        held += activation_bytes(graph, node)
        live[node.name] = held
        for name in {*node.inputs, node.name}.difference(graph.outputs):
            readers = graph.readers[name]
            if not readers or readers[-1] is node:
                held -= activation_bytes(graph, graph[name])
    return live
