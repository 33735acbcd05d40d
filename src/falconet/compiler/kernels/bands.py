"""How a depthwise filter's taps are grouped into words."""

from dataclasses import dataclass

import numpy as np

from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.targets.base import Dot
from falconet.graph.graph import Array
from falconet.graph.headroom import WORD, in_words


@dataclass(frozen=True)
class Band:
    """A word holds the input at these (row, column) offsets, and is used at each of `columns`."""

    word: tuple[tuple[int, int], ...]
    columns: tuple[int, ...]

    @property
    def reach(self) -> int:
        """How many columns further than its own a word reads."""
        return max(column for _, column in self.word)


@dataclass(frozen=True)
class Bands:
    """Band n starts at row n * word size. `runs` is (channels, bands, columns, word)."""

    bands: tuple[Band, ...]
    runs: Array
    dot: Dot

    @property
    def multiplies(self) -> int:
        counts = [len(band.columns) for band in self.bands]
        widenings = sum(-(-count // self.dot.chain) for count in counts) * (self.dot.chain > 1)
        return sum(counts) * self.dot.pieces + widenings


def choose_bands(layer: Convolution) -> Bands:
    """A word runs down the filter. A last lone row, as in a 5x5, is better taken across."""
    _, _, height, width = layer.weight.shape
    columns = tuple(range(0, width * layer.op.dilation[1], layer.op.dilation[1]))
    down = tuple(
        Band(tuple((row, 0) for row in range(min(layer.word, height - top))), columns)
        for top in range(0, height, layer.word)
    )
    runs = in_words(layer.weight[:, 0], layer.word, axis=1).transpose(0, 1, 3, 2)
    plain = Bands(down, runs, layer.choose_dot(lambda: runs))
    if layer.word != WORD or height % WORD != 1 or width < WORD or layer.op.dilation[1] > 1:
        return plain

    # The last word steps back to end with the row, and has zeros for the taps already taken.
    starts = tuple(min(start, width - WORD) for start in range(0, width, WORD))
    words = in_words(layer.weight[:, 0, -1])
    turned = runs.copy()
    turned[:, -1] = 0
    turned[:, -1, : len(starts)] = words
    turned[:, -1, len(starts) - 1] = np.roll(words[:, -1], -width % WORD, axis=1)
    across = Band(tuple((0, column) for column in range(WORD)), starts)
    choices = plain, Bands((*down[:-1], across), turned, layer.choose_dot(lambda: turned))
    return min(choices, key=lambda choice: choice.multiplies)
