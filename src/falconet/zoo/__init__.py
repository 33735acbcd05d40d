"""The published networks, one file a family, and the records of their pretrained weights."""

from falconet.zoo.imagenet import imagenet_classes
from falconet.zoo.registry import NETWORKS, build
from falconet.zoo.weights import PRETRAINED

__all__ = ["NETWORKS", "PRETRAINED", "build", "imagenet_classes"]
