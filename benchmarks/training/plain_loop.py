"""Fine-tuning as PyTorch tutorials write it: float32, 224 pixels, every layer, no cache."""

import time
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

EPOCHS = 4


@dataclass(frozen=True)
class PlainRun:
    epoch_seconds: list[float]
    cpu_seconds: float
    top1: float


def plain_loop(data: Path, epochs: int = EPOCHS) -> PlainRun:
    """Only the epochs are timed: not the start, and no validation."""
    torch.manual_seed(0)
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def loader(split: str, *changes: object) -> DataLoader[tuple[torch.Tensor, int]]:
        transform = transforms.Compose([*changes, transforms.ToTensor(), normalise])
        photos = datasets.ImageFolder(data / split, transform)
        return DataLoader(photos, batch_size=32, shuffle=split == "train")

    train = loader("train", transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip())
    test = loader("test", transforms.Resize(256), transforms.CenterCrop(224))
    model = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True, num_classes=10)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * len(train))
    seconds, cpu_started = [], time.process_time()
    for _ in range(epochs):
        started = time.perf_counter()
        for images, labels in train:
            optimiser.zero_grad()
            torch.autograd.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimiser.step()
            schedule.step()
        seconds.append(time.perf_counter() - started)
    cpu_seconds = time.process_time() - cpu_started
    with torch.no_grad():
        right = torch.cat([model.eval()(images).argmax(1) == labels for images, labels in test])
    return PlainRun(seconds, cpu_seconds, float(right.float().mean()))
