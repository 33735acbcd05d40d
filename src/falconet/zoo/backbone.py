"""Any float classifier as a detector's backbone: its feature maps, found by their strides."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from falconet.errors import FalconetError, GraphError
from falconet.graph import AnchorGrid, Builder, Graph, ModelSpec, Node, Preprocessing, Tensor, ops
from falconet.graph.anchors import Point
from falconet.graph.passes import without_training_heads
from falconet.graph.receptive_field import summarises

# The scope of every layer that a detector adds to its backbone.
NEW_LAYERS = "detector"
_LEAST_EXPANSION = 3
_PER_POSITION = (
    ops.Activate
    | ops.BatchNorm
    | ops.Binary
    | ops.ChannelShuffle
    | ops.Dropout
    | ops.LocalResponseNorm
)


@dataclass(frozen=True)
class FeatureMap:
    tensor: Tensor
    stride: int

    def grid(self, size: ops.Pair, sizes: Sequence[Point]) -> AnchorGrid:
        """Anchors of these sizes in each cell. The grid is centred on an input of `size`."""
        _, rows, columns = self.tensor.shape
        top, left = size[0] - (rows - 1) * self.stride, size[1] - (columns - 1) * self.stride
        step = float(self.stride)
        return AnchorGrid((rows, columns), (top / 2, left / 2), (step, step), tuple(sizes))


class Backbone:
    """A classifier without its head. `maps` names the last features at each stride.

    MobileNets widen their features just before each stride. With `wide`, the maps are those
    expansions, as in SSDLite, and otherwise the narrow tensors that they are made from.
    """

    def __init__(self, classifier: ModelSpec, wide: bool = False) -> None:
        name, graph = classifier.name, classifier.graph
        if classifier.detector is not None:
            raise FalconetError(f"{name} is a detector, but a backbone must be a classifier")
        if graph.is_quantized:
            raise FalconetError(f"{name} is int8: use its float32 original as the backbone")
        if classifier.preprocessing is None:
            raise FalconetError(
                f"{name} does not say how to prepare photos: run `falconet convert` on it, with "
                "--mean and --std, and use the result as the backbone"
            )
        self.classifier = classifier
        self.preprocessing: Preprocessing = classifier.preprocessing
        self.graph = without_training_heads(Graph(graph.nodes, graph.outputs[:1]))
        self._strides = _strides(self.graph, name)
        self.maps = _last_maps(self.graph, self._strides, wide)
        if max(self.maps, default=1) < 4:
            raise FalconetError(f"{name} has no feature map at stride 4 or more to detect from")

    def builder(self, size: ops.Pair, seed: int | None) -> Builder:
        return Builder((self.graph.input_shape[0], *size), seed)

    def attach(self, net: Builder, strides: Sequence[int]) -> list[FeatureMap]:
        """Add the layers that make the maps of these strides, under their own names."""
        names = tuple(self.maps[stride] for stride in strides)
        needed = without_training_heads(Graph(self.graph.nodes, names))
        copies = {needed.nodes[0].name: net.input}
        for node in needed.nodes[1:]:
            inputs = [copies[name] for name in node.inputs]
            try:
                op = self._resized(node, inputs, net.input.shape[1:])
                copies[node.name] = net.apply(op, *inputs, weights=node.weights, name=node.name)
            except GraphError as error:
                size = "x".join(map(str, net.input.shape[1:]))
                raise GraphError(f"{self.classifier.name} cannot run at {size}: {error}") from None
        return [FeatureMap(copies[self.maps[stride]], stride) for stride in strides]

    def dense_layers(self, stride: int) -> list[Node]:
        """fc6 to fc7, with their activations and dropout, if they read that map, pooled."""
        graph = self.graph
        linear = [node for node in graph.nodes if isinstance(node.op, ops.Linear)]
        if len(linear) < 2 or stride not in self.maps:
            return []
        layers = graph.nodes[graph.nodes.index(linear[0]) : graph.nodes.index(linear[-1])]
        if not all(isinstance(node.op, ops.Linear | ops.Activate | ops.Dropout) for node in layers):
            return []
        between = graph.nodes[graph.nodes.index(graph[self.maps[stride]]) + 1 :]
        between = between[: between.index(linear[0])]
        only_pools = ops.Pool | ops.Slice | ops.Concat | ops.Reshape | ops.Dropout
        if not all(isinstance(node.op, only_pools) for node in between):
            return []
        return list(layers) if min(self.pooled_size(linear[0])) > 1 else []

    def pooled_size(self, fc6: Node) -> ops.Pair:
        """The size of the map that a fully connected layer reads."""
        name = fc6.inputs[0]
        while len(shape := self.graph.shapes[name]) != 3:
            name = self.graph[name].inputs[0]
        return shape[1], shape[2]

    def _resized(self, node: Node, inputs: Sequence[Tensor], size: ops.Shape) -> ops.AnyOp:
        """The operation at another input size, with any padding that it needs to reach the edges.

        A classifier may lose the photo's rim to unpadded windows, but objects lie there too.
        """
        op = node.op
        if isinstance(op, ops.Pool) and summarises(self.graph, node):
            return ops.GlobalAveragePool()
        if not isinstance(op, ops.Conv | ops.Pool) or node.name not in self._strides:
            return op
        if isinstance(op, ops.Pool):
            extent, rounds_up = op.kernel, op.ceil_mode
        else:
            extent, rounds_up = op.extent(node.weights["weight"].shape[2:]), False
        padding = list(op.padding)
        for axis, side in enumerate(size):
            cells = -(-side // self._strides[node.name])
            span = inputs[0].shape[axis + 1] + padding[axis] + padding[axis + 2]
            missing = (cells - 1) * op.stride[axis] + extent[axis] - span
            if missing > rounds_up * (op.stride[axis] - 1):
                padding[axis] += missing // 2
                padding[axis + 2] += missing - missing // 2
        return msgspec.structs.replace(op, padding=tuple(padding))


def _strides(graph: Graph, name: str) -> dict[str, int]:
    """The pixels from one position to the next, for each tensor that is a map of the photo."""
    filters = [node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Linear)]
    strides = {graph.nodes[0].name: 1}
    for node in graph.nodes[1 : graph.nodes.index(filters[-1]) if filters else 0]:
        known = {strides[source] for source in node.inputs if source in strides}
        if known and (step := _step(graph, node)):
            first = strides.get(node.inputs[0], max(known))
            strides[node.name] = first * step
        elif isinstance(node.op, ops.Conv) and min(graph.shapes[node.name][1:]) > 1:
            raise FalconetError(
                f"{name} cannot be a backbone: layer {node.name!r} reads a map that was resized, "
                "cut or reshaped for one input size"
            )
    return strides


def _step(graph: Graph, node: Node) -> int | None:
    """By how much a layer thins out a map, or None if its result is no map."""
    match op := node.op:
        case ops.Conv() | ops.Pool():
            before, after = graph.shapes[node.inputs[0]][1:], graph.shapes[node.name][1:]
            is_dense = after == (1, 1) != before and not any(op.padding) and op.stride == (1, 1)
            if is_dense or summarises(graph, node) or op.stride[0] != op.stride[1]:
                return None
            return op.stride[0]
        case ops.Concat(axis=0) | ops.Slice(axis=0) | ops.Pad():
            return 1
    return 1 if isinstance(op, _PER_POSITION) else None


def _last_maps(graph: Graph, strides: dict[str, int], wide: bool) -> dict[int, str]:
    """Tensors through which everything passes are preferred: they end a block."""
    finished: dict[int, list[str]] = {}
    passes_all: dict[int, list[str]] = {}
    live: set[str] = set()
    for node in graph.nodes:
        live |= set() if isinstance(node.op, ops.Constant) else {node.name}
        live -= {name for name in node.inputs if graph.readers[name][-1] is node}
        reader = graph.only_reader(node.name)
        unfinished = reader is not None and isinstance(reader.op, ops.BatchNorm | ops.Activate)
        if node.name in strides and not (unfinished or isinstance(node.op, ops.Pad | ops.Dropout)):
            finished.setdefault(strides[node.name], []).append(node.name)
            if live == {node.name}:
                passes_all.setdefault(strides[node.name], []).append(node.name)
    maps = {}
    for stride, names in sorted((finished | passes_all).items()):
        channels = [graph.shapes[name][0] for name in names[-2:]]
        expands = channels[-1] >= _LEAST_EXPANSION * channels[0] and _is_pointwise(graph, names[-1])
        maps[stride] = names[-2 if expands and not wide else -1]
    return maps


def _is_pointwise(graph: Graph, name: str) -> bool:
    node = graph[name]
    while isinstance(node.op, ops.Activate | ops.BatchNorm):
        node = graph[node.inputs[0]]
    return isinstance(node.op, ops.Conv) and node.weights["weight"].shape[2:] == (1, 1)
