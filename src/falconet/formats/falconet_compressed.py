"""The description and the tensors of a `.falconet` file, compressed without loss.

Files must open in every later release: add to this layout, and never change what is here.
"""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from falconet.formats.falconet_header import Header, encode, pack
from falconet.formats.weight_coding import Codebook, deflate, index_bytes, inflate
from falconet.graph import Array, ModelSpec
from falconet.graph.ops import require

MAX_DESCRIPTION_BYTES = 2**24
MAX_INT8_VALUES = 2**28
MAX_FLOAT_VALUES = 2**26
_PARTS = {"model", "codebooks", "indices", "planes", "zero_points"}
_LONGEST_CODEBOOK = 513
# Floats of one kind are alike, and so lie together.
_OTHER, _OUTPUT_SCALES = 0, 3
_KINDS = {"scale": 1, "bias": 2}


class _Layout:
    """How many values the layers hold. A small file may describe many, so there are limits."""

    def __init__(self, header: Header) -> None:
        self.int8: list[int] = []
        floats = []
        for layer in header.layers:
            for role, shape in layer.weights.items():
                if role == "weight" and "scale" in layer.weights:
                    self.int8.append(math.prod(shape))
                else:
                    floats.append((_KINDS.get(role, _OTHER), math.prod(shape)))
            floats.append((_OUTPUT_SCALES, layer.scales))
        counts = [count for _, count in floats]
        require(sum(self.int8) <= MAX_INT8_VALUES, f"it has over {MAX_INT8_VALUES:,} int8 weights")
        require(sum(counts) <= MAX_FLOAT_VALUES, f"it has over {MAX_FLOAT_VALUES:,} float values")
        self.kinds = np.array([kind for kind, _ in floats], np.uint8).repeat(counts)
        self.zero_points = sum(layer.scales for layer in header.layers)


def description_bytes(spec: ModelSpec) -> int:
    """What a compressed file takes before it holds any number."""
    header, tensors = pack(spec)
    return len(deflate([encode(header)])) + len(tensors.get("labels", ()))


def compress_tensors(
    model: bytes, header: Header, tensors: Mapping[str, Array]
) -> dict[str, Array]:
    """`model` is the header's JSON."""
    require(len(model) <= MAX_DESCRIPTION_BYTES, "its description is too long to compress")
    layout, nothing = _Layout(header), np.empty(0, np.uint8)
    layers = np.split(
        tensors.get("int8", nothing).view(np.uint8), np.cumsum(layout.int8, dtype=int)
    )
    coded = [index_bytes(layer) for layer in layers[:-1]]
    floats = tensors.get("float32", nothing).astype("<f4").view(np.uint8).reshape(-1, 4)
    kinds = [floats[layout.kinds == kind] for kind in range(_OUTPUT_SCALES + 1)]
    parts = {
        "model": [model],
        "codebooks": [b"".join(codebook.to_bytes() for codebook, _ in coded)],
        "indices": [indices for _, indices in coded],
        "planes": [kind[:, plane].tobytes() for plane in range(4) for kind in kinds],
        "zero_points": [tensors.get("uint8", nothing).tobytes()],
    }
    stored = {name: np.frombuffer(deflate(pieces), np.uint8) for name, pieces in parts.items()}
    return stored | {name: tensors[name] for name in tensors.keys() & {"labels"}}


def expand_tensors(stored: Mapping[str, Array]) -> tuple[Header, dict[str, Array]]:
    """The header, and the tensors as a plain file holds them."""
    require(stored.keys() - {"labels"} == _PARTS, "its tensors are not those of a compressed file")

    def part(name: str, most: int) -> Array:
        return np.frombuffer(inflate(stored[name].tobytes(), most), np.uint8)

    header = msgspec.json.decode(part("model", MAX_DESCRIPTION_BYTES).data, type=Header)
    layout = _Layout(header)

    weights, start = np.zeros(sum(layout.int8), np.uint8), 0
    codebooks = part("codebooks", _LONGEST_CODEBOOK * len(layout.int8))
    indices = part("indices", len(weights))
    for size in layout.int8:
        codebook, codebooks = Codebook.take(codebooks)
        indices = codebook.expand(indices, weights[start : start + size])
        start += size
    require(not len(codebooks) and not len(indices), "it holds values that no layer uses")

    floats = np.empty((len(layout.kinds), 4), np.uint8)
    planes = part("planes", floats.size)
    require(len(planes) == floats.size, "its layers need more float32 values than it holds")
    floats[np.argsort(layout.kinds, kind="stable")] = planes.reshape(4, -1).T
    tensors = {
        "int8": weights.view(np.int8),
        "float32": floats.view("<f4").ravel(),
        "uint8": part("zero_points", layout.zero_points),
    }
    return header, tensors | {name: stored[name] for name in stored.keys() & {"labels"}}
