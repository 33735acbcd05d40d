"""Bytes that are mostly zero, or take few values, as a codebook and Huffman-coded indices.

An entry of a codebook is a gap and a value: it stands for so many zeros, and then that value.
Coding the two together spares the whole bit that a Huffman code would spend on a near-certain part.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from falconet.graph import Array
from falconet.graph.ops import require

_ENTRIES = 256
# A rarer pair of gap and value would not pay for its entry.
_LEAST_USES = 6
_CHUNK = 2**20
_MOST_DOUBLINGS = 7
_STRETCH, _SAMPLED_STRETCHES = 1024, 32
_RAW, _MOST_MEMORY = -15, 9
_LAST_BLOCK = b"\x03\x00"


@dataclass(frozen=True)
class Codebook:
    """Both are uint8, with up to 256 entries."""

    gaps: Array
    values: Array

    def to_bytes(self) -> bytes:
        return bytes([len(self.gaps) - 1]) + self.gaps.tobytes() + self.values.tobytes()

    @staticmethod
    def take(stored: Array) -> "tuple[Codebook, Array]":
        """The first codebook in these bytes, and the bytes after it."""
        count = int(stored[0]) + 1 if len(stored) else 1
        require(len(stored) > 2 * count, "it lacks a codebook")
        return Codebook(*stored[1 : 1 + 2 * count].reshape(2, count)), stored[1 + 2 * count :]

    def expand(self, indices: Array, into: Array) -> Array:
        """Fill an array of zeros exactly, and give the indices that are left."""
        lengths, done = self.gaps.astype(np.int64) + 1, 0
        while done < len(into):
            part = indices[: min(len(into) - done, _CHUNK)]
            require(len(part) > 0, "its coded weights end early")
            ends = done + lengths.take(part, mode="clip").cumsum()
            count = min(int(np.searchsorted(ends, len(into))) + 1, len(part))
            done, part, indices = int(ends[count - 1]), part[:count], indices[count:]
            require(part.max() < len(lengths), "an index lies outside its codebook")
            require(done <= len(into), "a gap runs past the end of its layer")
            into[ends[:count] - 1] = self.values[part]
        return indices


def index_bytes(values: Array) -> tuple[Codebook, bytes]:
    """A codebook for a flat uint8 array that is not empty, and the indices that spell it out."""
    used = np.union1d(np.flatnonzero(np.bincount(values)), [0])
    mean_gap = len(values) // max(int(np.count_nonzero(values)), 1)
    stretches = np.array_split(values, -(-len(values) // (_STRETCH * mean_gap)))
    sample = np.concatenate(stretches[:: -(-len(stretches) // _SAMPLED_STRETCHES)])

    def size(doublings: int) -> float:
        codebook, indices = _indexed(sample, used, doublings)
        coded = len(_blocks(indices, zlib.Z_HUFFMAN_ONLY))
        return coded * len(values) / len(sample) + len(codebook.gaps)

    # Longer runs make fewer indices, but more pairs than a codebook has room for.
    most = min(mean_gap.bit_length() + 1, _MOST_DOUBLINGS, _ENTRIES - len(used))
    return _indexed(values, used, min(range(max(most - 3, 0), most + 1), key=size))


def _indexed(values: Array, used: Array, doublings: int) -> tuple[Codebook, bytes]:
    """Entries for 1, 2, 4... zeros bridge any gap that has no entry together with its value."""
    longest = 1 << doublings
    chunks = [values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK)]

    # A key is value * longest + gap.
    uses = np.zeros(_ENTRIES * longest, np.int64)
    for chunk in chunks:
        uses += np.bincount(_keys(chunk, longest)[0], minlength=len(uses))
    runs = (1 << np.arange(doublings + 1)) - 1
    needed = np.union1d(used * longest, runs)
    uses[needed] = 0
    common = np.argsort(-uses, kind="stable")[: _ENTRIES - len(needed)]
    keys = np.union1d(needed, common[uses[common] >= _LEAST_USES])
    entry = np.full(len(uses), -1, np.int16)
    entry[keys] = np.arange(len(keys))

    indices = []
    for chunk in chunks:
        own, bridges = _keys(chunk, longest)
        spelt = np.where(entry[own] < 0, own % longest, 0)
        counts = [bridges, *(spelt >> bit & 1 for bit in range(doublings)), np.ones_like(own)]
        symbols = np.empty((len(own), doublings + 2), np.uint8)
        symbols[:, :-1], symbols[:, -1] = entry[np.roll(runs, 1)], entry[own - spelt]
        indices.append(symbols.ravel().repeat(np.stack(counts, axis=1).ravel()).tobytes())
    entries, gaps = np.divmod(keys, longest)
    return Codebook(gaps.astype(np.uint8), entries.astype(np.uint8)), b"".join(indices)


def _keys(values: Array, longest: int) -> tuple[Array, Array]:
    """For each value that is not zero, and the last: its key, and the longest runs before it."""
    places = np.append(np.flatnonzero(values[:-1]), len(values) - 1)
    bridges, gaps = np.divmod(np.diff(places, prepend=-1) - 1, longest)
    return values[places].astype(np.int64) * longest + gaps, bridges


def deflate(pieces: Iterable[bytes]) -> bytes:
    """One raw DEFLATE stream, in which each piece has Huffman codes of its own.

    Searching for repeats only harms a piece that has none but by chance, so both ways are tried.
    """
    strategies = (zlib.Z_HUFFMAN_ONLY, zlib.Z_DEFAULT_STRATEGY)
    parts = [min((_blocks(x, each) for each in strategies), key=len) for x in pieces if x]
    return b"".join([*parts, _LAST_BLOCK])


def _blocks(piece: bytes, strategy: int) -> bytes:
    coder = zlib.compressobj(6, zlib.DEFLATED, _RAW, _MOST_MEMORY, strategy)
    return coder.compress(piece) + coder.flush(zlib.Z_SYNC_FLUSH)


def inflate(stream: bytes, most: int) -> bytes:
    """A whole raw DEFLATE stream. No more than `most` bytes are ever made of it."""
    decoder = zlib.decompressobj(_RAW)
    contents = decoder.decompress(stream, most + 1)
    require(len(contents) <= most, f"a compressed part holds over {most:,} bytes")
    require(
        decoder.eof and not decoder.unused_data, "a compressed part does not end where it should"
    )
    return contents
