"""The photo kernel's tables of filter weights, which it works out for each photo's size."""

from dataclasses import dataclass

from falconet.compiler.code import F32, F64, I32, I64, Code, Value
from falconet.compiler.memory import round_up
from falconet.compiler.request import TABLE_LANES

# Weights have 14 fraction bits.
_WEIGHT_ONE = 2**14
_SUPPORT = {"linear": 1, "bilinear": 1, "bicubic": 2}


@dataclass(frozen=True)
class Table:
    """A row of each output's first source position, then a row of weights for each tap.

    The taps cover `span` positions: as many, unless two taps share a photo's only one.
    """

    start: Value
    taps: Value | int
    span: Value
    row_bytes: int

    @property
    def end(self) -> Value:
        return self.start + (self.taps + 1) * self.row_bytes

    def first(self, output: Value | int) -> Value:
        return self.start.code.load(I32, self.start + output * 4).to(I64)

    def weights(self, output: Value) -> Value:
        return self.start + output * 4 + self.row_bytes


def filter_table(
    code: Code,
    interpolation: str,
    start: Value,
    size: Value,
    corner: Value,
    scaled: Value,
    outputs: int,
) -> Table:
    """Write the table for one axis, along which `size` pixels become `scaled` from `corner` on."""
    is_linear = interpolation == "linear"
    widened = scaled if is_linear else code.maximum(size, scaled)
    reach = _SUPPORT[interpolation]
    span = code.minimum((widened * (2 * reach) + scaled - 1) // scaled, size)
    row_bytes = round_up(outputs, TABLE_LANES) * 4
    table = Table(start, 2 if is_linear else span, span, row_bytes)

    def spread(number: Value) -> Value:
        return number.to(F64).splat(TABLE_LANES)

    step = (spread(scaled) / spread(widened)).to(F32)
    stretch, radius = spread(size) / spread(scaled), spread(widened * reach) / spread(scaled)
    origin, last = spread(corner), spread(scaled - 1)
    with code.loop(row_bytes // 4 // TABLE_LANES) as chunk:
        lanes = lanes_from(chunk * TABLE_LANES, TABLE_LANES)
        position = code.minimum(lanes, outputs - 1).to(F64) - origin
        centre = (code.clamp(position, 0.0, last) + 0.5) * stretch
        first = (centre - radius + 0.5).to(I32)
        first = code.clamp(first, 0, (size - span).to(I32).splat(TABLE_LANES))
        column = start + chunk * (4 * TABLE_LANES)
        code.store(first, column)
        _store_weights(
            code, interpolation, table, column, (first.to(F64) + 0.5 - centre).to(F32), step
        )
    return table


def lanes_from(first: Value, count: int) -> Value:
    return first.to(I32).splat(count) + first.code.constants(I32, range(count))


def _store_weights(
    code: Code, interpolation: str, table: Table, column: Value, distance: Value, step: Value
) -> None:
    weights = (column + table.row_bytes, table.row_bytes)
    total = code.variable(distance.like(0))
    with code.walk(table.taps, weights, (distance, distance.like(1))) as (pointer, offset):
        total.add(_filter(code, interpolation, code.lanewise("fabs", offset * step)))
        code.store(total.get(), pointer)
    # Rounding the running total, not each weight, keeps a flat colour exactly as it is.
    scale = float(_WEIGHT_ONE) / total.get()
    so_far = code.variable(code.constant(I32.times(TABLE_LANES), 0))
    with code.walk(table.taps, weights) as (pointer,):
        reached = (code.load(distance.type, pointer) * scale + (_WEIGHT_ONE + 0.5)).to(
            I32
        ) - _WEIGHT_ONE
        weight = (reached - so_far.get()) & 0xFFFF
        code.store(weight | (weight << 16), pointer)
        so_far.set(reached)


def _filter(code: Code, interpolation: str, x: Value) -> Value:
    if interpolation != "bicubic":
        return code.maximum(1.0 - x, 0.0)
    near, far = (x * 1.5 - 2.5) * x * x + 1.0, ((x * -0.5 + 2.5) * x - 4.0) * x + 2.0
    return code.select(x < 1.0, near, code.select(x < 2.0, far, 0.0))
