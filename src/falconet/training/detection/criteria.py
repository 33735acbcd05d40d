"""How each kind of detector runs in training, and which losses it answers to."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import msgspec
import torch
from torch import Tensor
from torch.nn import functional

from falconet.graph import Node, ops
from falconet.graph.anchors import anchor_boxes
from falconet.training import regions
from falconet.training.detection import losses, matching
from falconet.training.detection.losses import Term
from falconet.training.detection.objects import Objects
from falconet.training.detection.outputs import Reader
from falconet.training.detection.start import Loss
from falconet.training.module import StandIns

_PROPOSALS_IN_TRAINING = 2000
_REGIONS_SAMPLED = 128
_OBJECT_SHARE = 0.25


class Criterion(Protocol):
    """`needs` names the tensors that the losses read besides the network's outputs."""

    needs: tuple[str, ...] = ()

    def stand_ins(self, batch: Sequence[Objects]) -> StandIns:
        return {}

    def terms(self, outputs: Sequence[Tensor], objects: Objects) -> list[Term]:
        """One photo's losses."""


def choose(reader: Reader, loss: Loss | None, proposals: Node | None) -> Criterion:
    if proposals:
        return TwoStages(reader, proposals)
    return Multibox(reader) if loss == "multibox" else Quality(reader)


class Multibox(Criterion):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def terms(self, outputs: Sequence[Tensor], objects: Objects) -> list[Term]:
        reader = self._reader
        return [losses.multibox(outputs[0], outputs[1], reader.anchors, reader.scale, objects)]


class Quality(Criterion):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def terms(self, outputs: Sequence[Tensor], objects: Objects) -> list[Term]:
        logits, boxes = self._reader.logits(outputs[0]), self._reader.boxes(outputs[1])[:, 0]
        return [losses.quality(logits, boxes, self._reader.cells(boxes.detach()), objects)]


class TwoStages(Criterion):
    """Faster R-CNN, end to end. The second stage learns on a sample of the first one's regions."""

    def __init__(self, reader: Reader, proposals: Node) -> None:
        op = proposals.op
        assert isinstance(op, ops.Proposals)
        self.needs, self._name, self._scale = proposals.inputs, proposals.name, reader.scale
        self._op = msgspec.structs.replace(op, count=min(op.candidates, _PROPOSALS_IN_TRAINING))
        self._count = min(op.count, _REGIONS_SAMPLED)
        self._anchors = torch.from_numpy(anchor_boxes(op.anchors)).to(reader.scale.device)

    def stand_ins(self, batch: Sequence[Objects]) -> StandIns:
        return {self._name: partial(self._sampled_regions, batch)}

    def _sampled_regions(self, batch: Sequence[Objects], scores: Tensor, offsets: Tensor) -> Tensor:
        samples = []
        for objects, boxes in zip(batch, regions.proposals(self._op, scores, offsets), strict=True):
            # The objects themselves join in, since early proposals miss them.
            boxes = torch.cat([boxes, objects.xyxy])
            matches = matching.by_overlap(objects, boxes, 0.5)
            matches = matching.sampled(matches, self._count, _OBJECT_SHARE)
            boxes = torch.cat([boxes[matches.rows], boxes[matches.background]])
            samples.append(functional.pad(boxes, (0, 0, 0, self._count - len(boxes))))
        return torch.stack(samples)

    def terms(self, outputs: Sequence[Tensor], objects: Objects) -> list[Term]:
        scores, offsets, boxes, first_scores, first_offsets = outputs
        return [
            losses.proposing(first_scores, first_offsets, self._anchors, objects),
            losses.second_stage(scores, offsets, boxes, self._scale, objects),
        ]
