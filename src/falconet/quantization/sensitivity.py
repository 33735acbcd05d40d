"""How much noise in each channel, and in each layer's weights, reaches the network's outputs.

Noise is counted as a share of the outputs' variance. A random direction is sent back from the
outputs of each photo, so the mean square of a gradient is the noise that a unit of error causes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from falconet.graph import Array, Detector, Graph, Node, ops
from falconet.quantization.box_sensitivity import box_directions
from falconet.quantization.gradients import Trace, backward, forward, weight_gradient
from falconet.quantization.layout import by_channel, is_filter, positions
from falconet.quantization.weights import groups_of, per_row, per_weight


@dataclass(frozen=True)
class Sensitivity:
    """Output noise for an error of variance 1, a channel at a time.

    `everywhere` has the error in all of a tensor's values, and `rounding` in those that rounding
    changes, which leaves out what a ReLU holds at zero. An error in a layer's weight from input
    `i` to output `o` causes about `rows[o] * columns[i]`, once the bias is corrected.
    """

    everywhere: Mapping[str, Array]
    rounding: Mapping[str, Array]
    rows: Mapping[str, Array]
    columns: Mapping[str, Array]


def heads(graph: Graph) -> list[str]:
    """The network's raw answers: its last filters, pooled if a pool follows, but not decoded."""
    inner: set[str] = set()
    for node in reversed(graph.nodes):
        if is_filter(node) or node.name in inner:
            inner.update(node.inputs)
    # An output may also tap the network part of the way, as a backbone's feature maps do.
    taps = set(inner)
    for node in graph.nodes:
        if not is_filter(node) and taps.intersection(node.inputs):
            taps.add(node.name)
    found = [name for name in graph.outputs if name in taps]
    for node in graph.nodes:
        if is_filter(node) and node.name not in inner:
            reader = graph.only_reader(node.name)
            pooled = reader is not None and isinstance(reader.op, ops.Pool | ops.GlobalAveragePool)
            found.append(reader.name if reader is not None and pooled else node.name)
    return found


def probe(
    graph: Graph, batches: Iterable[Array], detector: Detector | None = None
) -> Iterator[tuple[Node, Trace, Array, Array]]:
    """For each batch of one and each node: the gradients after and before its activation."""
    random, answers = np.random.default_rng(0), heads(graph)
    for batch in batches:
        with np.errstate(all="ignore"):
            trace = forward(graph, batch)
            if detector is None:
                seeds = {x: _direction(trace.values[x], len(answers), random) for x in answers}
            else:
                seeds = box_directions(graph, detector, trace.values, random)
            for node, after, before in backward(graph, trace, seeds):
                yield node, trace, after, before


def measure_sensitivity(
    graph: Graph,
    batches: Sequence[Array],
    means: Mapping[str, Array],
    detector: Detector | None = None,
) -> Sensitivity:
    """From batches of one input each. `means` holds the mean of each channel that a layer reads."""
    totals: list[dict[str, Array]] = [defaultdict(lambda: np.zeros(1)) for _ in range(4)]
    for node, trace, after, before in probe(graph, batches, detector):
        parts = _tensor_parts(node, trace, after)
        if is_filter(node):
            parts += _weight_parts(graph, node, trace, before, means)
        for total, part in zip(totals, parts, strict=False):
            total[node.name] = total[node.name] + np.nan_to_num(part, posinf=0)
    everywhere, rounding, rows, columns = (
        {name: values / len(batches) for name, values in total.items()} for total in totals
    )
    for name, values in rows.items():
        grouped = values.reshape(groups_of(graph[name]), -1)
        rows[name] = (grouped / np.maximum(grouped.sum(axis=1, keepdims=True), 1e-300)).ravel()
    return Sensitivity(everywhere, rounding, rows, columns)


def _direction(answer: Array, answers: int, random: np.random.Generator) -> Array:
    spread = float(answer.std()) if answer.size > 16 else float(np.sqrt(np.mean(answer**2) + 1))
    size = 1 / ((spread or 1) * (answer.size * answers) ** 0.5)
    return random.choice(np.array([-size, size], np.float32), answer.shape)


def _tensor_parts(node: Node, trace: Trace, gradient: Array) -> list[Array]:
    squares = by_channel(gradient * gradient)
    rounded = by_channel(trace.values[node.name] != 0)
    return [squares.sum(axis=1), (squares * rounded).sum(axis=1)]


def _weight_parts(
    graph: Graph, node: Node, trace: Trace, gradient: Array, means: Mapping[str, Array]
) -> list[Array]:
    """The squares of the weights' gradients, summed for each output and for each input channel."""
    x, groups = trace.values[node.inputs[0]], groups_of(node)
    mean = means[node.inputs[0]].astype(np.float32)
    if positions(graph, node.inputs[0]) == positions(graph, node.name) == 1:
        # The gradient is an outer product here, which for a classifier is too large to spell out.
        outputs, inputs = (np.square(v).reshape(groups, -1) for v in (gradient, x.ravel() - mean))
        rows = outputs * inputs.sum(axis=1, keepdims=True)
        return [rows.ravel(), (inputs * outputs.sum(axis=1, keepdims=True)).ravel()]
    weights = weight_gradient(node, x, gradient)
    weights -= per_weight(node, mean) * per_row(gradient[0].sum(axis=(1, 2)), weights)
    squares = np.square(weights).sum(axis=(2, 3))
    squares = squares.reshape(groups, -1, squares.shape[1])
    return [squares.sum(axis=2).ravel(), squares.sum(axis=1).ravel()]
