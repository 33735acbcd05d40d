"""All that quantising needs to know about a network's behaviour on photos."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from falconet.graph import Array


@dataclass(frozen=True, eq=False)
class Calibration:
    """Keyed by the names in the `for_inference` graph, and independent of the image size.

    `ranges` gives the lowest and highest value to be stored in each channel of a tensor, as
    (2, channels). `means` gives the mean of each channel that a layer reads, and `chains` how many
    words of its weights should share a 16-bit sum; a layer that is not listed takes the longest.
    """

    ranges: Mapping[str, Array]
    means: Mapping[str, Array] = field(default_factory=dict)
    chains: Mapping[str, int] = field(default_factory=dict)
