"""A network: an ordered list of nodes, each of which makes one tensor under its own name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from falconet.errors import GraphError
from falconet.graph.ops import AnyOp, Shape, require

Array = NDArray[Any]


def channel_axis(shape: Shape) -> int:
    """An image's channels come first; any other tensor counts its last axis as channels."""
    return 0 if len(shape) == 3 else len(shape) - 1


def is_by_columns(dtype: np.dtype[Any], shape: Shape) -> bool:
    """A float32 matrix is best held column by column: compiled code then needs no copy of it."""
    return len(shape) == 2 and dtype == np.float32


def in_best_order(values: Array) -> Array:
    return np.asfortranarray(values) if is_by_columns(values.dtype, values.shape) else values


@dataclass(frozen=True, eq=False)
class Quantization:
    """A tensor stored as bytes: value = (byte - zero_point) * scale, with one of each a channel."""

    scale: NDArray[np.float32]
    zero_point: NDArray[np.uint8]

    @staticmethod
    def uniform(scale: float, zero_point: int, channels: int) -> "Quantization":
        return Quantization(
            np.full(channels, scale, np.float32), np.full(channels, zero_point, np.uint8)
        )

    def __getitem__(self, channels: slice | Array) -> "Quantization":
        return Quantization(self.scale[channels], self.zero_point[channels])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. With `quantization` its output is stored as bytes, and otherwise as float32.

    Weights are float32, except that a Conv or Linear may hold an int8 `weight`. Its input is then
    quantised, and its `scale` gives the real value of one unit of the integer sum
    Σ weight * (byte - zero_point) for each output channel, so the input's scales are folded in.
    """

    name: str
    op: AnyOp
    inputs: tuple[str, ...] = ()
    weights: Mapping[str, Array] = field(default_factory=dict)
    quantization: Quantization | None = None

    @property
    def is_integer(self) -> bool:
        return "scale" in self.weights

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        try:
            require(self.name not in shapes, "another layer has this name")
            require(len(self.inputs) in self.op.arity, f"cannot take {len(self.inputs)} inputs")
            require(self.op.has_weights or not self.weights, "takes no weights")
            for name in self.inputs:
                require(name in shapes, f"reads {name!r}, which no earlier layer makes")
            weight_shapes = {role: weight.shape for role, weight in self.weights.items()}
            shape = self.op.output_shape([shapes[name] for name in self.inputs], weight_shapes)
            require(shape and min(shape) > 0, f"has the empty shape {shape}")
        except GraphError as error:
            raise self.blame(error) from None
        return shape

    def blame(self, error: GraphError) -> GraphError:
        return GraphError(f"layer {self.name!r} ({type(self.op).__name__}): {error}")


@dataclass(frozen=True, eq=False)
class Graph:
    """The first node is the Input. `auxiliary_outputs` are computed in training only."""

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    auxiliary_outputs: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for node in self.nodes:
            shapes[node.name] = node.output_shape(shapes)
        return shapes

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each tensor, once for each time that they do."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return {node.name: readers[node.name] for node in self.nodes}

    def only_reader(self, name: str) -> Node | None:
        """The node that reads a tensor, if nothing else needs that tensor."""
        needed = name in self.outputs or name in self.auxiliary_outputs
        return self.readers[name][0] if len(self.readers[name]) == 1 and not needed else None

    @property
    def input_shape(self) -> Shape:
        return self.shapes[self.nodes[0].name]

    @property
    def output_shapes(self) -> list[Shape]:
        return [self.shapes[name] for name in self.outputs]

    @property
    def is_quantized(self) -> bool:
        return any(node.quantization is not None for node in self.nodes)
