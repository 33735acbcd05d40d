"""Finds activations that an exporter spelled out in several operations.

There are dozens of ways to write hard-swish or GELU. So no spelling is matched: each run of
elementwise nodes is evaluated as a function of one earlier tensor, and compared with the curves.
"""

from dataclasses import replace

import numpy as np

from falconet.formats.importing.integers import implied_clip
from falconet.graph import (
    HARD_SIGMOID,
    HARD_SWISH,
    RELU,
    RELU6,
    SIGMOID,
    SILU,
    Activation,
    Array,
    Graph,
    Node,
    ops,
)
from falconet.graph.activations import NUMPY, activate, combine

_FAR = np.geomspace(10, 1e6, 24)
_PROBE = np.concatenate([[-1, 1], np.linspace(-10, 10, 321), _FAR, -_FAR]).astype(np.float32)
# Passes constants rounded to five digits, and tells GELU from its tanh approximation.
_TOLERANCE = 5e-5
# At zero and far out there is no slack, or the epsilon that guards a division would be lost.
_SLACK = np.where(abs(_PROBE) > 10, 1e-15, np.minimum(abs(_PROBE), 1))
_LONGEST_SPELLING = 24
_KNOWN = (
    RELU,
    RELU6,
    SIGMOID,
    SILU,
    HARD_SIGMOID,
    HARD_SWISH,
    Activation("hard_sigmoid", slope=0.2, offset=0.5),
    # The TFLite converter moves hard sigmoid's + 3 into the bias before it.
    Activation("hard_sigmoid", slope=1 / 6),
    Activation("gelu"),
)

# A tensor's values where each earlier tensor that alone decides them holds the probe.
Curves = dict[str, Array]


def recover_activations(graph: Graph) -> Graph:
    """The nodes that an activation replaces stay behind, unread."""
    curves: dict[str, Curves] = {}
    nodes = []
    for node in graph.nodes:
        own = _curves(graph, node, curves)
        for source, curve in own.items():
            is_compound = isinstance(node.op, ops.Binary) or source not in node.inputs
            if is_compound and (activation := _recognise(curve)):
                node = replace(node, op=ops.Activate(activation), inputs=(source,))
                break
        nodes.append(node)
        clip = implied_clip(node.quantization)
        recent = list(own.items())[-_LONGEST_SPELLING:]
        curves[node.name] = {source: activate(NUMPY, clip, curve) for source, curve in recent}
        curves[node.name][node.name] = _PROBE
    return Graph(tuple(nodes), graph.outputs)


def _curves(graph: Graph, node: Node, curves: dict[str, Curves]) -> Curves:
    if isinstance(node.op, ops.Activate):
        inner = curves[node.inputs[0]]
        return {source: activate(NUMPY, node.op.activation, inner[source]) for source in inner}
    if not isinstance(node.op, ops.Binary):
        return {}
    constants = {
        name: value.ravel()
        for name in node.inputs
        if (value := graph[name].weights.get("value")) is not None and value.size == 1
    }
    varying = [curves[name] for name in node.inputs if name not in constants]
    return {
        source: combine(
            NUMPY,
            node.op.kind,
            *(
                constants[name] if name in constants else curves[name][source]
                for name in node.inputs
            ),
        )
        for source in (varying[0] if varying else ())
        if source in varying[-1]
    }


def _recognise(curve: Array) -> Activation | None:
    leaky = Activation("leaky_relu", slope=-float(curve[0]))
    for activation in (*_KNOWN, leaky):
        expected = activate(NUMPY, activation, _PROBE)
        if (abs(curve - expected) <= _TOLERANCE * np.maximum(abs(expected), _SLACK)).all():
            return activation
    return None
