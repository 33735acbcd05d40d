"""What a model says about a picture."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from falconet.errors import InputError

_DOWN = {"TOP": 0, "CENTER": 0.5, "BOTTOM": 1}
_ACROSS = {"LEFT": 0, "CENTER": 0.5, "": 0.5, "RIGHT": 1}


@dataclass(eq=False, slots=True)
class Classification:
    """The most likely classes, best first.

    `class_id` indexes `model.labels`, `confidence` is a probability, and `source` is the picture's
    path if it had one. A video's results add the `frame`'s index and its `time` in seconds. Two
    results are equal when they give the same answer, whatever the source.
    """

    class_id: NDArray[np.int32]
    label: list[str]
    confidence: NDArray[np.float32]
    source: str | None = None
    frame: int | None = None
    time: float | None = None

    def __len__(self) -> int:
        return len(self.label)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Classification) and _same_classes(self, other)

    def above(self, confidence: float) -> "Classification":
        """The classes whose confidence is at least this."""
        kept = np.count_nonzero(self.confidence >= confidence)
        return replace(
            self,
            class_id=self.class_id[:kept],
            label=self.label[:kept],
            confidence=self.confidence[:kept],
        )

    def to_dict(self) -> dict[str, Any]:
        """The record that `predict --json` prints."""
        return _record(self)


@dataclass(eq=False)  # Without slots, since supervision calls vars() on it.
class Detections:
    """The objects in a picture, best first.

    `xyxy` has a row of (left, top, right, bottom) for each, in the upright picture's pixels. The
    other fields are a `Classification`'s. A mask, a slice or indices select some of the objects.

    The names are those of the supervision package, so its annotators, zones and trackers take
    these as they are. A tracker fills `tracker_id`.
    """

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int32]
    label: list[str]
    source: str | None = None
    frame: int | None = None
    time: float | None = None
    tracker_id: NDArray[np.integer[Any]] | None = None

    def __post_init__(self) -> None:
        count = len(self.label)
        shapes = (self.xyxy.shape, self.confidence.shape, self.class_id.shape)
        if shapes != ((count, 4), (count,), (count,)):
            raise InputError(
                f"{count} labels need xyxy of shape ({count}, 4), and confidence and class_id of "
                f"shape ({count},), but got {', '.join(map(str, shapes))}"
            )

    def __len__(self) -> int:
        return len(self.label)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Detections)
            and _same_classes(self, other)
            and np.array_equal(self.xyxy, other.xyxy)
        )

    def __getitem__(self, which: slice | ArrayLike) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])  # type: ignore[index]
        return replace(
            self,
            xyxy=self.xyxy[rows],
            confidence=self.confidence[rows],
            class_id=self.class_id[rows],
            label=[self.label[row] for row in rows.tolist()],
            tracker_id=None if self.tracker_id is None else self.tracker_id[rows],
        )

    def above(self, confidence: float) -> "Detections":
        """The objects whose confidence is at least this."""
        return self[self.confidence >= confidence]

    @property
    def area(self) -> NDArray[np.float32]:
        """Each box's area in pixels."""
        return (self.xyxy[:, 2] - self.xyxy[:, 0]) * (self.xyxy[:, 3] - self.xyxy[:, 1])

    def to_dict(self) -> dict[str, Any]:
        """The record that `predict --json` prints."""
        return _record(self) | {"xyxy": self.xyxy.tolist()}

    # The rest is what supervision's tools read.

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """(xyxy, mask, confidence, class_id, tracker_id, data) for each object."""
        for row, label in enumerate(self.label):
            track = None if self.tracker_id is None else self.tracker_id[row]
            data = {"class_name": label}
            yield self.xyxy[row], None, self.confidence[row], self.class_id[row], track, data

    @property
    def mask(self) -> None:
        return None

    @property
    def data(self) -> dict[str, NDArray[np.str_]]:
        return {"class_name": np.array(self.label, np.str_)}

    @property
    def metadata(self) -> dict[str, Any]:
        return {}

    def is_empty(self) -> bool:
        return not self.label

    def get_anchors_coordinates(self, anchor: Enum | str) -> NDArray[np.float32]:
        """An (x, y) on each box, at a position such as "CENTER", "TOP_LEFT" or "BOTTOM_CENTER"."""
        name = anchor if isinstance(anchor, str) else anchor.name
        down, _, across = name.partition("_")
        if down not in _DOWN or across not in _ACROSS:
            raise InputError(f"a box has no position {name}")
        share = np.array([_ACROSS[across], _DOWN[down]], np.float32)
        return self.xyxy[:, :2] * (1 - share) + self.xyxy[:, 2:] * share


Result: TypeAlias = Classification | Detections


def _same_classes(first: Result, second: Result) -> bool:
    return (
        first.label == second.label
        and np.array_equal(first.class_id, second.class_id)
        and np.array_equal(first.confidence, second.confidence)
    )


def _record(result: Result) -> dict[str, Any]:
    return {
        "source": result.source,
        **({} if result.frame is None else {"frame": result.frame, "time": result.time}),
        "class_id": result.class_id.tolist(),
        "label": result.label,
        "confidence": result.confidence.tolist(),
    }
