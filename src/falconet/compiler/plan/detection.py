"""The layers that search tables of scores for boxes: a detector's answer, and its proposals."""

from collections.abc import Iterator

from falconet.compiler.kernels.kernel import Machine, Part
from falconet.compiler.kernels.search import Search, enter_rows
from falconet.compiler.kernels.suppression import pick_boxes
from falconet.compiler.memory import View
from falconet.compiler.plan.layer import Layer
from falconet.graph.ops import Proposals
from falconet.graph.spec import Detector

# Rough cycles to enter one row in the tournament, beside one for each of its vectors.
_ROW_CYCLES = 6


def proposal_search(op: Proposals, scores: View) -> Search:
    """Proposals are the detections of one class, ranked by its logit."""
    odds = scores.shape[1] == 2
    rules = Detector(
        "probabilities", odds, "offsets", (1, 1, 1, 1), op.anchors, op.iou, op.candidates, op.count
    )
    return Search(rules, scores, odds, op.least_side)


def search_layers(
    machine: Machine, name: str, search: Search, start: Part, boxes: View
) -> Iterator[Layer]:
    """`start` says what to look for. Threads share the rows, and one of them picks the boxes."""
    cycles = search.rows * (_ROW_CYCLES + search.classes / machine.target.lanes)
    yield Layer.of(name, [start], 1)
    yield Layer.of(name, [enter_rows(machine, search)], cycles, search.rows)
    yield Layer.of(name, [pick_boxes(machine, search, boxes)], 1)
