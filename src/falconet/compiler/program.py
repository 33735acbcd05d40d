"""What the compiler gives: machine code, its constants, and where things lie in its workspace."""

import mmap
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from falconet.graph.graph import Array, Graph
from falconet.graph.ops import Shape
from falconet.graph.passes import for_inference

_HUGE_PAGE = 2 * 1024 * 1024


def allocate(size: int) -> Array:
    """Zeroed bytes that start on a page, and go back to the system as soon as they are dropped."""
    if size < _HUGE_PAGE // 4:
        return np.frombuffer(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY), np.uint8)[:size]
    # Huge pages spare the address cache, and keep buffers from colliding in the data caches.
    pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % _HUGE_PAGE :][:size]


class Tensor(msgspec.Struct, frozen=True):
    """Row-major values of four bytes each, in the workspace."""

    offset: int
    shape: Shape


class Photo(msgspec.Struct, frozen=True):
    """Stage 0 turns the photo that `request` describes into `pixels`, in so many bands.

    Until it ends, nothing lies in the `spare_bytes` from the offset `spare`.
    """

    request: int
    pixels: Tensor
    bands: int
    spare: int
    spare_bytes: int


class Ranking(msgspec.Struct, frozen=True):
    """The last stages give each class's probability, and the best classes in order."""

    probabilities: Tensor
    classes: Tensor


class Boxes(msgspec.Struct, frozen=True):
    """The last stages give `count` boxes in the photo's pixels, best first.

    `count` and `class_id` are int32. The other tensors have room for the detector's limit.
    """

    count: Tensor
    xyxy: Tensor
    confidence: Tensor
    class_id: Tensor


class Manifest(msgspec.Struct, frozen=True):
    """`network` is the range of stages that take the input to the outputs.

    `calls` names the layer of each call in those stages, from `first_call` of the schedule on.
    `borrowed` says where in the constants to put the address of each weight that is not packed.
    """

    code: bytes
    workspace_bytes: int
    threads: int
    stages: int
    network: tuple[int, int]
    outputs: tuple[Tensor, ...]
    calls: tuple[str, ...]
    first_call: int
    borrowed: dict[str, int]
    photo: Photo | None
    ranking: Ranking | None
    boxes: Boxes | None


class Matrix(NamedTuple):
    """Where some packed weights lie, as a row for each step of a reduction."""

    offset: int
    rows: int
    columns: int
    item_bytes: int


@dataclass(frozen=True)
class Program:
    """`constants` holds the schedule and the packed weights. The cache keeps no `matrices`."""

    manifest: Manifest
    constants: Array
    matrices: tuple[Matrix, ...] = ()

    def borrow_weights(self, graph: Graph) -> list[Array]:
        """Point the constants at the graph's unpacked weights. The caller must keep these alive."""
        weights = []
        for layer, offset in self.manifest.borrowed.items():
            weights.append(np.asfortranarray(for_inference(graph)[layer].weights["weight"]))
            self.constants[offset : offset + 8].view(np.uint64)[0] = weights[-1].ctypes.data
        return weights
