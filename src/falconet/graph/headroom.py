"""When int8 products can be summed in 16 bits, which CPUs without a dot instruction do faster.

Such a CPU multiplies a word of four bytes by four weights into two 16-bit sums, of bytes 0 and 1
and of bytes 2 and 3. It can add up a chain of several words before it widens those sums, provided
that no input can overflow them. The answer is the same either way: the compiler uses the longest
chain that the weights allow, and the quantiser may scale weights so as to allow one.
"""

import numpy as np

from falconet.graph.graph import Array

WORD = 4
LONGEST_CHAIN = 8
# 255 * 128 is the largest such product that fits 16 signed bits.
CHAIN_LIMIT = 128
_PIECE = 2**16


def is_depthwise(weight: Array, groups: int) -> bool:
    return weight.ndim == 4 and weight.shape[1] == 1 and groups == len(weight) > 1


def in_words(values: Array, size: int = WORD, axis: int = -1) -> Array:
    """Split an axis into (count, size), padding its end with zeros."""
    axis %= values.ndim
    if missing := -values.shape[axis] % size:
        values = np.pad(values, [(0, missing * (index == axis)) for index in range(values.ndim)])
    return values.reshape(*values.shape[:axis], -1, size, *values.shape[axis + 1 :])


def weight_runs(weight: Array, groups: int = 1) -> Array:
    """A Conv's or Linear's weight as (outputs, runs, words, 4). No chain crosses from run to run.

    A word holds four input channels, or in a depthwise layer four rows. A run is one kernel row.
    """
    if weight.ndim == 2:
        weight = weight[:, :, None, None]
    if is_depthwise(weight, groups):
        return in_words(weight[:, 0], axis=1).transpose(0, 1, 3, 2)
    return in_words(weight.transpose(0, 2, 3, 1)).reshape(len(weight), weight.shape[2], -1, WORD)


def chain_load(runs: Array, chain: int) -> Array:
    """For each output channel, the largest sum of same-signed weights that share a 16-bit sum."""
    chains = in_words(runs, chain, axis=2)
    loads = []
    for part in (np.maximum(chains, 0), np.maximum(-chains, 0)):
        words = sum(
            part[:, :, :, link].astype(np.result_type(part, np.int16)) for link in range(chain)
        )
        assert isinstance(words, np.ndarray)
        loads.append((words[..., 0::2] + words[..., 1::2]).reshape(len(runs), -1).max(axis=1))
    return np.asarray(np.maximum(*loads))


def longest_chain(runs: Array, at_most: int = LONGEST_CHAIN) -> int:
    """How many words of these int8 weights may share 16-bit sums; 0 if even one could overflow."""
    # In pieces, a chain that is too long is soon found out, and a huge layer needs little memory.
    pieces = np.array_split(runs, min(-(-runs.size // _PIECE), len(runs)))
    for chain in range(min(at_most, runs.shape[2]), 0, -1):
        if all(chain_load(piece, chain).max() <= CHAIN_LIMIT for piece in pieces):
            return chain
    return 0
