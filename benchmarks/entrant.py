"""One engine in one configuration, ready to run a network on its sample input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from falconet.graph import Array

FLOAT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Entrant:
    """`comparable` is false where other outputs are expected, as from a file with other weights."""

    engine: str
    precision: str
    run: Callable[[], Sequence[Array]]
    comparable: bool = True

    def __str__(self) -> str:
        return f"{self.engine} {self.precision}"

    def check(self, expected: Sequence[Array]) -> float | None:
        """The cosine between our float32 outputs and these. In float32, a mismatch is an error.

        Lower precisions only report it: some peers' int8 loses the answer, and is timed regardless.
        """
        if not self.comparable:
            return None
        cosines = []
        for wanted, output in zip(expected, self.run(), strict=True):
            a, b = (np.ravel(values).astype(np.float64) for values in (wanted, output))
            error = np.abs(a - b).max() / np.abs(a).max()
            if self.precision == "float32" and not error <= FLOAT_TOLERANCE:
                raise ValueError(f"{self} is off by {error:.2g} of Falconet's largest output")
            cosines.append(float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b))))
        return min(cosines)
