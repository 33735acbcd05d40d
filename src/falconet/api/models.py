"""`falconet models`: what the zoo holds."""

from dataclasses import dataclass

from falconet import zoo
from falconet.graph.costs import mult_adds, parameters


@dataclass(frozen=True)
class ZooEntry:
    """A network at its published size. The last three are None without pretrained weights.

    `size_bytes` is that of its float32 parameters. `top1` is the publisher's figure on ImageNet's
    validation set, as a fraction.
    """

    name: str
    imgsz: int
    parameters: int
    mult_adds: int
    size_bytes: int
    top1: float | None = None
    licence: str | None = None
    source: str | None = None


def models() -> list[ZooEntry]:
    """Every network in the zoo. Nothing is downloaded."""
    entries = []
    for name, network in zoo.NETWORKS.items():
        graph, record = zoo.build(name, seed=None), zoo.PRETRAINED.get(name)
        count = parameters(graph)
        published = (record.top1, record.licence, record.source) if record else (None, None, None)
        entries.append(
            ZooEntry(name, network.imgsz, count, mult_adds(graph), 4 * count, *published)
        )
    return entries
