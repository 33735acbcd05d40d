"""What a photo holds, as the losses take it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_area

# A box with this share of itself in an ignored region is neither right nor wrong.
_COVERED = 0.4


@dataclass(frozen=True)
class Objects:
    """Boxes in the input's pixels. `ignored` are the regions of difficult objects and crowds.

    Unless they are `named`, the objects count as some class or other: a mirror may have turned a
    left arrow into a right one.
    """

    xyxy: Tensor
    class_id: Tensor
    ignored: Tensor
    named: bool = True

    def __len__(self) -> int:
        return len(self.xyxy)

    def to(self, device: torch.device) -> "Objects":
        xyxy, class_id, ignored = (x.to(device) for x in (self.xyxy, self.class_id, self.ignored))
        return Objects(xyxy, class_id, ignored, self.named)

    def hides(self, boxes: Tensor) -> Tensor:
        """Which of these boxes lie in an ignored region."""
        if not len(self.ignored):
            return boxes.new_zeros(len(boxes), dtype=torch.bool)
        regions = self.ignored[:, None]
        sides = regions[..., 2:].minimum(boxes[:, 2:]) - regions[..., :2].maximum(boxes[:, :2])
        hidden: Tensor = sides.clamp(min=0).prod(2).amax(0) > _COVERED * box_area(boxes)
        return hidden
