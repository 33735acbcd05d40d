"""What a model says about a picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(eq=False, slots=True)
class Classification:
    """The most likely classes, best first.

    `class_id` indexes `model.labels`, `confidence` is a probability, and `source` is the picture's
    path if it had one. Two results are equal when they give the same answer, whatever the source.
    """

    class_id: NDArray[np.int32]
    label: list[str]
    confidence: NDArray[np.float32]
    source: str | None = None

    def __len__(self) -> int:
        return len(self.label)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Classification)
            and self.label == other.label
            and np.array_equal(self.class_id, other.class_id)
            and np.array_equal(self.confidence, other.confidence)
        )

    def above(self, confidence: float) -> "Classification":
        """The classes whose confidence is at least this."""
        kept = np.count_nonzero(self.confidence >= confidence)
        return Classification(
            self.class_id[:kept], self.label[:kept], self.confidence[:kept], self.source
        )

    def to_dict(self) -> dict[str, Any]:
        """The record that `predict --json` prints."""
        return {
            "source": self.source,
            "class_id": self.class_id.tolist(),
            "label": self.label,
            "confidence": self.confidence.tolist(),
        }
