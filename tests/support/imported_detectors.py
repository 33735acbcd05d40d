"""Small detectors in the forms that YOLO's exporters write, and torchvision's NMS as an oracle."""

import numpy as np
import torch
from torch import nn
from torchvision.ops import batched_nms, box_convert, clip_boxes_to_image

STRIDES = (8, 16, 32)


class Yolo(nn.Module):
    """Version 8's head: a distribution for each side's distance, and a sigmoid for each class."""

    def __init__(self, classes=3, bins=8, transposed=False, fractions=False):
        super().__init__()
        torch.manual_seed(0)
        self.bins, self.transposed, self.fractions = bins, transposed, fractions
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, 16, step, step), nn.BatchNorm2d(16), nn.SiLU())
            for inputs, step in ((3, 8), (16, 2), (16, 2))
        )
        self.sides = nn.ModuleList(nn.Conv2d(16, 4 * bins, 1) for _ in STRIDES)
        self.scores = nn.ModuleList(nn.Conv2d(16, classes, 1) for _ in STRIDES)
        self.mean = nn.Conv2d(bins, 1, 1, bias=False)
        with torch.no_grad():
            self.mean.weight[:] = torch.arange(bins).reshape(1, -1, 1, 1) / 3
            for head in (*self.sides, *self.scores):
                head.weight *= 12
            for head in self.scores:
                head.bias -= 2

    def forward(self, x):
        size, tables, centres, steps = [int(side) for side in x.shape[2:]], [], [], []
        for stage, sides, scores, step in zip(
            self.stages, self.sides, self.scores, STRIDES, strict=True
        ):
            x = stage(x)
            tables.append(torch.cat([sides(x), scores(x)], 1).flatten(2))
            cells = np.indices([side // step for side in size])[::-1].reshape(2, -1)
            centres.append(cells + 0.5)
            steps += [step] * cells.shape[1]
        table, centres = torch.cat(tables, 2), torch.tensor(np.hstack(centres)).float()
        sides, scores = table[:, : 4 * self.bins], table[:, 4 * self.bins :]
        sides = sides.reshape(-1, 4, self.bins, len(steps)).transpose(2, 1).softmax(1)
        before, after = self.mean(sides).reshape(-1, 4, len(steps)).chunk(2, 1)
        first, last = centres - before, centres + after
        boxes = torch.cat([(first + last) / 2, last - first], 1) * torch.tensor(steps).float()
        if self.fractions:
            boxes = boxes / torch.tensor(size[::-1] * 2).float()[:, None]
        table = torch.cat([boxes, scores.sigmoid()], 1)
        return table.transpose(1, 2) if self.transposed else table


def centres_to_corners(boxes):
    return box_convert(torch.from_numpy(np.ascontiguousarray(boxes)), "cxcywh", "xyxy").numpy()


def assert_finds(found, scores, xyxy, size, conf=0.25, iou=0.45):
    """`found` is what NMS leaves of these probabilities and corners, in a photo of `size`."""
    xyxy = clip_boxes_to_image(torch.tensor(xyxy, dtype=torch.float32), size)
    solid = (xyxy[:, 2:] > xyxy[:, :2]).all(1, keepdim=True)
    rows, classes = torch.nonzero(torch.from_numpy(scores >= conf) & solid, as_tuple=True)
    confidence = torch.from_numpy(scores)[rows, classes]
    kept = batched_nms(xyxy[rows], confidence, classes, iou)
    assert len(kept)
    assert found.class_id.tolist() == classes[kept].tolist()
    np.testing.assert_allclose(found.confidence, confidence[kept], atol=1e-4)
    np.testing.assert_allclose(found.xyxy, xyxy[rows][kept], atol=0.05)
