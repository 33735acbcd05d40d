"""Which of a photo's objects each anchor or region is to find."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from falconet.training.detection.objects import Objects

_ROWS_AN_OBJECT = 10
_SCORE_POWER, _OVERLAP_POWER = 0.5, 6


@dataclass(frozen=True)
class Matches:
    """Row `rows[i]` is to find object `objects[i]`. Rows neither there nor `background` rest."""

    rows: Tensor
    objects: Tensor
    background: Tensor

    @staticmethod
    def of(found: Tensor, nearest: Tensor, background: Tensor) -> "Matches":
        rows = found.nonzero()[:, 0]
        return Matches(rows, nearest[rows], background & ~found)


def by_overlap(objects: Objects, boxes: Tensor, least: float) -> Matches:
    """Fast R-CNN's rule. A box without area, such as a spare region, is left out."""
    best, nearest = _best(box_iou(objects.xyxy, boxes))
    real = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return Matches.of(best >= least, nearest, real & ~objects.hides(boxes))


def for_multibox(objects: Objects, anchors: Tensor) -> Matches:
    """SSD's rule: each object takes its best anchor, and all that overlap it by half."""
    overlaps = box_iou(objects.xyxy, anchors)
    best, nearest = _best(overlaps)
    found, favourites = best >= 0.5, overlaps.argmax(1)
    found[favourites] = True
    order = torch.arange(len(objects), device=anchors.device)
    nearest.scatter_reduce_(0, favourites, order, "amax", include_self=False)
    return Matches.of(found, nearest, ~objects.hides(anchors))


def for_proposals(objects: Objects, anchors: Tensor) -> Matches:
    """The proposal network's rule: an object's best anchors or from 0.7; background below 0.3."""
    overlaps = box_iou(objects.xyxy, anchors)
    best, nearest = _best(overlaps)
    favoured = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(0)
    return Matches.of(favoured | (best >= 0.7), nearest, (best < 0.3) & ~objects.hides(anchors))


def sampled(matches: Matches, count: int, object_share: float) -> Matches:
    """Up to `count` rows at random, of which at most that share find objects."""
    device, negatives = matches.rows.device, matches.background.nonzero()[:, 0]
    kept = torch.randperm(len(matches.rows), device=device)[: int(count * object_share)]
    background = torch.zeros_like(matches.background)
    background[negatives[torch.randperm(len(negatives), device=device)[: count - len(kept)]]] = True
    return Matches(matches.rows[kept], matches.objects[kept], background)


def by_answers(
    objects: Objects, chances: Tensor, boxes: Tensor, cells: Tensor
) -> tuple[Matches, Tensor]:
    """Each object takes the rows that already find it best, as in TOOD (arXiv 2108.07755).

    `chances` and `boxes` are the rows' answers, and `cells` their (x, y, step). The second result
    is the score that each match deserves: for an object's best row, its best overlap.
    """
    overlaps, corners = box_iou(objects.xyxy, boxes), objects.xyxy[:, None]
    centres = (corners[..., 2:] + corners[..., :2]) / 2
    halves = (corners[..., 2:] - corners[..., :2]) / 2
    # An object smaller than a cell may hold no cell's centre.
    reach = halves.maximum(cells[:, 2:].amin())
    inside = ((cells[:, :2] - centres).abs() <= reach).all(2)
    own = chances.T[objects.class_id] if objects.named else chances.amax(1)
    merit = inside * (own**_SCORE_POWER * overlaps**_OVERLAP_POWER + 1e-20)
    top = merit.topk(min(_ROWS_AN_OBJECT, len(boxes))).indices
    chosen = torch.zeros_like(inside).scatter_(1, top, True) & inside
    _, nearest = _best(torch.where(chosen, overlaps, -1))
    matches = Matches.of(chosen.any(0), nearest, ~objects.hides(boxes))
    merit, overlap = (each[matches.objects, matches.rows] for each in (merit, overlaps))

    def most(values: Tensor) -> Tensor:
        zeros = values.new_zeros(len(objects))
        return zeros.scatter_reduce_(0, matches.objects, values, "amax")[matches.objects]

    # The floor lets a box that starts far off be learnt at all.
    return matches, merit / most(merit) * most(overlap).clamp(min=0.1)


def _best(overlaps: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's largest value and its row, or zeros where a photo has no object."""
    best, nearest = (overlaps if len(overlaps) else overlaps.new_zeros(1, overlaps.shape[1])).max(0)
    return best, nearest
