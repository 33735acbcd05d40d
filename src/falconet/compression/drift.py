"""Biases that bring each layer's mean back to the original's, after its weights have changed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from falconet.graph import Activation, Array, Graph, Node, ops, reference
from falconet.graph.activations import NUMPY, activate
from falconet.quantization.layout import along_channels, by_channel

# The photos go through the layers side by side, so large tensors mean few.
_MOST_VALUES = 4 * 10**7
_FEWEST, _MOST = 4, 32
_ENOUGH = 8192  # Values of one channel.
# In standard deviations of a channel's sums.
_NUDGE, _FURTHEST = 0.05, 0.25
_LEAST_SLOPE = 0.01


class Drift:
    """Measures a float32 graph for inference on some of the `inputs`."""

    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        largest = max(map(math.prod, graph.shapes.values()))
        self._inputs = inputs[: min(max(_MOST_VALUES // largest, _FEWEST), _MOST)]
        self._means: dict[str, tuple[Array, Array]] = {}

        def note(node: Node, sums: Array, curve: Activation | None) -> Array:
            self._means[node.name] = sums.mean(axis=1), activate(NUMPY, curve, sums).mean(axis=1)
            return np.zeros(len(sums), np.float32)

        self._run(graph, note)

    def shifts(self, changed: Graph) -> Mapping[str, Array]:
        """What to add to each filter's bias. Each allows for the shifts before it."""
        shifts: dict[str, Array] = {}

        def match(node: Node, sums: Array, curve: Activation | None) -> Array:
            before, after = self._means[node.name]
            shift = before - sums.mean(axis=1)
            if curve is not None:
                shift += _past_curve(sums + shift[:, None], curve, after)
            return shifts.setdefault(node.name, shift)

        self._run(changed, match)
        return shifts

    def _run(
        self, graph: Graph, shift_for: Callable[[Node, Array, Activation | None], Array]
    ) -> None:
        """`shift_for` is given each filter's sums by channel, and the activation that follows."""
        live: dict[str, list[Array]] = {}

        def outputs(node: Node) -> list[Array]:
            sources = [live[name] for name in node.inputs] or [list(self._inputs)]
            return [reference.evaluate(graph, node, each) for each in zip(*sources, strict=True)]

        for node in graph.nodes:
            if isinstance(op := node.op, ops.Conv | ops.Linear):
                sums = outputs(replace(node, op=msgspec.structs.replace(op, activation=None)))
                some = np.concatenate([by_channel(each) for each in sums], axis=1)
                some = np.ascontiguousarray(some[:, :: some.shape[1] // _ENOUGH | 1])
                with np.errstate(all="ignore"):
                    shift = shift_for(node, some, op.activation)
                    shift = along_channels(shift, graph.shapes[node.name])
                    live[node.name] = [activate(NUMPY, op.activation, x + shift) for x in sums]
            else:
                live[node.name] = outputs(node)
            for name in set(node.inputs):
                if graph.readers[name][-1] is node:
                    del live[name]


def _past_curve(sums: Array, curve: Activation, wanted: Array) -> Array:
    """The shift that gives the activation's outputs the `wanted` mean, by a step of Newton's.

    Matching the sums alone is unstable: a small change in their spread moves what a ReLU lets past.
    """
    spread = sums.std(axis=1) + np.float32(1e-12)
    now, nudged = (
        activate(NUMPY, curve, sums + share * spread[:, None]).mean(axis=1) for share in (0, _NUDGE)
    )
    slope = (nudged - now) / (_NUDGE * spread)
    step = (wanted - now) * slope / (np.square(slope) + _LEAST_SLOPE**2)
    return np.asarray(step.clip(-_FURTHEST * spread, _FURTHEST * spread))
