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
from falconet.graph.builder import Builder, Tensor
from falconet.graph.graph import Array, Graph, Node, Quantization
from falconet.graph.spec import ModelSpec, Precision, Preprocessing, Provenance

__all__ = [
    "HARD_SIGMOID",
    "HARD_SWISH",
    "RELU",
    "RELU6",
    "SIGMOID",
    "SILU",
    "Activation",
    "Array",
    "Builder",
    "Graph",
    "ModelSpec",
    "Node",
    "Precision",
    "Preprocessing",
    "Provenance",
    "Quantization",
    "Tensor",
]
