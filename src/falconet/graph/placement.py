"""Where a whole photo lies in a network's input, as NumPy and the code generator both reckon it."""

from typing import Any, Generic, NamedTuple, TypeVar

from falconet.graph.activations import NUMPY, Arithmetic
from falconet.graph.ops import Pair
from falconet.graph.spec import Letterbox

T = TypeVar("T")
# Adding this pushes a float64's fraction out of its mantissa, which rounds it as Python does.
_ROUNDER = 1.5 * 2**52


class Placement(NamedTuple, Generic[T]):
    """The scaled photo's corner and size, in whole pixels of the input."""

    top: T
    left: T
    height: T
    width: T


def place_photo(photo: Pair, frame: Pair, resize: int | Letterbox | None) -> Placement[int]:
    """For a photo and an input of these (height, width), and a Preprocessing's `resize`."""
    assert not isinstance(resize, int), "a crop leaves part of the photo out"
    if resize is None:
        return Placement(0, 0, *frame)
    return Placement(*map(int, letterbox(NUMPY, photo, frame, resize.centred)))


def letterbox(on: Arithmetic, photo: tuple[Any, Any], frame: Pair, centred: bool) -> Placement[Any]:
    """In float64, and rounded as Ultralytics does: an odd margin's spare pixel goes last."""
    gain = on.minimum(frame[0] / photo[0], frame[1] / photo[1])
    height, width = (on.maximum(_rounded(side * gain), 1.0) for side in photo)
    share = 0.5 if centred else 0.0
    top, left = (
        _rounded((room - side) * share - 0.1)
        for room, side in zip(frame, (height, width), strict=True)
    )
    return Placement(top, left, height, width)


def _rounded(x: Any) -> Any:
    return (x + _ROUNDER) - _ROUNDER
