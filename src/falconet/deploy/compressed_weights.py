"""The weights file of a model with shared weights, which stays compressed until it is loaded.

It starts as any weights file does. Four offsets follow, and one DEFLATE stream. Loading rebuilds
the plain file in spare memory, in which the offsets say where each of these parts ends:

| part | comes from |
| --- | --- |
| the columns of int8 weights | the codebooks and the indices |
| the steps and all other constants | the stream |
| a length and a codebook for each stretch of like columns | the stream |
| the indices into the codebooks | the stream |
"""

import struct
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import accumulate, pairwise, zip_longest

import numpy as np

from falconet.compiler.code import I8, I32, I64, Value
from falconet.deploy.function import Function
from falconet.deploy.inflating import inflate
from falconet.deploy.interface import Error
from falconet.deploy.weights_file import Piece, WeightsWriter, head_bytes, int8_matrices
from falconet.formats.weight_coding import deflate, index_bytes
from falconet.graph import Array

_OFFSETS = struct.Struct("<4I")
_CODEBOOK_BITS = 1500
_PATTERNS = 6


def write_compressed_weights(code_id: bytes, sets: Sequence[Sequence[Piece]]) -> tuple[bytes, int]:
    """The file, and the spare memory that loading it takes."""
    writer = WeightsWriter(len(sets))
    head = len(writer.file)
    columns = _Columns(writer.file)
    offsets = [
        [columns.place(matrix, reuses=index > 0) for matrix in int8_matrices(pieces)]
        for index, pieces in enumerate(sets)
    ]
    columns_end = len(writer.file)
    for index, (pieces, placed) in enumerate(zip(sets, offsets, strict=True)):
        writer.add_set(index, pieces, iter(placed))

    plain = np.frombuffer(bytes(writer.file), np.uint8)
    stretches = [plain[start:end] for start, end in pairwise(_cuts(plain, [head, *columns.ends]))]
    coded = [index_bytes(stretch) for stretch in stretches]
    codebooks = b"".join(
        struct.pack("<I", len(stretch)) + codebook.to_bytes()
        for stretch, (codebook, _) in zip(stretches, coded, strict=True)
    )
    rest, indices = plain[columns_end:].tobytes(), [each for _, each in coded]
    ends = [*accumulate((columns_end, len(rest), len(codebooks), sum(map(len, indices))))]
    writer.file[head:] = _OFFSETS.pack(*ends) + deflate([rest, codebooks, *indices])
    return writer.sealed(code_id), ends[-1]


class _Columns:
    """The first kernel set keeps all its columns in order, alike or not: a column that is mostly
    zeros costs less to repeat than to point to."""

    def __init__(self, file: bytearray) -> None:
        self._file = file
        self._places = defaultdict[bytes, list[int]](list)
        self._recent = deque[list[int]](maxlen=_PATTERNS)
        self.ends: list[int] = []

    def place(self, matrix: Array, reuses: bool) -> list[int]:
        columns = [column.tobytes() for column in np.ascontiguousarray(matrix.T)]
        offsets: list[int] = []
        size, guesses = len(self._file), self._guesses(columns) if reuses else []
        for contents, guess in zip_longest(columns, guesses):
            places = self._places[contents]
            if not (reuses and places):
                places.append(len(self._file))
                self._file.extend(contents)
                guess = places[-1]
            elif guess is None:
                guess = offsets[-1] if offsets else 0
            offsets.append(places[min(bisect_left(places, guess), len(places) - 1)])
        if len(self._file) > size:
            self.ends.append(len(self._file))
        self._recent.append(offsets)
        return offsets

    def _guesses(self, columns: Sequence[bytes]) -> list[int]:
        """A recent matrix's offsets, moved to suit those columns that the file has only once.

        Where a column is there many times, this picks the copy that makes the offsets repeat.
        """
        known = {n: x[0] for n, each in enumerate(columns) if len(x := self._places[each]) == 1}
        best, most = [], 0
        for pattern in self._recent:
            if known and len(pattern) == len(columns):
                moves = Counter(place - pattern[n] for n, place in known.items())
                ((move, votes),) = moves.most_common(1)
                if votes >= most:
                    best, most = [offset + move for offset in pattern], votes
        return best


def _cuts(file: Array, edges: Sequence[int]) -> list[int]:
    """Those edges where the values change enough for a new codebook to pay."""

    def bits(counts: Array) -> float:
        return float(-(counts * np.log2(np.maximum(counts, 1) / max(counts.sum(), 1))).sum())

    cuts, seen = [edges[0]], np.zeros(256, np.int64)
    for start, end in pairwise(edges):
        counts = np.bincount(file[start:end], minlength=len(seen))
        if bits(seen + counts) > bits(seen) + bits(counts) + _CODEBOOK_BITS:
            cuts.append(start)
            seen[:] = 0
        seen += counts
    return [*cuts, *edges[1:][-1:]]


def spare_bytes_wanted(code: Function, file: Value, sets: int) -> Value:
    return code.unsigned(file + (head_bytes(sets) + _OFFSETS.size - 4))


def expand_weights(code: Function, file: Value, size: Value, sets: int, spare: Value) -> None:
    """Emit the code that rebuilds the plain file at `spare`. `size` is an int32."""
    head = head_bytes(sets)
    columns_end, codebooks, indices, end = (code.load(I32, file + (head + 4 * n)) for n in range(4))
    stream = head + _OFFSETS.size
    code.refuse(Error.WEIGHTS_DAMAGED, code.is_outside(columns_end, head, end))
    inflate(code, file + stream, size - stream, spare + columns_end, end - columns_end)

    column, book, index = map(code.variable, (end.like(head), codebooks, indices))

    def byte(offset: Value) -> Value:
        code.refuse(Error.WEIGHTS_DAMAGED, code.is_outside(offset, 0, end - 1))
        return code.load(I8, spare + offset).to(I32, unsigned=True)

    with code.forever() as finished:
        code.leave(finished, column.get().equals(columns_end))
        entries, gaps = byte(book.get() + 4) + 1, book.get() + 5
        length = code.load(I32, spare + book.get())
        code.refuse(Error.WEIGHTS_DAMAGED, code.is_outside(length, 1, columns_end - column.get()))
        owed, value = (code.variable(end.like(0)) for _ in range(2))
        with code.walk(length.to(I64), (spare + column.get(), 1)) as (place,):
            with code.when(owed.get().equals(0)):
                entry = gaps + byte(index.get())
                owed.set(byte(entry) + 1)
                value.set(byte(entry + entries))
                index.add(1)
            owed.add(-1)
            code.store(code.select(owed.get().equals(0), value.get(), 0).to(I8), place)
        column.add(length)
        book.set(gaps + entries * 2)
