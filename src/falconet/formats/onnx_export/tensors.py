"""How a graph's tensor is held in the ONNX file.

Engines and accelerators take one scale and zero point for each activation, where a graph has one
for each channel. So the file holds the same bytes under the widest channel's scale, and the rest
is a factor and a shift by channel. Filters fold those into their weights' scales and biases, and
any other operation applies them in float32.
"""

from dataclasses import dataclass, replace

import numpy as np

from falconet.formats.onnx_export.writer import Writer
from falconet.graph import Array, Quantization, ops
from falconet.graph.graph import channel_axis


@dataclass(frozen=True)
class Held:
    """`name` is the tensor with a batch of one, and it has been through bytes if it is `stored`.

    After RoI pooling it is a matrix instead, with a row for each region, and `columns` says which
    channel each column is. The head then runs as matrix products, with nothing transposed.
    """

    name: str
    shape: ops.Shape
    stored: Quantization | None = None
    columns: Array | None = None
    codes: str = ""  # The bytes themselves.

    @property
    def scale(self) -> np.float32:
        assert self.stored is not None
        return np.float32(self.stored.scale.max())

    @property
    def zero_point(self) -> np.uint8:
        assert self.stored is not None
        return np.uint8(self.stored.zero_point[self.stored.scale.argmax()])

    @property
    def factor(self) -> Array:
        """By channel: a real value is `(held + shift) * factor`."""
        assert self.stored is not None
        return self.stored.scale / np.float64(self.scale)

    @property
    def steps(self) -> Array:
        """The shift by channel, in bytes."""
        assert self.stored is not None
        return np.int64(self.zero_point) - self.stored.zero_point.astype(np.int64)

    @property
    def shift(self) -> Array:
        return self.steps * np.float64(self.scale)

    def along_channels(self, values: Array) -> Array:
        """One value for each channel, shaped to broadcast over the tensor."""
        if self.columns is not None:
            return values.take(self.columns)
        return values.reshape(-1, *[1] * (len(self.shape) - 1 - channel_axis(self.shape)))


def real(out: Writer, x: Held) -> Held:
    """The values that the tensor stands for."""
    if x.stored is None:
        return x
    name = out.affine(x.name, shift=x.along_channels(x.shift))  # First, so that zero is exact.
    name = out.affine(name, x.along_channels(x.factor))
    return replace(x, name=name, stored=None, codes="")


def in_graph_order(out: Writer, x: Held) -> Held:
    if x.columns is None:
        return x
    name = out.add("Gather", out.add("Transpose", x.name), np.argsort(x.columns))
    return replace(x, name=out.add("Reshape", name, [1, *x.shape]), columns=None)


def store(out: Writer, x: Held, stored: Quantization | None) -> Held:
    """Real values as the graph stores them."""
    if stored is None:
        return x
    x = replace(x, stored=stored)
    name = out.affine(x.name, x.along_channels(1 / x.factor), x.along_channels(-x.shift))
    return through_bytes(out, replace(x, name=name))


def through_bytes(out: Writer, x: Held) -> Held:
    grid = out.constant(x.scale), out.constant(x.zero_point)
    codes = out.add("QuantizeLinear", x.name, *grid)
    return replace(x, name=out.add("DequantizeLinear", codes, *grid), codes=codes)
