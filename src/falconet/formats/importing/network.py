"""The graph that an import builds, and the moves between its tensors and a file's views."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from falconet.errors import GraphError
from falconet.formats.importing.views import (
    Layout,
    Operand,
    Run,
    View,
    merged,
    order_of,
    runs_of,
    shape_in,
)
from falconet.graph import Array, Builder, Graph, Quantization, Tensor, ops
from falconet.graph.graph import channel_axis
from falconet.graph.ops import Shape, require
from falconet.graph.verifier import MAX_LAYERS, MAX_TENSOR_VALUES

NCHW: Layout = (1, 2, 3)
NHWC: Layout = (3, 1, 2)
# Does nothing but store its input under its own quantisation.
REQUANTIZE = ops.Dropout(0.0)
# Constants computed while importing may take this many bytes, plus a multiple of the file's own.
FOLDING_BYTES = 2**30
FOLDING_GROWTH = 32


class UnsupportedError(GraphError):
    """A valid operation in a form that cannot be imported."""


def supported(condition: object, form: str) -> None:
    if not condition:
        raise UnsupportedError(form)


def _only_moves_values(op: ops.AnyOp) -> bool:
    match op:
        case ops.Pool(kind="max") | ops.Resize(mode="nearest") | ops.Pad(value=0.0):
            return True
    return isinstance(op, ops.Reshape | ops.Transpose | ops.ChannelShuffle | ops.Slice | ops.Concat)


def check_size(shape: Shape) -> None:
    require(
        all(size > 0 for size in shape) and math.prod(shape) <= MAX_TENSOR_VALUES,
        f"a tensor of shape {shape} is empty or has over {MAX_TENSOR_VALUES:,} values",
    )


class Network:
    """New nodes are named after `name`, which is the file's operation that is being imported."""

    def __init__(self, shape: Shape, layout: Layout, stored_bytes: int) -> None:
        check_size(shape)
        self._builder = Builder(shape_in(layout, shape), seed=None)
        self._grids: dict[str, tuple[float, int]] = {}
        self._quantizations: dict[str, Quantization] = {}
        self._made: dict[object, Tensor] = {}
        self._layers = 1
        self._budget = FOLDING_BYTES + FOLDING_GROWTH * stored_bytes
        self.name = "input"
        self.input = View.of(self._builder.input, layout, len(shape))
        self.whole_numbers: set[str] = set()

    def afford(self, shape: Sequence[int], item_bytes: int = 4) -> None:
        """Call before computing a constant that can be larger than those it is made from."""
        require(
            math.prod(shape) * item_bytes <= self._budget,
            f"its constants outgrow the limit of {FOLDING_BYTES // 2**30} GiB beyond the weights",
        )

    def charge(self, constant: Array) -> None:
        """A broadcast constant takes no memory until a layer holds it."""
        self.afford(constant.shape, constant.itemsize)
        self._budget -= constant.nbytes if all(constant.strides) or constant.flags.contiguous else 0

    def emit(
        self, op: ops.AnyOp, *inputs: Tensor, weights: Mapping[str, Array] | None = None
    ) -> Tensor:
        """Add a node. One that only moves bytes about keeps their quantisation."""
        self._layers += 1
        require(self._layers <= MAX_LAYERS, f"the network has over {MAX_LAYERS:,} layers")
        floats = {role: np.ascontiguousarray(x, np.float32) for role, x in (weights or {}).items()}
        for values in floats.values():
            self.charge(values)
        minor = isinstance(op, ops.Constant | ops.Reshape | ops.Transpose | ops.Dropout)
        name = f"{self.name}.{type(op).__name__.lower()}" if minor else self.name
        tensor = self._builder.apply(op, *inputs, weights=floats, name=name)
        check_size(tensor.shape)
        grids = {self._grids.get(x.name) for x in inputs}
        if _only_moves_values(op) and len(grids) == 1 and (grid := grids.pop()):
            self._store(tensor, grid)
        return tensor

    def _store(self, tensor: Tensor, grid: tuple[float, int]) -> None:
        self._grids[tensor.name] = grid
        channels = tensor.shape[channel_axis(tensor.shape)]
        self._quantizations[tensor.name] = Quantization.uniform(*grid, channels)

    def quantize(self, x: View, scale: Array, zero_point: Array, axis: int = 0) -> View:
        """Store `x` as unsigned bytes, with one scale and zero point, or one of each a channel."""
        require(scale.min() > 0, "has a quantisation scale that is not positive")
        require(0 <= zero_point.min() <= zero_point.max() <= 255, "has a zero point out of range")
        if scale.min() == scale.max() and zero_point.min() == zero_point.max():
            grid = float(scale.flat[0]), int(zero_point.flat[0])
            if self._grids.get(x.tensor.name) == grid:
                return x
            if (key := (x.tensor.name, grid)) not in self._made:
                self._made[key] = self.emit(REQUANTIZE, x.tensor)
                self._store(self._made[key], grid)
            return replace(x, tensor=self._made[key])
        layout = x.layout([axis])
        held = self.hold(x, layout)
        supported(layout[channel_axis(held.shape)] == axis, "with scales off the channel axis")
        tensor = self.emit(REQUANTIZE, held)
        self._quantizations[tensor.name] = Quantization(
            scale.astype(np.float32), np.broadcast_to(zero_point, scale.shape).astype(np.uint8)
        )
        return View.of(tensor, layout, x.ndim)

    def transposed(self, x: View, order: Sequence[int]) -> View:
        if (result := x.transposed(order)) is None:
            shape = tuple(size for size in x.shape if size > 1)
            return self.transposed(View.plain(self.arranged(x, shape), x.shape), order)
        return result

    def hold(self, x: Operand, layout: Layout) -> Tensor:
        """`x` as a tensor of the graph, in `layout`."""
        shape, order = shape_in(layout, x.shape), order_of(layout, x.ndim)
        supported(math.prod(shape) == x.size, f"on a batch of several images, {x.shape}")
        if isinstance(x, View):
            return self.arranged(self.transposed(x, order), shape)
        return self.emit(ops.Constant(), weights={"value": x.transpose(order).reshape(shape)})

    def image(self, x: Operand) -> Tensor:
        """An NCHW operand as (channels, height, width)."""
        supported(x.ndim == 4, f"on a tensor of {x.ndim} dimensions")
        return self.hold(x, NCHW)

    def arranged(self, x: View, shape: Shape) -> Tensor:
        """The view's values, in order, as a tensor of `shape`."""
        if (key := (x.tensor.name, x.runs, shape)) not in self._made:
            moved = x.tensor if len(x.runs) < 2 else self._permuted(x.tensor, x.runs, shape)
            self._made[key] = self._reshaped(moved, shape)
        return self._made[key]

    def _reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        return tensor if tensor.shape == shape else self.emit(ops.Reshape(shape), tensor)

    def _permuted(self, tensor: Tensor, runs: tuple[Run, ...], shape: Shape) -> Tensor:
        if len(shape) == 3 and tensor.shape == shape:
            groups, area = runs[1].size, shape[1] * shape[2]
            members = shape[0] // groups
            if runs == merged([Run(members, area), Run(groups, members * area), Run(area, 1)]):
                return self.emit(ops.ChannelShuffle(groups), tensor)
        own = runs_of(tensor.shape)
        orders = itertools.permutations(range(len(own))) if len(own) <= 4 else ()
        fitting = [order for order in orders if merged(own[axis] for axis in order) == runs]
        if fitting:
            order = max(fitting, key=lambda order: shape_in(order, tensor.shape) == shape)
            return self.emit(ops.Transpose(order), tensor)
        stored = sorted(runs, key=lambda run: -run.stride)
        tensor = self._reshaped(tensor, tuple(run.size for run in stored))
        return self.emit(ops.Transpose(tuple(map(stored.index, runs))), tensor)

    def build(self, outputs: Sequence[Operand]) -> Graph:
        """The graph whose outputs have the file's shapes, less a leading batch axis."""
        self.name = "output"
        tensors = [
            self.hold(x, tuple(range(x.shape[:1] == (1,), x.ndim)) or (None,)) for x in outputs
        ]
        graph = self._builder.build(*tensors)
        nodes = (replace(x, quantization=self._quantizations.get(x.name)) for x in graph.nodes)
        return Graph(tuple(nodes), graph.outputs)
