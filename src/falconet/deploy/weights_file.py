"""The weights of several kernel sets, stored once, and the code that unpacks them for one.

Each set packs a layer's weights in its own order, but all into matrices whose rows follow the
reduction. A column is then one lane's weights, and the same columns turn up in every set. The file
holds each distinct column once, and for each set a list of steps that lay the columns out again.

| bytes | contents |
| --- | --- |
| 8 | MAGIC |
| 4, 4 | the CRC-32 of all that follows it, and the file's size |
| 8 | the id of the code that the file is for |
| 8 a set | where its steps start, and how many there are |
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from falconet.compiler.code import I8, I16, I32, I64, Value
from falconet.compiler.program import Matrix
from falconet.deploy.function import Function
from falconet.deploy.interface import Error
from falconet.errors import FalconetError
from falconet.graph import Array

MAGIC = b"FALCWTS1"
_CHECKSUM, _SIZE, _CODE_ID, _SETS = 8, 12, 16, 24
# Code reaches its constants by 32-bit offsets.
_MOST_BYTES = 2**31 - 2**26
# A shorter column would cost more to point to than to repeat.
_LEAST_COLUMN = 4
_CRC_POLYNOMIAL = -0x12477CE0
# Destination, item, rows, columns, the offset of each column's offset, and what those count from.
_STEP = struct.Struct("<6I")


class _Item(IntEnum):
    BYTE = 0
    WIDENED_BYTE = 1
    WORD = 2


# As stored, and as unpacked.
_ITEM_TYPES = {_Item.BYTE: (I8, I8), _Item.WIDENED_BYTE: (I8, I16), _Item.WORD: (I32, I32)}


@dataclass(frozen=True)
class Piece:
    """Bytes for one offset of a model's memory, a whole number of words long."""

    offset: int
    contents: Array
    matrices: Sequence[Matrix] = ()


def head_bytes(sets: int) -> int:
    return _SETS + 8 * sets


class WeightsWriter:
    def __init__(self, sets: int) -> None:
        self.file = bytearray(head_bytes(sets))
        self._places: dict[bytes, int] = {}

    def add_set(
        self, index: int, pieces: Sequence[Piece], placed: Iterator[list[int]] | None = None
    ) -> None:
        """`placed` gives the offsets of the `int8_matrices`' columns, if the file has them."""
        steps = []
        for offset, item, matrix in (x for piece in pieces for x in _matrices(piece)):
            if placed is None or item == _Item.WORD:
                columns = np.array([self._stored(x) for x in np.ascontiguousarray(matrix.T)], "<u4")
            else:
                columns = np.array(next(placed), "<u4")
            first = columns.min()
            steps.append(
                _STEP.pack(offset, item, *matrix.shape, self._stored(columns - first), first)
            )
        struct.pack_into("<2I", self.file, _SETS + 8 * index, len(self.file), len(steps))
        self.file.extend(b"".join(steps))

    def sealed(self, code_id: bytes) -> bytes:
        file = self.file
        struct.pack_into("<8s2I8s", file, 0, MAGIC, 0, len(file), code_id)
        struct.pack_into("<I", file, _CHECKSUM, zlib.crc32(memoryview(file)[_SIZE:]))
        return bytes(file)

    def _stored(self, values: Array) -> int:
        if (contents := values.tobytes()) not in self._places:
            self._places[contents] = len(self.file)
            self.file.extend(contents)
        if len(self.file) > _MOST_BYTES:
            raise FalconetError("the weights are over 2 GB, which is too large to export")
        return self._places[contents]


def write_weights(code_id: bytes, sets: Sequence[Sequence[Piece]]) -> bytes:
    writer = WeightsWriter(len(sets))
    for index, pieces in enumerate(sets):
        writer.add_set(index, pieces)
    return writer.sealed(code_id)


def int8_matrices(pieces: Sequence[Piece]) -> Iterator[Array]:
    return (x for piece in pieces for _, item, x in _matrices(piece) if item != _Item.WORD)


def stated_size(code: Function, file: Value) -> Value:
    return code.load(I32, file + _SIZE)


def _matrices(piece: Piece) -> Iterator[tuple[int, _Item, Array]]:
    """The whole piece. What lies between its matrices is a matrix of one column."""
    done = 0
    for offset, rows, columns, item_bytes in (
        *sorted(piece.matrices),
        (len(piece.contents), 0, 0, 1),
    ):
        end = offset + rows * columns * item_bytes
        values = piece.contents[offset:end].view(f"<i{item_bytes}").reshape(rows, columns)
        item = _Item.WORD if item_bytes == 4 else _Item.BYTE
        if item_bytes == 2:
            narrow = values.astype(np.int8)
            if not np.array_equal(narrow, values):
                continue
            item, values = _Item.WIDENED_BYTE, narrow
        if rows and (rows * values.itemsize < _LEAST_COLUMN or end % 4):
            continue
        if done < offset:
            yield piece.offset + done, _Item.WORD, piece.contents[done:offset].view("<i4")[:, None]
        if rows:
            yield piece.offset + offset, item, values
        done = end


def check_weights(code: Function, file: Value, size: Value, code_id: bytes) -> None:
    """Emit the checks that a file is whole, and is meant for this code."""
    code.refuse(Error.WEIGHTS_DAMAGED, code.is_below(size, _SETS))
    size = size.to(I64, unsigned=True)
    code.refuse(
        Error.WEIGHTS_DAMAGED,
        _differs(code, file, MAGIC),
        code.unsigned(file + _SIZE).equals(size) ^ 1,
    )
    checksum = _crc(code, file + _SIZE, size - _SIZE)
    code.refuse(Error.WEIGHTS_DAMAGED, code.load(I32, file + _CHECKSUM).equals(checksum) ^ 1)
    code.refuse(Error.WEIGHTS_MISMATCH, _differs(code, file + _CODE_ID, code_id))


def _differs(code: Function, pointer: Value, expected: bytes) -> Value:
    return code.load(I64, pointer).equals(int.from_bytes(expected, "little", signed=True)) ^ 1


def _crc(code: Function, start: Value, size: Value) -> Value:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * np.uint32(_CRC_POLYNOMIAL % 2**32)
    entries, total = code.data(table.astype("<u4").tobytes()), code.variable(code.constant(I32, -1))
    with code.walk(size, (start, 1)) as (pointer,):
        index = (total.get() ^ code.load(I8, pointer).to(I32)) & 255
        total.set(code.load(I32, entries + index * 4) ^ total.get().shift_in_zeros(8))
    return total.get() ^ -1


def unpack_weights(
    code: Function, head: Value, file: Value, kernel_set: Value, memory: Value
) -> None:
    """Emit the loop over one set's steps. A compressed file's `head` lies apart from the rest."""
    entry = head + (kernel_set * 8 + _SETS)
    steps = file + code.unsigned(entry)
    with code.walk(code.unsigned(entry + 4), (steps, _STEP.size)) as (step,):
        offset, item, rows, columns, offsets, first = (
            code.unsigned(step + field) for field in range(0, _STEP.size, 4)
        )
        for kind, (stored, unpacked) in _ITEM_TYPES.items():
            size = unpacked.bits // 8
            with (
                code.when(item.equals(kind)),
                code.walk(columns, (file + offsets, 4), (memory + offset, size)) as (column, top),
                code.walk(
                    rows,
                    (file + (first + code.unsigned(column)), stored.bits // 8),
                    (top, columns * size),
                ) as (source, destination),
            ):
                code.store(code.load(stored, source).to(unpacked), destination)
