"""What a detector's outputs mean, in PyTorch."""

import torch
from torch import Tensor
from torchvision.ops import box_convert

from falconet.graph import Detector
from falconet.graph.anchors import anchor_boxes
from falconet.training.regions import decode


class Reader:
    """Its methods take the network's outputs, for a batch or for one photo."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        self.detector = detector
        self.scale = torch.tensor(detector.box_scale, device=device)
        self.anchors = torch.zeros(0, 4, device=device)
        if detector.anchors:
            self.anchors = torch.from_numpy(anchor_boxes(detector.anchors)).to(device)
        steps = [max(grid.step) for grid in detector.anchors for _ in range(grid.count)]
        self._steps = self.anchors.new_tensor(steps)[:, None]

    def logits(self, scores: Tensor) -> Tensor:
        """The log-odds of each class, whatever form the scores have."""
        if self.detector.scores == "probabilities":
            scores = (scores + 1e-12).log() - (1 - scores + 1e-6).log()
        elif self.detector.scores == "softmax":
            scores = scores.log_softmax(-1) - (1 - scores.softmax(-1) + 1e-6).log()
        return scores[..., self.detector.background :]

    def boxes(self, values: Tensor, regions: Tensor | None = None) -> Tensor:
        """Corners, with an axis for the classes before the last. Its size is 1 if they share."""
        values = torch.unflatten(values, -1, (-1, 4)) * self.scale
        if values.shape[-2] > 1:
            values = values[..., self.detector.background :, :]
        if self.detector.boxes == "offsets":
            return decode(values, (self.anchors if regions is None else regions)[..., None, :])
        if self.detector.boxes == "centres":
            values = box_convert(values, "cxcywh", "xyxy")
        return values

    def cells(self, boxes: Tensor) -> Tensor:
        """Each row's (x, y, step). Without anchors, a row is where its box is."""
        if len(self.anchors):
            boxes, steps = self.anchors, self._steps
        else:
            steps = torch.zeros_like(boxes[:, :1])
        return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, steps], 1)
