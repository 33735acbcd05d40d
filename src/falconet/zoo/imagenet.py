"""ImageNet's 1,000 classes, in the order of every pretrained classifier's outputs."""

from functools import cache
from pathlib import Path


@cache
def imagenet_synsets() -> dict[str, list[str]]:
    """Each class's WordNet id with all its names, the label first."""
    lines = Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines()
    rows = (line.split(" ", 1) for line in lines if not line.startswith("#"))
    return {wordnet_id: names.split(", ") for wordnet_id, names in rows}


def imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The labels, and the WordNet ids."""
    synsets = imagenet_synsets()
    return tuple(names[0] for names in synsets.values()), tuple(synsets)
