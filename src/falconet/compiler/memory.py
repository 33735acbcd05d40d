"""How tensors lie in memory: rows of pixels, with each pixel's channels side by side."""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from falconet.graph.graph import Array, Quantization
from falconet.graph.ops import NO_PADDING, Padding, Shape

# Buffers start on a cache line. Kernels may read, but not write, this far past a buffer's end.
ALIGNMENT = 64
_CROWDED_PITCH = 512


def round_up(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


class Region(IntEnum):
    """The three pieces of memory that compiled code is given."""

    WORKSPACE = 0
    CONSTANTS = 1
    INPUT = 2


@dataclass(eq=False)
class Buffer:
    """`pitch` is the bytes from one pixel to the next.

    A buffer that a padded convolution reads has a border, so that no kernel tests for edges.
    `blank` is the pixel that fills it. `contents` makes a buffer a constant.
    """

    height: int
    width: int
    pitch: int
    region: Region = Region.WORKSPACE
    border: Padding = NO_PADDING
    blank: Array | None = field(default=None, repr=False)
    contents: Array | None = field(default=None, repr=False)
    points_to: str | None = None
    # The number of the one task that uses this buffer, among several that run at once.
    thread: int | None = None
    # The buffer that this one is a part of, and its offset there.
    within: "tuple[Buffer, int] | None" = None

    @staticmethod
    def flat(size: int, region: Region = Region.WORKSPACE) -> "Buffer":
        return Buffer(1, 1, size, region)

    @staticmethod
    def holding(values: Array) -> "Buffer":
        contents = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        return Buffer(1, 1, contents.size, Region.CONSTANTS, contents=contents)

    @staticmethod
    def pointer_to(layer: str) -> "Buffer":
        """A constant that is set, as the program is loaded, to the address of a layer's weight."""
        return replace(Buffer.holding(np.zeros(1, np.int64)), points_to=layer)

    @property
    def row_bytes(self) -> int:
        return (self.border[1] + self.width + self.border[3]) * self.pitch

    @property
    def size(self) -> int:
        return (self.border[0] + self.height + self.border[2]) * self.row_bytes

    @property
    def origin(self) -> int:
        """The offset of the first pixel inside the border."""
        return self.border[0] * self.row_bytes + self.border[1] * self.pitch


def pixel_grid(shape: Shape) -> tuple[int, int, int]:
    """(height, width, channels). Only an image is reordered; other tensors stay row-major."""
    if len(shape) == 3:
        return shape[1], shape[2], shape[0]
    return math.prod(shape[:-1][:1]), math.prod(shape[1:-1]), shape[-1]


class ChangeableQuantization(Quantization):
    """Scales that other weights will replace, so that it means nothing if all are equal."""


def element_type(quantization: Quantization | None) -> np.dtype[np.generic]:
    return np.dtype(np.float32 if quantization is None else np.uint8)


@dataclass(frozen=True, eq=False)
class View:
    """A tensor in a buffer, `offset` bytes into each pixel. `planar` means plain row-major."""

    buffer: Buffer
    shape: Shape
    quantization: Quantization | None = None
    offset: int = 0
    planar: bool = False

    @staticmethod
    def new(shape: Shape, quantization: Quantization | None = None) -> "View":
        height, width, channels = pixel_grid(shape)
        pitch = round_up(channels * element_type(quantization).itemsize, 4)
        # Pixels a power of two apart would crowd into a few sets of the cache.
        pitch += ALIGNMENT * (pitch % _CROWDED_PITCH == 0)
        return View(Buffer(height, width, pitch), shape, quantization)

    @staticmethod
    def row_major(shape: Shape, region: Region = Region.WORKSPACE) -> "View":
        """float32 as NumPy holds it, for the network's input and outputs."""
        return View(Buffer.flat(4 * math.prod(shape), region), shape, planar=True)

    @property
    def item_bytes(self) -> int:
        return element_type(self.quantization).itemsize

    @property
    def channels(self) -> int:
        return pixel_grid(self.shape)[2]

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one value to the next, along each axis of the shape."""
        buffer, shape = self.buffer, self.shape
        if self.planar:
            return tuple(4 * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if len(shape) == 3:
            return self.item_bytes, buffer.row_bytes, buffer.pitch
        leading = (buffer.pitch * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1))
        return (*leading, self.item_bytes)

    def access(self, channel: int = 0, block_channels: int = 0) -> "Access":
        """Row by row from `channel`, moving on by `block_channels` with each block."""
        offset = self.offset + channel * self.item_bytes
        return Access(self.buffer, offset, self.buffer.row_bytes, block_channels * self.item_bytes)


@dataclass(frozen=True)
class Access:
    """Where a kernel's pointer starts, from a buffer's origin, for a given first row and block."""

    buffer: Buffer
    offset: int = 0
    row_step: int = 0
    block_step: int = 0
