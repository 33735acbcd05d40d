"""Small graphs with seeded weights, for tests of the graph and of its file."""

from dataclasses import replace

import numpy as np

from falconet.graph import HARD_SWISH, RELU, RELU6, SIGMOID, Builder, ops


def single(op, *shapes, **weights):
    """A graph of one operation. Inputs after the first are seeded constants."""
    net = Builder(shapes[0])
    random = np.random.default_rng(1)
    others = [net.constant(random.normal(size=shape), name="other") for shape in shapes[1:]]
    return net.build(net.apply(op, net.input, *others, weights=weights, name="layer"))


def batch_for(graph, count=2):
    return np.random.default_rng(2).normal(size=(count, *graph.input_shape)).astype(np.float32)


def as_if_trained(graph, seed=0):
    """The builder starts biases at 0 and batch norms as the identity, which would hide mistakes."""
    random = np.random.default_rng(seed)

    def vary(role, values):
        low, high = (0.5, 1.5) if role in ("weight", "variance") else (-0.5, 0.5)
        return values if values.ndim > 1 else random.uniform(low, high, len(values)).astype("f4")

    nodes = (
        replace(node, weights={role: vary(role, x) for role, x in node.weights.items()})
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def random_graph(seed):
    """Layers that the passes merge, wired at random: some are read twice, and some are outputs."""
    random = np.random.default_rng(seed)
    net = Builder((4, 5, 6), seed)
    made = [net.input]

    def pick(options):
        return options[random.integers(len(options))]

    def activation():
        return pick([None, None, RELU, RELU6, HARD_SWISH, SIGMOID])

    def partner(x):
        return pick([other for other in made if other.shape == x.shape])

    layers = [
        lambda x: net.conv(x, 4, pick([1, 3]), padding="same", activation=activation()),
        lambda x: net.conv(x, 4, 3, padding=1, norm=ops.BatchNorm(1e-3), activation=activation()),
        lambda x: net.depthwise(x),
        lambda x: net.batch_norm(x),
        lambda x: net.activate(x, pick([RELU, HARD_SWISH])),
        lambda x: net.add(x, partner(x), activation=activation()),
        lambda x: net.add(partner(x), x),
        lambda x: net.add(x, net.global_average_pool(x)),
        lambda x: net.multiply(x, partner(x)),
        lambda x: net.dropout(x, 0.5),
        lambda x: net.apply(ops.Pad((0, 1, 0), (0, 0, 2), pick([0.0, 0.0, 1.0])), x),
    ]
    for _ in range(14):
        made.append(pick(layers)(made[-1] if random.random() < 0.85 else pick(made)))
    scores = net.activate(net.batch_norm(net.linear(made[-1], 5)), RELU)
    graph = net.build(scores, pick(made[1:]), auxiliary=[net.linear(pick(made), 5)])
    return as_if_trained(graph, seed)
