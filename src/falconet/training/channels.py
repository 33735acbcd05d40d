"""Which channels of a network can only be removed together, and the network without them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from falconet.graph import Array, Graph, Node, ops
from falconet.graph.graph import in_best_order


@dataclass(frozen=True, eq=False)
class Wiring:
    """A thread is a channel, followed through every layer that does not mix it with others.

    `threads` gives the number of one for each place on each tensor's first axis. A bundle holds
    the threads that run through the same tensors. Those of the input, the outputs and any
    operation that is not understood are in no bundle, and must stay.
    """

    threads: Mapping[str, Array]
    bundles: tuple[Array, ...]
    count: int

    def kept(self, name: str, keep: Array) -> Array:
        """The channels of a tensor that remain. `keep` has a truth for each thread."""
        return np.flatnonzero(keep[self.threads[name]])


def mixes_channels(node: Node) -> bool:
    """Depthwise layers do not: each of their outputs reads one channel."""
    if isinstance(node.op, ops.Conv):
        return node.op.groups == 1 or node.weights["weight"].shape[1] > 1
    return isinstance(node.op, ops.Linear)


def follow_channels(graph: Graph) -> Wiring:
    tracer = _Tracer(graph)
    for node in graph.nodes:
        tracer.threads[node.name] = tracer.follow(node)
    tracer.pin(*graph.outputs, *graph.auxiliary_outputs)
    roots = [tracer.root(thread) for thread in range(len(tracer.parents))]
    numbers = np.unique(roots, return_inverse=True)[1]
    threads = {name: numbers[each] for name, each in tracer.threads.items()}
    routes, bundles = defaultdict(list), defaultdict(list)
    for name, each in threads.items():
        for thread in np.unique(each).tolist():
            routes[thread].append(name)
    for thread, route in sorted(routes.items()):
        if not tracer.pinned.intersection(route):
            bundles[tuple(route)].append(thread)
    return Wiring(threads, tuple(map(np.array, bundles.values())), int(numbers.max()) + 1)


class _Tracer:
    """A union-find over channels. `pinned` names the tensors that must stay whole."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.parents: list[int] = []
        self.threads: dict[str, Array] = {}
        self.pinned: set[str] = set()

    def root(self, thread: int) -> int:
        while (parent := self.parents[thread]) != thread:
            self.parents[thread] = self.parents[parent]
            thread = parent
        return thread

    def pin(self, *names: str) -> None:
        self.pinned.update(names)

    def _new(self, count: int) -> Array:
        self.parents += range(len(self.parents), len(self.parents) + count)
        return np.arange(len(self.parents) - count, len(self.parents))

    def _tie(self, first: Array, *others: Array) -> Array:
        for other in others:
            for one, two in zip(first.tolist(), other.tolist(), strict=True):
                self.parents[self.root(two)] = self.root(one)
        return first

    def follow(self, node: Node) -> Array:
        count = self._graph.shapes[node.name][0]
        inputs = [self.threads[name] for name in node.inputs]
        match op := node.op:
            case ops.Constant() | ops.Linear():
                return self._new(count)
            case ops.Conv() if mixes_channels(node):
                # Groups stay alike in size if each loses the same places.
                own = self._new(count)
                for side in (inputs[0], own):
                    self._tie(*side.reshape(op.groups, -1))
                return self._tie(own, *inputs[1:])
            case ops.Conv():
                return self._tie(inputs[0].repeat(count // op.groups), *inputs[1:])
            case ops.Concat(axis=0):
                return np.concatenate(inputs)
            case ops.Binary() | ops.Concat():
                return self._tie(*(each for each in inputs if len(each) == count))
            case ops.Reshape() if count % len(inputs[0]) == 0:
                return inputs[0].repeat(count // len(inputs[0]))
            case ops.RoiPool():
                return np.tile(inputs[0], count // len(inputs[0]))
            case _ if _keeps_channels(op):
                return inputs[0]
        self.pin(node.name, *node.inputs)
        return self._new(count)


def _keeps_channels(op: ops.AnyOp) -> bool:
    if isinstance(op, ops.Slice | ops.Softmax):
        return op.axis > 0
    if isinstance(op, ops.Pad):
        return not (op.before[0] or op.after[0])
    same = (
        ops.Activate | ops.BatchNorm | ops.Dropout | ops.Pool | ops.GlobalAveragePool | ops.Resize
    )
    return isinstance(op, same)


def narrowed(graph: Graph, wiring: Wiring, keep: Array) -> Graph:
    """The float graph with only the threads to `keep`. It answers as if no filter read the rest."""
    return replace(graph, nodes=tuple(narrowed_node(node, wiring, keep) for node in graph.nodes))


def narrowed_node(node: Node, wiring: Wiring, keep: Array) -> Node:
    op, rows = node.op, wiring.kept(node.name, keep)
    weights = {role: values[rows] for role, values in node.weights.items()}
    if mixes_channels(node):
        columns = wiring.kept(node.inputs[0], keep)
        whole = weights["weight"]
        weights["weight"] = in_best_order(whole.take(columns[columns < whole.shape[1]], axis=1))
    elif isinstance(op, ops.Conv):
        op = msgspec.structs.replace(op, groups=len(wiring.kept(node.inputs[0], keep)))
    elif isinstance(op, ops.Reshape):
        op = ops.Reshape((len(rows), *op.shape[1:]))
    return replace(node, op=op, weights=weights)
