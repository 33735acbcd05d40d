"""The dense kernel's tile, from the register count and a rough count of cycles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from falconet.compiler.targets.base import Dot
from falconet.compiler.targets.sweep import Sweep

# Two multipliers with a latency of four or five cycles need this many independent sums.
_SUMS_IN_FLIGHT = 9
# Pixels that do not lie evenly apart each take a scalar register.
_MOST_POINTERS = 8
_MOST_PIXELS = 14
# In units of one vector multiply.
_LOAD_COST = 0.15
_FINISH_COST = 3
_TILE_COST = 12
_ADDRESS_COST = 2
# A CPU that issues in order loses more to a load.
_SWEPT_LOAD_COST = 0.7
# The loop's own instructions are spread over at least this many multiplies.
_LEAST_TURN = 144
# More would leave too few registers for loading ahead.
_MOST_SWEPT_PIXELS = 7


@dataclass(frozen=True)
class Tile:
    """`columns` counts vectors of output channels, and `step` the words in one turn of the loop."""

    pixels: int
    columns: int
    crosses_rows: bool
    holds_weights: bool
    step: int


@dataclass(frozen=True)
class TileChooser:
    """A gap is room between the end of one row of pixels and the start of the next."""

    dot: Dot
    words: int
    width: int
    row_counts: Sequence[int]
    source_has_gaps: bool
    has_gaps: bool

    def best_columns(self, vectors: int) -> int:
        """How many of the layer's `vectors` of output channels one block should have."""

        def cost(columns: int) -> float:
            whole, rest = divmod(vectors, columns)
            total = whole * self._cost(self.best_tile(columns))
            # A second kernel reads the source again.
            return (total + self._cost(self.best_tile(rest))) * 1.02 if rest else total

        return min((columns for columns in self._column_counts() if columns <= vectors), key=cost)

    def best_tile(self, columns: int) -> Tile:
        return min(self._candidates(columns), key=self._cost)

    def tiles(self, tile: Tile) -> int:
        if tile.crosses_rows:
            return sum(-(-rows * self.width // tile.pixels) for rows in self.row_counts)
        return sum(self.row_counts) * -(-self.width // tile.pixels)

    def _column_counts(self) -> list[int]:
        spare = self.dot.target.registers - self.dot.chain * self.dot.pieces - self.dot.temporaries
        return [columns for columns in (4, 8, 3, 2, 1) if columns <= spare]

    def _candidates(self, columns: int) -> Iterator[Tile]:
        dot, target = self.dot, self.dot.target
        operand = dot.chain * dot.pieces
        most = _MOST_PIXELS if target.broadcasts_from_offsets else _MOST_POINTERS
        for pixels in range(1, min(most, min(self.row_counts) * self.width) + 1):
            free = target.registers - pixels * columns - operand - dot.temporaries
            holds = pixels > 1 and free >= columns * operand
            if pixels > 1 and not holds and not (free >= 0 and target.multiplies_from_memory):
                break
            step = dot.chain * (2 if pixels * columns * operand < 20 else 1)
            if target.loads_early:
                loads = (pixels + columns) * operand
                if pixels > 1 and pixels * columns + loads >= target.registers:
                    break
                step = dot.chain
            if pixels <= self.width:
                yield Tile(pixels, columns, False, holds, step)
            if pixels <= _MOST_POINTERS or not self.source_has_gaps:
                yield Tile(pixels, columns, True, holds, step)

    def _word_cost(self, tile: Tile) -> float:
        dot = self.dot
        multiplies = tile.pixels * tile.columns * dot.pieces
        # Weights that are read again by each pixel come from the nearest cache, and cost less.
        fresh = tile.pixels + tile.columns * dot.pieces
        loads = fresh if tile.holds_weights else tile.pixels + multiplies
        waiting = 0 if dot.temporaries else _SUMS_IN_FLIGHT
        return (
            max(multiplies, loads / (2 if dot.temporaries else 1), waiting)
            + _LOAD_COST * fresh / dot.chain
        )

    def _cost(self, tile: Tile) -> float:
        sums, word = tile.pixels * tile.columns, self._word_cost(tile)
        addresses = _ADDRESS_COST * tile.pixels * (tile.crosses_rows and self.has_gaps)
        finish = _FINISH_COST * sums * (1 if tile.columns % 4 == 0 else 1.2)
        return self.tiles(tile) * (self.words * word + finish + addresses + _TILE_COST)


@dataclass(frozen=True)
class SweepChooser(TileChooser):
    sweep: Sweep

    def _fits(self, pixels: int, columns: int) -> bool:
        sweep, target = self.sweep, self.dot.target
        each_pixel = columns * sweep.registers_per_sum + sweep.read_words / target.lanes
        return pixels * each_pixel + sweep.spare <= target.registers

    def _column_counts(self) -> list[int]:
        return [x for x in (4, 8, 6, 3, 2, 1) if self._fits(self.sweep.pixel_group, x)]

    def _candidates(self, columns: int) -> Iterator[Tile]:
        sweep, most = self.sweep, min(_MOST_SWEPT_PIXELS, min(self.row_counts) * self.width)
        for pixels in range(sweep.pixel_group, most + 1, sweep.pixel_group):
            if not self._fits(pixels, columns):
                break
            multiplies = pixels * columns * sweep.period * sweep.multiplies_per_word
            step = sweep.period * math.ceil(_LEAST_TURN / multiplies)
            if pixels <= self.width:
                yield Tile(pixels, columns, False, True, step)
            yield Tile(pixels, columns, True, True, step)

    def _word_cost(self, tile: Tile) -> float:
        in_flight = _SUMS_IN_FLIGHT / self.sweep.registers_per_sum
        multiplies = max(tile.pixels * tile.columns, in_flight) * self.sweep.multiplies_per_word
        loads = tile.pixels * self.sweep.pixel_cost + tile.columns
        return multiplies + _SWEPT_LOAD_COST * loads
