"""Write a network as its paper draws it, one call a layer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from falconet.errors import GraphError
from falconet.graph import ops
from falconet.graph.activations import Activation
from falconet.graph.anchors import AnchorGrid
from falconet.graph.graph import Array, Graph, Node, in_best_order

PaddingSpec = int | ops.Pair | ops.Padding | Literal["same"]


@dataclass(frozen=True)
class Tensor:
    """A layer's output. Its shape leaves out the batch: an image is (channels, height, width)."""

    name: str
    shape: ops.Shape

    @property
    def channels(self) -> int:
        return self.shape[0]


def _pair(value: int | ops.Pair) -> ops.Pair:
    return (value[0], value[1]) if isinstance(value, Sequence) else (value, value)


def _padding(padding: PaddingSpec, extent: ops.Pair) -> ops.Padding:
    if padding == "same":
        return (extent[0] - 1) // 2, (extent[1] - 1) // 2, extent[0] // 2, extent[1] // 2
    top, left, bottom, right = np.resize(padding, 4).tolist()
    return top, left, bottom, right


def _checked(op: ops.AnyOp) -> ops.AnyOp:
    """The operation as a file would hold it: with Python's numbers, each of the right type."""
    try:
        return msgspec.convert(msgspec.to_builtins(op, enc_hook=lambda x: x.tolist()), type(op))
    except msgspec.ValidationError as error:
        raise GraphError(f"{op!r}: {error}") from None


class Builder:
    """Collects layers into a Graph, starting from `input`.

    Weights are drawn from `seed`. With `seed=None` they are placeholders that take no memory, for
    counting costs or for a checkpoint to replace.
    """

    def __init__(self, input_shape: Sequence[int], seed: int | None = 0) -> None:
        self._random = None if seed is None else np.random.default_rng(seed)
        self._nodes: list[Node] = []
        self._shapes: dict[str, ops.Shape] = {}
        self._prefix = ""
        self.input = self.apply(ops.Input(tuple(input_shape)), name="input")

    def build(self, *outputs: Tensor, auxiliary: Sequence[Tensor] = ()) -> Graph:
        """The finished graph. `auxiliary` outputs serve training only."""
        return Graph(
            tuple(self._nodes), tuple(x.name for x in outputs), tuple(x.name for x in auxiliary)
        )

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefix the names of the layers added inside with `name` and a dot."""
        outer, self._prefix = self._prefix, f"{self._prefix}{name}."
        try:
            yield
        finally:
            self._prefix = outer

    def apply(
        self,
        op: ops.AnyOp,
        *inputs: Tensor,
        weights: Mapping[str, Array] | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Add any operation. A name that is taken gets a number."""
        stem = unique = self._prefix + (name or type(op).__name__.lower())
        number = 1
        while unique in self._shapes:
            number += 1
            unique = f"{stem}_{number}"
        node = Node(unique, _checked(op), tuple(x.name for x in inputs), weights or {})
        self._shapes[unique] = node.output_shape(self._shapes)
        self._nodes.append(node)
        return Tensor(unique, self._shapes[unique])

    def _filter_weights(
        self, shape: ops.Shape, bias: bool, activation: Activation | None
    ) -> dict[str, Array]:
        ops.require(min(shape) > 0, f"a layer cannot have a weight of shape {shape}")
        weight: Array = np.broadcast_to(np.float32(0), shape)
        if self._random is not None:
            # He's rule keeps the variance level from layer to layer.
            bound = math.sqrt((3 if activation is None else 6) / math.prod(shape[1:]))
            weight = in_best_order(self._random.random(shape, np.float32))
            weight -= 0.5
            weight *= 2 * bound
        return (
            {"weight": weight, "bias": np.zeros(shape[0], np.float32)}
            if bias
            else {"weight": weight}
        )

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: int | ops.Pair = 1,
        *,
        stride: int | ops.Pair = 1,
        padding: PaddingSpec = 0,
        dilation: int | ops.Pair = 1,
        groups: int = 1,
        norm: ops.BatchNorm | None = None,
        activation: Activation | None = None,
        bias: bool | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A convolution, then `norm`, then `activation`. It has a bias unless it is normalised.

        `padding="same"` keeps the size at stride 1. The norm is named NAME.norm.
        """
        extent = ops.Conv(dilation=_pair(dilation)).extent(_pair(kernel))
        op = ops.Conv(
            _pair(stride),
            _padding(padding, extent),
            _pair(dilation),
            groups,
            None if norm else activation,
        )
        shape = (channels, x.channels // max(groups, 1), *_pair(kernel))
        weights = self._filter_weights(shape, norm is None if bias is None else bias, activation)
        x = self.apply(op, x, weights=weights, name=name)
        if norm is None:
            return x
        name = x.name.removeprefix(self._prefix)
        x = self.batch_norm(x, norm.epsilon, name=f"{name}.norm")
        return x if activation is None else self.activate(x, activation, name=f"{name}.activation")

    def depthwise(
        self,
        x: Tensor,
        kernel: int | ops.Pair = 3,
        *,
        stride: int | ops.Pair = 1,
        padding: PaddingSpec = "same",
        norm: ops.BatchNorm | None = None,
        activation: Activation | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A convolution of each channel by its own filter."""
        return self.conv(
            x,
            x.channels,
            kernel,
            stride=stride,
            padding=padding,
            groups=x.channels,
            norm=norm,
            activation=activation,
            name=name or "depthwise",
        )

    def linear(
        self,
        x: Tensor,
        features: int,
        *,
        activation: Activation | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A fully connected layer. An image is flattened first."""
        x = x if len(x.shape) == 1 else self.flatten(x)
        weights = self._filter_weights((features, x.channels), True, activation)
        return self.apply(ops.Linear(activation), x, weights=weights, name=name)

    def batch_norm(self, x: Tensor, epsilon: float = 1e-5, *, name: str | None = None) -> Tensor:
        starts = {"weight": 1, "bias": 0, "mean": 0, "variance": 1}
        weights = {role: np.full(x.channels, start, np.float32) for role, start in starts.items()}
        return self.apply(ops.BatchNorm(epsilon), x, weights=weights, name=name)

    def activate(self, x: Tensor, activation: Activation, *, name: str | None = None) -> Tensor:
        return self.apply(ops.Activate(activation), x, name=name or activation.kind)

    def constant(self, value: Array, *, name: str | None = None) -> Tensor:
        return self.apply(
            ops.Constant(), weights={"value": np.asarray(value, np.float32)}, name=name
        )

    def add(self, a: Tensor, b: Tensor, *, activation: Activation | None = None) -> Tensor:
        return self.apply(ops.Binary("add", activation), a, b, name="add")

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return self.apply(ops.Binary("multiply"), a, b, name="multiply")

    def concat(self, *parts: Tensor, axis: int = 0) -> Tensor:
        return self.apply(ops.Concat(axis), *parts)

    def max_pool(
        self,
        x: Tensor,
        kernel: int | ops.Pair,
        *,
        stride: int | ops.Pair | None = None,
        padding: PaddingSpec = 0,
        ceil_mode: bool = False,
    ) -> Tensor:
        sides = _padding(padding, _pair(kernel))
        op = ops.Pool("max", _pair(kernel), _pair(stride or kernel), sides, ceil_mode)
        return self.apply(op, x, name="max_pool")

    def average_pool(
        self,
        x: Tensor,
        kernel: int | ops.Pair,
        *,
        stride: int | ops.Pair | None = None,
        padding: PaddingSpec = 0,
    ) -> Tensor:
        op = ops.Pool(
            "average", _pair(kernel), _pair(stride or kernel), _padding(padding, _pair(kernel))
        )
        return self.apply(op, x, name="average_pool")

    def global_average_pool(self, x: Tensor) -> Tensor:
        return self.apply(ops.GlobalAveragePool(), x, name="global_pool")

    def squeeze_excite(
        self, x: Tensor, squeezed: int, *, activation: Activation, gate: Activation
    ) -> Tensor:
        """Gate each channel by a summary of the image, through layers "reduce" and "expand"."""
        summary = self.conv(
            self.global_average_pool(x), squeezed, activation=activation, name="reduce"
        )
        return self.multiply(x, self.conv(summary, x.channels, activation=gate, name="expand"))

    def flatten(self, x: Tensor) -> Tensor:
        return self.apply(ops.Reshape((math.prod(x.shape),)), x, name="flatten")

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return self.apply(ops.Dropout(rate), x)

    def softmax(self, x: Tensor, axis: int = 0) -> Tensor:
        return self.apply(ops.Softmax(axis), x)

    def rows(self, maps: Sequence[Tensor], width: int, *, name: str | None = None) -> Tensor:
        """A detector's maps as one table, with a row of `width` values for each anchor."""
        return self.apply(ops.Rows(width), *maps, name=name)

    def proposals(
        self,
        scores: Tensor,
        offsets: Tensor,
        anchors: Sequence[AnchorGrid],
        *,
        candidates: int = 6000,
        count: int = 300,
        iou: float = 0.7,
        least_side: float = 1.0,
        name: str | None = None,
    ) -> Tensor:
        """The `count` likeliest regions of the input; see ops.Proposals."""
        _, height, width = self.input.shape
        op = ops.Proposals(tuple(anchors), (height, width), candidates, count, iou, least_side)
        return self.apply(op, scores, offsets, name=name)

    def roi_pool(
        self,
        features: Tensor,
        regions: Tensor,
        size: int | ops.Pair,
        scale: float,
        *,
        name: str | None = None,
    ) -> Tensor:
        """Each region's features as one pixel of an image one pixel wide; see ops.RoiPool."""
        op = ops.RoiPool(_pair(size), scale)
        return self.apply(op, features, regions, name=name or "roi_pool")
