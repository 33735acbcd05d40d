"""The detectors' operations in PyTorch, and the coding of boxes as offsets from others."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_convert, nms, roi_pool

from falconet.graph import ops
from falconet.graph.anchors import anchor_boxes

# R-CNN's bound on how much an offset may enlarge a box.
MOST_GROWTH = math.log(1000 / 16)


def encode(boxes: Tensor, bases: Tensor) -> Tensor:
    """The offsets that take `bases` to `boxes`, both of which are corners."""
    ours, theirs = (box_convert(each, "xyxy", "cxcywh") for each in (boxes, bases))
    shift = (ours[..., :2] - theirs[..., :2]) / theirs[..., 2:]
    return torch.cat([shift, (ours[..., 2:] / theirs[..., 2:]).log()], -1)


def decode(offsets: Tensor, bases: Tensor) -> Tensor:
    """The reverse of `encode`."""
    sides = bases[..., 2:] - bases[..., :2]
    centres = bases[..., :2] + (offsets[..., :2] + 0.5) * sides
    halves = offsets[..., 2:].clamp(max=MOST_GROWTH).exp() * sides / 2
    return torch.cat([centres - halves, centres + halves], -1)


def clipped(boxes: Tensor, size: Sequence[float]) -> Tensor:
    return boxes.clamp(min=0).minimum(boxes.new_tensor([size[1], size[0]] * 2))


def rows(op: ops.Rows, maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, op.width) for x in maps], 1)


def object_logits(scores: Tensor) -> Tensor:
    """From a proposal network's rows, which may have a column for the background."""
    return scores[..., 1] - scores[..., 0] if scores.shape[-1] == 2 else scores[..., 0]


@torch.no_grad()
def proposals(op: ops.Proposals, scores: Tensor, offsets: Tensor) -> Tensor:
    anchors = torch.from_numpy(anchor_boxes(op.anchors)).to(scores.device)
    regions = anchors.new_zeros(len(scores), op.count, 4)
    for photo, logits in enumerate(object_logits(scores.float())):
        best = logits.argsort(descending=True, stable=True)[: op.candidates]
        boxes = clipped(decode(offsets[photo, best].float(), anchors[best]), op.image)
        large = (boxes[:, 2:] - boxes[:, :2] >= op.least_side).all(1)
        kept = nms(boxes[large], logits[best][large], op.iou)[: op.count]
        regions[photo, : len(kept)] = boxes[large][kept]
    return regions


def pool_regions(op: ops.RoiPool, features: Tensor, regions: Tensor) -> Tensor:
    pooled: Tensor = roi_pool(features.float(), list(regions.float()), op.size, op.scale)
    pixels = pooled.permute(0, 2, 3, 1).reshape(*regions.shape[:2], 1, -1)
    return pixels.permute(0, 3, 1, 2)
