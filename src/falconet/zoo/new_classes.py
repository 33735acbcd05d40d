"""A trained detector as the start for other classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, ModelSpec, ops
from falconet.zoo.detector_layers import prior_logits


def with_new_classes(spec: ModelSpec, labels: Sequence[str]) -> ModelSpec:
    """All its weights but the last ones of each class. Classes that it knows keep those too.

    A new class starts out unlikely everywhere, and with the average class's box corrections.
    """
    graph, detector = spec.graph, spec.detector
    assert detector is not None
    known = {name.casefold(): index + detector.background for index, name in enumerate(spec.labels)}
    kept = [0] * detector.background + [known.get(name.casefold(), -1) for name in labels]
    prior = prior_logits(len(labels), detector.background)[-1]
    scores, boxes = graph.outputs[:2]
    tables = {scores: 1} | ({boxes: 4} if graph.shapes[boxes][1] > 4 else {})
    nodes = {node.name: node for node in graph.nodes}
    for name, each in tables.items():
        _check_heads(spec, name)
        columns = graph.shapes[name][1] // each
        nodes[name] = replace(graph[name], op=ops.Rows(len(kept) * each))
        for head in map(graph.__getitem__, graph[name].inputs):
            weights = {}
            for role, values in head.weights.items():
                old = values.reshape(-1, columns, each, *values.shape[1:])
                if name == boxes:
                    new: Array = old[:, detector.background :].mean(axis=1, keepdims=True)
                else:
                    # A softmax sees only differences, so the start is the background's weights.
                    new = old[:, :1] * detector.background + np.float32(prior * (role == "bias"))
                weights[role] = np.hstack([old, new])[:, kept].reshape(-1, *values.shape[1:])
            nodes[head.name] = replace(head, weights=weights)
    graph = Graph(tuple(nodes.values()), graph.outputs)
    return replace(spec, graph=graph, labels=tuple(labels), label_ids=())


def _check_heads(spec: ModelSpec, table: str) -> None:
    graph = spec.graph
    if not isinstance(graph[table].op, ops.Rows) or not all(
        isinstance(head.op, ops.Conv)
        and (head.op.groups, head.op.activation, len(head.inputs)) == (1, None, 1)
        and graph.only_reader(head.name)
        and not head.is_integer
        for head in map(graph.__getitem__, graph[table].inputs)
    ):
        raise FalconetError(
            f"{spec.name} cannot take new classes: its scores do not come straight from float32 "
            "convolutions. Train the network `ssd` instead"
        )
