"""All that quantising needs to know about a network's behaviour on photos, and its file form."""

import lzma
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np

from falconet.graph import Array, Quantization


@dataclass(frozen=True, eq=False)
class Rounding:
    """A layer's weights, rounded so that their errors cancel on real photos.

    `units` has the value of one integer step for each output channel. `nudges` is int8, and says
    how far each weight lies from its nearest integer at that unit.
    """

    units: Array
    nudges: Array


@dataclass(frozen=True, eq=False)
class Calibration:
    """Keyed by the names in the `for_inference` graph, and independent of the image size.

    `tensors` says how to store each tensor that has scales of its own. The rest is by layer: the
    mean of each channel that it reads, how many words of its weights should share a 16-bit sum if
    not the usual number, and its fitted rounding, if any.
    """

    tensors: Mapping[str, Quantization]
    means: Mapping[str, Array] = field(default_factory=dict)
    chains: Mapping[str, int] = field(default_factory=dict)
    roundings: Mapping[str, Rounding] = field(default_factory=dict)
    float_layers: frozenset[str] = frozenset()

    def to_bytes(self) -> bytes:
        """A compact form, which keeps exactly those values that `shorten` leaves unchanged."""
        record = _Record(
            {name: _pack(stored.scale) for name, stored in self.tensors.items()},
            {name: stored.zero_point.tobytes() for name, stored in self.tensors.items()},
            {name: _pack(mean) for name, mean in self.means.items()},
            dict(self.chains),
            {name: _pack(rounding.units) for name, rounding in self.roundings.items()},
            {name: rounding.nudges.tobytes() for name, rounding in self.roundings.items()},
            sorted(self.float_layers),
        )
        return lzma.compress(msgspec.msgpack.encode(record))

    @staticmethod
    def from_bytes(content: bytes) -> "Calibration":
        record = msgspec.msgpack.decode(lzma.decompress(content), type=_Record)
        return Calibration(
            {
                name: Quantization(_unpack(scale), np.frombuffer(record.zeros[name], np.uint8))
                for name, scale in record.scales.items()
            },
            {name: _unpack(mean) for name, mean in record.means.items()},
            record.chains,
            {
                name: Rounding(_unpack(units), np.frombuffer(record.nudges[name], np.int8))
                for name, units in record.units.items()
            },
            frozenset(record.float_layers),
        )


class _Record(msgspec.Struct):
    scales: dict[str, bytes]
    zeros: dict[str, bytes]
    means: dict[str, bytes]
    chains: dict[str, int]
    units: dict[str, bytes]
    nudges: dict[str, bytes]
    float_layers: list[str]


def shorten(values: Array) -> Array:
    """Round away from zero to the upper half of a float32, which is all that a file keeps."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return np.asarray((bits + 0xFFFF) >> 16 << 16).view(np.float32)


def _pack(values: Array) -> bytes:
    halves = (shorten(values).view(np.uint32) >> 16).astype("<u2")
    # Exponents compress better when they lie together.
    return halves.view(np.uint8).reshape(-1, 2).T.tobytes()


def _unpack(content: bytes) -> Array:
    low, high = np.frombuffer(content, np.uint8).reshape(2, -1).astype(np.uint32)
    return np.asarray(high << 24 | low << 16).view(np.float32)
