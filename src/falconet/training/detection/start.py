"""The model that a detector's training starts from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from falconet.errors import FalconetError
from falconet.evaluation.classes import UnmatchedClassesError, match_classes
from falconet.graph import Graph, ModelSpec, Node, ops
from falconet.runtime.model import class_labels
from falconet.training.recipe import Start
from falconet.zoo.new_classes import with_new_classes

Loss = Literal["quality", "multibox"]


@dataclass(frozen=True)
class DetectorStart:
    """A float detector whose classes include the data's.

    `start` says what its weights are, but for the `new_layers`, which learn at the full rate.
    A detector with two stages has no choice of `loss`.
    """

    spec: ModelSpec
    start: Start
    new_layers: frozenset[str]
    loss: Loss | None

    @staticmethod
    def of(
        spec: ModelSpec,
        start: Start,
        new_layers: frozenset[str] = frozenset(),
        loss: Loss | None = None,
    ) -> "DetectorStart":
        """By default, with the loss that its scores were made for."""
        detector = spec.detector
        assert detector is not None
        is_ssd = detector.scores == "softmax" and detector.background and bool(detector.anchors)
        if proposals_of(spec.graph):
            if loss:
                raise FalconetError(f"{spec.name} has two stages and their losses: leave out loss")
            return DetectorStart(spec, start, new_layers, None)
        if spec.graph.output_shapes[1][1:] != (4,) or len(spec.graph.outputs) > 2:
            raise FalconetError(f"{spec.name} cannot be trained: it must give one box a row")
        if loss == "multibox" and not is_ssd:
            raise FalconetError(
                f"the multibox loss needs anchors and softmax scores, which {spec.name} lacks"
            )
        return DetectorStart(spec, start, new_layers, loss or ("multibox" if is_ssd else "quality"))


def proposals_of(graph: Graph) -> Node | None:
    """The first stage's last layer, in a Faster R-CNN."""
    last = graph[graph.outputs[-1]]
    return last if isinstance(last.op, ops.Proposals) else None


def last_filters(graph: Graph) -> frozenset[str]:
    """The heads: the last convolution or linear layer on each way to an output."""
    heads, wanted = set(), set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.name in wanted and isinstance(node.op, ops.Conv | ops.Linear):
            heads.add(node.name)
        elif node.name in wanted:
            wanted.update(node.inputs)
    return frozenset(heads)


def for_box_classes(spec: ModelSpec, classes: Sequence[str]) -> ModelSpec:
    """With heads for just these classes, where they can be told apart by class.

    Otherwise, as in most imported networks, it keeps all its classes, if the data's are among them.
    """
    try:
        known = () if spec.provenance.random else class_labels(spec)
        return with_new_classes(replace(spec, labels=known), classes)
    except FalconetError as cannot:
        with suppress(UnmatchedClassesError):
            match_classes(spec, classes)
            return spec
        raise cannot
