"""A detector's losses on one photo.

Each gives a sum, and the count by which the whole batch's sum is to be divided.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from falconet.training.detection import matching
from falconet.training.detection.matching import Matches
from falconet.training.detection.objects import Objects
from falconet.training.regions import encode, object_logits

Term = tuple[Tensor, Tensor | int]

_NEGATIVES_A_POSITIVE = 3
# As published, a photo without objects would have no negatives either, and teach nothing.
_NEGATIVES_WHEN_EMPTY = 16
_ANCHORS_SAMPLED = 256
_RCNN_BETA = 1 / 9
_BOX_WEIGHT = 8.0
_LEVELLING = 0.33
_WORTH_IMITATING = 0.05


def multibox(
    scores: Tensor, offsets: Tensor, anchors: Tensor, scale: Tensor, objects: Objects
) -> Term:
    """SSD's: softmax on the matches and the hardest negatives, and smooth L1 on the offsets."""
    matches = matching.for_multibox(objects, anchors)
    logs = scores.log_softmax(1)
    negatives = -logs[matches.background, 0]
    count = _NEGATIVES_A_POSITIVE * len(matches.rows) or _NEGATIVES_WHEN_EMPTY
    loss = negatives.topk(min(count, len(negatives))).values.sum() + _naming(logs, matches, objects)
    loss += _placing(offsets[matches.rows], anchors, scale, matches, objects, beta=1)
    return loss, len(matches.rows)


def proposing(scores: Tensor, offsets: Tensor, anchors: Tensor, objects: Objects) -> Term:
    """The region proposal network's, on a sample of its anchors."""
    matches = matching.sampled(matching.for_proposals(objects, anchors), _ANCHORS_SAMPLED, 0.5)
    logits = object_logits(scores)
    wrongness = torch.cat([-logits[matches.rows], logits[matches.background]])
    placing = _placing(offsets[matches.rows], anchors, 1, matches, objects, _RCNN_BETA)
    return functional.softplus(wrongness).sum() + placing, len(wrongness)


def second_stage(
    scores: Tensor, offsets: Tensor, regions: Tensor, scale: Tensor, objects: Objects
) -> Term:
    """Fast R-CNN's: softmax on every region, and smooth L1 on the offsets of the right class."""
    matches = matching.by_overlap(objects, regions, 0.5)
    logs, offsets = scores.log_softmax(1), torch.unflatten(offsets, 1, (-1, 4))
    columns = (objects.class_id[matches.objects] + 1).clamp(max=offsets.shape[1] - 1)
    negatives = -logs[matches.background, 0]
    placing = _placing(offsets[matches.rows, columns], regions, scale, matches, objects, _RCNN_BETA)
    loss = negatives.sum() + _naming(logs, matches, objects) + placing
    return loss, len(matches.rows) + len(negatives)


def quality(logits: Tensor, boxes: Tensor, cells: Tensor, objects: Objects) -> Term:
    """A row's score is to say how well its box fits, and its box is trained on the overlap itself.

    NMS then keeps the best box of each object, and every anchor teaches, not only a sample.
    """
    with torch.no_grad():
        matches, deserved = matching.by_answers(objects, logits.sigmoid(), boxes, cells)
    found, targets = logits[matches.rows], deserved[:, None]
    if objects.named:
        targets = targets * functional.one_hot(objects.class_id[matches.objects], found.shape[1])
    else:
        found = found.logsumexp(1, keepdim=True)
    loss = functional.softplus(logits).sum(1).mul(matches.background).sum()
    loss += functional.binary_cross_entropy_with_logits(found, targets, reduction="sum")
    # An object's lesser rows need good boxes too, or NMS would not see that they are the same.
    loss += _fitting(boxes[matches.rows], objects.xyxy[matches.objects], deserved**_LEVELLING)
    return loss, deserved.sum()


def imitation(logits: Tensor, boxes: Tensor, their_logits: Tensor, their_boxes: Tensor) -> Term:
    """Row by row, from a teacher with the same anchors. Its boxes count by its confidence."""
    targets = their_logits.sigmoid()
    ours, least = (
        functional.binary_cross_entropy_with_logits(each, targets, reduction="sum")
        for each in (logits, their_logits)
    )
    confidence = targets.amax(1)
    rows = confidence > _WORTH_IMITATING
    fitting = _fitting(boxes[rows], their_boxes[rows], confidence[rows])
    return ours - least + fitting, confidence[rows].sum()


def _naming(logs: Tensor, matches: Matches, objects: Objects) -> Tensor:
    """Cross-entropy on the matches, from log-probabilities whose first is the background's."""
    if objects.named:
        return -logs[matches.rows, objects.class_id[matches.objects] + 1].sum()
    return -logs[matches.rows, 1:].logsumexp(1).sum()


def _placing(
    offsets: Tensor,
    bases: Tensor,
    scale: Tensor | int,
    matches: Matches,
    objects: Objects,
    beta: float,
) -> Tensor:
    targets = encode(objects.xyxy[matches.objects], bases[matches.rows]) / scale
    return functional.smooth_l1_loss(offsets, targets, reduction="sum", beta=beta)


def _fitting(boxes: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    misfit: Tensor = generalized_box_iou_loss(boxes, targets)
    return _BOX_WEIGHT * (misfit * weights).sum()
