"""The graph: the one description of a network, which everything else reads or rewrites."""

from falconet.graph.activations import (
    HARD_SIGMOID,
    HARD_SWISH,
    RELU,
    RELU6,
    SIGMOID,
    SILU,
    Activation,
)
from falconet.graph.anchors import AnchorGrid
from falconet.graph.builder import Builder, Tensor
from falconet.graph.graph import Array, Graph, Node, Quantization
from falconet.graph.spec import Detector, Letterbox, ModelSpec, Precision, Preprocessing, Provenance

__all__ = [
    "HARD_SIGMOID",
    "HARD_SWISH",
    "RELU",
    "RELU6",
    "SIGMOID",
    "SILU",
    "Activation",
    "AnchorGrid",
    "Array",
    "Builder",
    "Detector",
    "Graph",
    "Letterbox",
    "ModelSpec",
    "Node",
    "Precision",
    "Preprocessing",
    "Provenance",
    "Quantization",
    "Tensor",
]
