"""Start a thin network from the most important channels of a wide one with the same layers."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from falconet.graph import Array, Graph, ops
from falconet.graph.activations import NUMPY, activate
from falconet.training.channels import follow_channels, mixes_channels, narrowed_node

_BELL_CURVE = np.array([NormalDist().inv_cdf((n + 0.5) / 32) for n in range(32)], np.float32)


def thinned(wide: Graph, thin: Graph) -> Graph:
    """`thin` with weights from `wide`. Its batch norms' statistics then need settling.

    A channel's importance is how much it varies, times the weights with which it is read.
    Channels that are added to or multiplied by each other stay or go together.
    """
    wide = _without_other_shortcuts(wide, thin)
    wiring, values = follow_channels(wide), _typical_values(wide)
    importance, keep = np.zeros(wiring.count), np.zeros(wiring.count, bool)
    filters = [wide[node.name] for node in thin.nodes if mixes_channels(node)]
    for node in filters:
        source, weight = values[node.inputs[0]], node.weights["weight"]
        reads = np.square(weight).reshape(len(weight), len(source), -1).sum(axis=2)
        shares = reads * source.var(axis=1)
        shares = (shares / (shares.sum(axis=1, keepdims=True) + 1e-30)).mean(axis=0)
        np.add.at(importance, wiring.threads[node.inputs[0]].reshape(len(source), -1)[:, 0], shares)
    keep[wiring.threads[wide.nodes[0].name]] = True
    for node in filters:
        own = wiring.threads[node.name]
        keep[own[np.argsort(-importance[own], kind="stable")[: thin.shapes[node.name][0]]]] = True

    # The thin network keeps its own wiring, which may have more shortcuts.
    nodes = []
    for node in thin.nodes:
        weights = dict(narrowed_node(wide[node.name], wiring, keep).weights) if node.weights else {}
        if mixes_channels(node):
            # Each filter keeps its length, so that the signal does not fade from layer to layer.
            whole = _length(wide[node.name].weights["weight"])[wiring.kept(node.name, keep)]
            weights["weight"] = weights["weight"] * whole / (_length(weights["weight"]) + 1e-12)
        nodes.append(replace(node, weights=weights))
    return replace(thin, nodes=tuple(nodes))


def _without_other_shortcuts(wide: Graph, thin: Graph) -> Graph:
    """Rounding may leave the two sides of a shortcut unequal in the thin network."""
    nodes = (
        replace(node, op=ops.Dropout(0), inputs=node.inputs[:1])
        if isinstance(node.op, ops.Binary) and node.name not in thin.shapes
        else node
        for node in wide.nodes
    )
    return replace(wide, nodes=tuple(nodes))


def _length(weight: Array) -> Array:
    length: Array = np.sqrt(np.square(weight).sum(tuple(range(1, weight.ndim)), keepdims=True))
    return length


def _typical_values(graph: Graph) -> dict[str, Array]:
    """A few values for each channel of each tensor, guessed from the weights alone."""
    found: dict[str, Array] = {}
    for node in graph.nodes:
        inputs, weights = [found[name] for name in node.inputs], node.weights
        values = inputs[0] if inputs else np.tile(_BELL_CURVE, (3, 1))
        match node.op:
            case ops.Conv() | ops.Linear() if mixes_channels(node):
                values = _length(weights["weight"]).reshape(-1, 1) * _BELL_CURVE
            case ops.BatchNorm():
                values = np.abs(weights["weight"])[:, None] * _BELL_CURVE + weights["bias"][:, None]
            case ops.Concat(axis=0):
                values = np.concatenate(inputs)
            case ops.Binary(kind="add") if values.shape == inputs[1].shape:
                values = values + inputs[1]
        found[node.name] = activate(NUMPY, getattr(node.op, "activation", None), values)
    return found
