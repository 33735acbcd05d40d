"""Start a thin network from the most important channels of a wide one with the same layers."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from falconet.graph import Array, Graph, Node, ops
from falconet.graph.activations import NUMPY, activate
from falconet.graph.graph import in_best_order

_BELL_CURVE = np.array([NormalDist().inv_cdf((n + 0.5) / 32) for n in range(32)], np.float32)


@dataclass(frozen=True)
class _Channels:
    """A tensor of the wide network: which layers made its channels, and typical values of each.

    Flattening gives each channel `repeats` places in a row.
    """

    makers: tuple[str, ...]
    values: Array
    repeats: int = 1


def thinned(wide: Graph, thin: Graph) -> Graph:
    """`thin` with weights from `wide`. Its batch norms' statistics then need settling.

    A channel's importance is how much it varies, times the weights with which it is read.
    Channels that are added to or multiplied by each other stay or go together.
    """
    channels, ties = _trace(wide, thin)
    importance = {name: np.zeros(len(wide[name].weights["weight"])) for name in ties}
    for node in filter(_mixes_channels, thin.nodes):
        source = channels[node.inputs[0]]
        weight = wide[node.name].weights["weight"]
        reads = np.square(weight).reshape(len(weight), len(source.values), -1).sum(axis=2)
        shares = reads * source.values.var(axis=1)
        shares = (shares / (shares.sum(axis=1, keepdims=True) + 1e-30)).mean(axis=0)
        for maker in source.makers:
            importance[maker] += shares[: len(importance[maker])]
            shares = shares[len(importance[maker]) :]
    best = {
        name: np.argsort(-sum(importance[other] for other in sorted(tied)), kind="stable")
        for name, tied in ties.items()
    }

    def kept(name: str) -> Array:
        tensor = channels[name]
        mask = np.zeros(len(tensor.values), bool) if tensor.makers else np.ones(3, bool)
        start = 0
        for maker in tensor.makers:
            mask[start + best[maker][: thin.shapes[maker][0]]] = True
            start += len(best[maker])
        return np.flatnonzero(mask.repeat(tensor.repeats))

    nodes = []
    for node in thin.nodes:
        weights = {role: wide[node.name].weights[role][kept(node.name)] for role in node.weights}
        if _mixes_channels(node):
            whole = weights["weight"]
            part = whole[:, kept(node.inputs[0])]
            # Each filter keeps its length, so that the signal does not fade from layer to layer.
            weights["weight"] = in_best_order(part * _length(whole) / (_length(part) + 1e-12))
        nodes.append(replace(node, weights=weights))
    return replace(thin, nodes=tuple(nodes))


def _length(weight: Array) -> Array:
    length: Array = np.sqrt(np.square(weight).sum(tuple(range(1, weight.ndim)), keepdims=True))
    return length


def _mixes_channels(node: Node) -> bool:
    return isinstance(node.op, ops.Linear) or (
        isinstance(node.op, ops.Conv) and node.op.groups == 1
    )


def _trace(wide: Graph, thin: Graph) -> tuple[dict[str, _Channels], dict[str, set[str]]]:
    """Follow the thin network's wiring, which may have other shortcuts, with the wide weights."""
    channels: dict[str, _Channels] = {}
    ties: dict[str, set[str]] = {}
    for node in thin.nodes:
        inputs = [channels[name] for name in node.inputs]
        tensor = inputs[0] if inputs else _Channels((), np.tile(_BELL_CURVE, (3, 1)))
        weights = wide[node.name].weights if node.weights else {}
        match node.op:
            case ops.Conv() | ops.Linear() if _mixes_channels(node):
                spread = _length(weights["weight"]).reshape(-1, 1)
                tensor, ties[node.name] = _Channels((node.name,), spread * _BELL_CURVE), {node.name}
            case ops.BatchNorm():
                spread, centre = np.abs(weights["weight"])[:, None], weights["bias"][:, None]
                tensor = replace(tensor, values=spread * _BELL_CURVE + centre)
            case ops.Concat(axis=0):
                makers = tuple(maker for each in inputs for maker in each.makers)
                tensor = _Channels(makers, np.concatenate([each.values for each in inputs]))
            case ops.Binary() if tensor.values.shape == inputs[1].values.shape:
                for one, other in zip(tensor.makers, inputs[1].makers, strict=True):
                    tied = ties[one] | ties[other]
                    ties.update(dict.fromkeys(tied, tied))
                if node.op.kind == "add":
                    tensor = replace(tensor, values=tensor.values + inputs[1].values)
            case ops.Reshape():
                tensor = replace(tensor, repeats=int(np.prod(thin.shapes[node.inputs[0]][1:])))
        activation = getattr(node.op, "activation", None)
        channels[node.name] = replace(tensor, values=activate(NUMPY, activation, tensor.values))
    return channels, ties
