"""`falconet models`: what the zoo holds."""

from dataclasses import dataclass, replace

from falconet import zoo
from falconet.graph import Graph
from falconet.graph.costs import mult_adds, parameters
from falconet.graph.spec import Task
from falconet.zoo.coco import COCO_WEIGHTS
from falconet.zoo.detectors import DETECTORS, random_detector


@dataclass(frozen=True)
class ZooEntry:
    """A network at its published size. `imgsz` is a side, or (height, width) if they differ.

    `size_bytes` is that of its float32 parameters. With pretrained weights it has their `licence`
    and `source`, and the publisher's figure as a fraction: `top1` on ImageNet's validation set, or
    `map` on COCO's. `backbone` is a detector's default.
    """

    name: str
    imgsz: int | tuple[int, int]
    parameters: int
    mult_adds: int
    size_bytes: int
    top1: float | None = None
    licence: str | None = None
    source: str | None = None
    task: Task = "classify"
    map: float | None = None
    backbone: str | None = None


def models() -> list[ZooEntry]:
    """Every network in the zoo. Nothing is downloaded."""
    return [*map(_classifier, zoo.NETWORKS), *map(_detector, DETECTORS)]


def _counted(name: str, graph: Graph) -> ZooEntry:
    (_, height, width), count = graph.input_shape, parameters(graph)
    imgsz = height if height == width else (height, width)
    return ZooEntry(name, imgsz, count, mult_adds(graph), 4 * count)


def _classifier(name: str) -> ZooEntry:
    entry = _counted(name, zoo.build(name, seed=None))
    if record := zoo.PRETRAINED.get(name):
        return replace(entry, top1=record.top1, licence=record.licence, source=record.source)
    return entry


def _detector(name: str) -> ZooEntry:
    entry = _counted(name, random_detector(name, seed=None).graph)
    entry = replace(entry, task="detect", backbone=DETECTORS[name].backbone)
    if record := COCO_WEIGHTS.get(name):
        return replace(entry, map=record.map, licence=record.licence, source=record.source)
    return entry
