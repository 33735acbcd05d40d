"""Winograd's fast 3x3 convolution, for float32 (Lavin and Gray, arXiv 1509.09308).

A square of outputs costs (size + 2)² multiplies for each pair of channels, not 9 * size². These
kernels transform the input and the products; the products are a grouped pointwise convolution.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyvander

from falconet.compiler.code import F32, Value
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.kernel import Kernel, Part
from falconet.compiler.memory import ALIGNMENT, Access, Buffer, View, round_up
from falconet.graph.activations import activate
from falconet.graph.graph import Array, Node
from falconet.graph.ops import Conv

SIZES = (2, 4, 6)
# Where the polynomials are evaluated, besides infinity. Opposite points share most of their work.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


@dataclass(frozen=True, eq=False)
class Winograd:
    """One layer, computed in squares of `size` by `size` outputs."""

    layer: Convolution
    size: int

    @property
    def side(self) -> int:
        return self.size + 2

    @property
    def grid(self) -> tuple[int, int]:
        _, height, width = self.layer.output.shape
        return -(-height // self.size), -(-width // self.size)

    @cached_property
    def inputs(self) -> View:
        return self._squares(self.layer.source.channels)

    @cached_property
    def products(self) -> View:
        return self._squares(self.layer.output.channels)

    def _squares(self, channels: int) -> View:
        """A pixel for each square, with a group of channels for each of its points.

        Groups and pixels each take an odd number of cache lines, so they do not evict each other.
        """
        pitch = self.side**2 * _group_bytes(channels) + ALIGNMENT
        return View(Buffer(*self.grid, pitch), (self.side**2 * channels, *self.grid))

    def transform_inputs(self) -> Part:
        layer, source = self.layer, self.layer.source
        code = Kernel(layer.machine)
        top, left, bottom, right = layer.op.padding
        limits = top + source.shape[1] + bottom, left + source.shape[2] + right
        group = _group_bytes(source.channels)
        with self._each_square(code, code.destination, self.inputs, self.side, limits) as (
            square,
            ys,
            xs,
        ):
            rows = [code.source + y * source.buffer.row_bytes for y in ys]
            columns = [x * source.buffer.pitch for x in xs]
            with _each_vector(code, source.channels) as offset:
                rows = [row + offset for row in rows]
                halfway = [self._spread([_load(code, row + x) for row in rows]) for x in columns]
                for y, row in enumerate(zip(*halfway, strict=True)):
                    for x, value in enumerate(self._spread(row)):
                        code.store(value, square + offset + (y * self.side + x) * group)
        return code.part(self.inputs.access(), Access(source.buffer, layer.corner))

    def multiply(self) -> Convolution:
        return _Products(self)

    def transform_products(self) -> Part:
        layer, output = self.layer, self.layer.output
        code, views = Kernel(layer.machine), layer.epilogue.views
        bias = layer.node.weights.get("bias", np.zeros(output.channels, np.float32))
        biases, group = (
            code.record + code.records.add_array(bias[None]),
            _group_bytes(output.channels),
        )
        with (
            self._each_square(code, code.source, self.products, self.size, output.shape[1:]) as (
                square,
                ys,
                xs,
            ),
            _each_vector(code, output.channels) as offset,
        ):
            points = np.arange(self.side**2).reshape(self.side, -1).T.tolist()
            halfway = [
                self._gather([_load(code, square + offset + p * group) for p in column])
                for column in points
            ]
            start = _load(code, biases + offset)
            # Outputs past the edge land on the last one inside it, which is stored after them.
            for y, row in reversed(list(zip(ys, zip(*halfway, strict=True), strict=True))):
                bases = zip((code.destination, code.other), views, strict=False)
                lines = [
                    (base + offset + y * view.buffer.row_bytes, view.buffer.pitch)
                    for base, view in bases
                ]
                for x, value in reversed(list(zip(xs, self._gather(row), strict=True))):
                    destination, *residual = (line + x * pitch for line, pitch in lines)
                    value = reduce(add, (_load(code, place) for place in residual), value + start)
                    code.store(activate(code, layer.op.activation, value), destination)
        destination, *residual_access = (Access(view.buffer, view.offset) for view in views)
        return code.part(destination, self.products.access(), *residual_access)

    @contextmanager
    def _each_square(
        self, code: Kernel, start: Value, squares: View, count: int, limits: Sequence[int]
    ) -> Iterator[tuple[Value, list[Value], list[Value]]]:
        """Each square's pixel, and `count` rows and columns of the image from its corner."""

        def clamped(first: Value, limit: int, total: int) -> list[Value]:
            # Only those that pass the edge in the last square need the test.
            inside = limit - (total - 1) * self.size
            return [
                first + i if i < inside else code.minimum(first + i, limit - 1)
                for i in range(count)
            ]

        buffer, top = squares.buffer, code.first_row * self.size
        with code.walk(code.rows, (start, buffer.row_bytes), (top, self.size)) as (row, y):
            ys = clamped(y, limits[0], buffer.height)
            with code.walk(buffer.width, (row, buffer.pitch), (y.like(0), self.size)) as (
                square,
                x,
            ):
                yield square, ys, clamped(x, limits[1], buffer.width)

    @property
    def points(self) -> tuple[float, ...]:
        return _POINTS[: self.side - 1]

    def _spread(self, values: Sequence[Value]) -> list[Value]:
        """Multiply by the input matrix, whose rows are polynomials with the other roots."""
        points = self.points
        results = [_weighted(polyfromroots(points[1:]), values)]
        for index in range(1, len(points), 2):
            row = polyfromroots(points[:index] + points[index + 1 :])
            even, odd = (_weighted(row[parity::2], values[parity::2]) for parity in range(2))
            results += [odd + even, even - odd]
        return [*results, _weighted(polyfromroots(points), values)]

    def _gather(self, values: Sequence[Value]) -> list[Value]:
        """Multiply by the output matrix, whose rows are the powers of the points."""
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = [
            _weighted(np.power(self.points[1::2], power), by_parity[power % 2])
            for power in range(self.size)
        ]
        results[0], results[-1] = results[0] + values[0], results[-1] + values[-1]
        return results


class _Products(Convolution):
    """Transforms the filters only as they are packed, since they grow as much as sevenfold."""

    def __init__(self, winograd: Winograd) -> None:
        layer, groups = winograd.layer, winograd.side**2
        outputs, depth = layer.weight.shape[:2]
        placeholder = np.broadcast_to(np.float32(0), (groups * outputs, depth, 1, 1))
        node = Node(layer.node.name, Conv(groups=groups), weights={"weight": placeholder})
        super().__init__(layer.machine, node, [winograd.inputs], winograd.products)
        self.group_steps = _group_bytes(depth) // 4, _group_bytes(outputs) // 4
        points = np.array(winograd.points)
        products = (points[:, None] - points + np.eye(len(points))).prod(axis=1, keepdims=True)
        matrix = np.vstack([polyvander(points, 2) / products, [0, 0, 1]])
        self._matrix = np.kron(matrix, matrix).astype(np.float32)
        self._filters = layer.weight.reshape(outputs, depth, -1)

    def filters(self, outputs: Array) -> Array:
        group, channels = np.divmod(outputs, len(self._filters))
        transformed: Array = self._filters[channels].reshape(-1, 9) @ self._matrix[group[0]]
        return transformed.reshape(len(outputs), -1, 1, 1)


def _group_bytes(channels: int) -> int:
    return round_up(4 * channels) | ALIGNMENT


def _load(code: Kernel, pointer: Value) -> Value:
    return code.load(F32.times(code.target.lanes), pointer)


@contextmanager
def _each_vector(code: Kernel, channels: int) -> Iterator[Value]:
    """The byte offset of each vector of channels. The last steps back to overlap the one before."""
    size = code.target.vector_bytes
    with code.loop(-(-4 * channels // size)) as index:
        yield (
            code.minimum(index * size, 4 * channels - size) if 4 * channels % size else index * size
        )


def _weighted(weights: Array, values: Sequence[Value]) -> Value:
    """Terms with a weight of one come first, so that each other term is one multiply-add."""
    terms = sorted(zip(weights.tolist(), values, strict=False), key=lambda term: term[0] != 1)
    return reduce(
        add, (value if weight == 1 else value * weight for weight, value in terms if weight)
    )
