"""A layer as the planner sees it: some work, divisible by rows or by blocks of channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from falconet.compiler.kernels.kernel import Part
from falconet.compiler.memory import Buffer

# Rough cycles to finish one vector of outputs.
VECTOR_CYCLES = 3


@dataclass(frozen=True)
class Window:
    """Which rows of `source` each output row reads. A `padded` window reads the border's too."""

    source: Buffer
    extent: int = 1
    stride: int = 1
    above: int = 0
    padded: bool = False

    def rows(self, outputs: range) -> range:
        start = outputs.start * self.stride - self.above
        stop = start + (len(outputs) - 1) * self.stride + self.extent
        return (
            range(start, stop)
            if self.padded
            else range(max(start, 0), min(stop, self.source.height))
        )


@dataclass(frozen=True, eq=False)
class Layer:
    """`emit` is told how many rows each call will compute, so that it can choose its tiles.

    `rows` is the output's height, or 1 where the work is not divided by rows. `work` is a rough
    count of cycles. Only a layer with a `window` can be fused with its neighbours. One
    that `continues` the layer before is fused with it even where the weights are heavy.
    """

    name: str
    output: Buffer
    reads: tuple[Buffer, ...]
    emit: Callable[[Sequence[int]], Sequence[Part]]
    work: float
    rows: int = 1
    window: Window | None = None
    weight_bytes: int = 0
    continues: bool = False

    @staticmethod
    def of(
        name: str, parts: Sequence[Part], work: float, rows: int = 1, window: Window | None = None
    ) -> "Layer":
        """A layer whose kernels do not depend on how it is divided."""
        reads = tuple(source.buffer for source in parts[0].sources)
        return Layer(name, parts[0].destination.buffer, reads, lambda _: parts, work, rows, window)
