"""Emits a decoder for raw DEFLATE (RFC 1951), so that a library needs no zlib."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from falconet.compiler.code import I8, I16, I32, Value
from falconet.deploy.function import Function
from falconet.deploy.interface import Error

_STORED, _DYNAMIC = 0, 2
_END_OF_BLOCK = 256
_LITERALS, _DISTANCES, _LONGEST_CODE = 288, 32, 15
_FIXED_LENGTHS = bytes([8] * 144 + [9] * 112 + [7] * 24 + [8] * 8 + [5] * _DISTANCES)
_LENGTH_ORDER = bytes([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])


def _ranges(least: int, per_doubling: int) -> list[tuple[int, int]]:
    """For each symbol, the least number that it stands for and how many more bits say which."""
    extra = [max(symbol // per_doubling - 1, 0) for symbol in range(32)]
    return [(least + sum(1 << bits for bits in extra[:n]), extra[n]) for n in range(32)]


_COPY_LENGTHS = [*_ranges(3, 4)[:28], *[(258, 0)] * 4]
_COPY_DISTANCES = _ranges(1, 2)
# Symbol 16 repeats the last code length, and 17 and 18 repeat a zero.
_REPEATS = [*[(1, 0)] * 16, (3, 2), (3, 3), (11, 7)]


class _Bits:
    def __init__(self, code: Function, source: Value, size: Value) -> None:
        self._code, self._source, self._size = code, source, size
        self._read, self._held, self._count = (code.variable(size.like(0)) for _ in range(3))

    def take(self, count: Value | int) -> Value:
        code, count = self._code, self._size.like(count)
        with code.forever() as enough:
            code.leave(enough, self._count.get() > count - 1)
            code.refuse(Error.WEIGHTS_DAMAGED, self._read.get() > self._size - 1)
            byte = _byte(code, self._source + self._read.get())
            self._held.set(self._held.get() | byte << self._count.get())
            self._read.add(1)
            self._count.add(8)
        held = self._held.get()
        self._held.set(held >> count)
        self._count.set(self._count.get() - count)
        return held & (count.like(1) << count) - 1

    def take_number(self, ranges: list[tuple[int, int]], symbol: Value) -> Value:
        entry = self._code.data(np.array(ranges, "<u2").tobytes()) + symbol * 4
        least, extra = (self._code.load(I16, entry + at).to(I32, unsigned=True) for at in (0, 2))
        return least + self.take(extra)

    def skip_to_a_byte(self) -> None:
        self.take(self._count.get())


class _Huffman:
    """A canonical code: how many symbols have each length, and the symbols in the codes' order."""

    def __init__(self, code: Function, lengths: Value, count: Value | int, most: int) -> None:
        self._code, self._symbols = code, code.stack(I16, most)
        self._counts = code.stack(I32, _LONGEST_CODE + 1)
        listed = code.variable(code.constant(I32, 0))
        with code.loop(_LONGEST_CODE) as shorter:
            before, length = listed.get(), shorter.to(I32) + 1
            with (
                code.loop(count) as symbol,
                code.when(_byte(code, lengths + symbol).equals(length)),
            ):
                code.store(symbol.to(I16), self._symbols + listed.get() * 2)
                listed.add(1)
            code.store(listed.get() - before, self._counts + length * 4)

    def read(self, bits: _Bits) -> Value:
        """`rank` counts from the first code of each length, and `passed` counts the shorter."""
        code = self._code
        rank, passed, length = (code.variable(code.constant(I32, 0)) for _ in range(3))
        with code.forever() as found:
            length.add(1)
            code.refuse(Error.WEIGHTS_DAMAGED, length.get() > _LONGEST_CODE)
            rank.set(rank.get() * 2 + bits.take(1))
            count = code.load(I32, self._counts + length.get() * 4)
            code.leave(found, rank.get() < count)
            rank.set(rank.get() - count)
            passed.add(count)
        return code.load(I16, self._symbols + (passed.get() + rank.get()) * 2).to(I32)


def _byte(code: Function, pointer: Value) -> Value:
    return code.load(I8, pointer).to(I32, unsigned=True)


@contextmanager
def _times(code: Function, count: Value) -> Iterator[None]:
    with code.when(count > 0), code.loop(count):
        yield


def inflate(code: Function, source: Value, size: Value, output: Value, room: Value) -> None:
    """Emit code that fills the `room` exactly, or refuses the stream. Sizes are int32."""
    bits, written = _Bits(code, source, size), code.variable(size.like(0))

    def put(byte: Value) -> None:
        code.refuse(Error.WEIGHTS_DAMAGED, written.get() > room - 1)
        code.store(byte.to(I8), output + written.get())
        written.add(1)

    with code.forever() as finished:
        is_last, kind = bits.take(1), bits.take(2)
        code.refuse(Error.WEIGHTS_DAMAGED, kind > _DYNAMIC)
        with code.when(kind.equals(_STORED)):
            bits.skip_to_a_byte()
            count = bits.take(16)
            bits.take(16)
            with _times(code, count):
                put(bits.take(8))
        with code.when(kind > _STORED):
            literals, distances = _block_codes(code, bits, kind)
            with code.forever() as ended:
                symbol = literals.read(bits)
                code.leave(ended, symbol.equals(_END_OF_BLOCK))
                with code.when(symbol < _END_OF_BLOCK):
                    put(symbol)
                with code.when(symbol > _END_OF_BLOCK):
                    count = bits.take_number(_COPY_LENGTHS, symbol - (_END_OF_BLOCK + 1))
                    back = bits.take_number(_COPY_DISTANCES, distances.read(bits))
                    code.refuse(Error.WEIGHTS_DAMAGED, back > written.get())
                    with code.loop(count):
                        put(_byte(code, output + (written.get() - back)))
        code.leave(finished, is_last > 0)
    code.refuse(Error.WEIGHTS_DAMAGED, written.get() < room)


def _block_codes(code: Function, bits: _Bits, kind: Value) -> tuple[_Huffman, _Huffman]:
    lengths = code.variable(code.data(_FIXED_LENGTHS))
    literals, distances = (code.variable(kind.like(count)) for count in (_LITERALS, _DISTANCES))
    with code.when(kind.equals(_DYNAMIC)):
        literals.set(bits.take(5) + _END_OF_BLOCK + 1)
        distances.set(bits.take(5) + 1)
        lengths.set(_read_lengths(code, bits, literals.get() + distances.get()))
    return (
        _Huffman(code, lengths.get(), literals.get(), _LITERALS),
        _Huffman(code, lengths.get() + literals.get(), distances.get(), _DISTANCES),
    )


def _read_lengths(code: Function, bits: _Bits, count: Value) -> Value:
    """The length of each symbol's code. These are Huffman coded in their turn."""
    lengths, given = code.stack(I8, _LITERALS + _DISTANCES), bits.take(4) + 4
    with code.loop(len(_LENGTH_ORDER)) as index:
        length = bits.take(code.select(index.to(I32) < given, count.like(3), 0))
        code.store(length.to(I8), lengths + _byte(code, code.data(_LENGTH_ORDER) + index))
    symbols = _Huffman(code, lengths, len(_LENGTH_ORDER), len(_LENGTH_ORDER))
    repeats, last = (code.variable(count.like(0)) for _ in range(2))
    with code.loop(count) as index:
        with code.when(repeats.get().equals(0)):
            symbol = symbols.read(bits)
            repeats.set(bits.take_number(_REPEATS, symbol))
            last.set(code.select(symbol < 16, symbol, code.select(symbol < 17, last.get(), 0)))
        code.store(last.get().to(I8), lengths + index)
        repeats.add(-1)
    return lengths
