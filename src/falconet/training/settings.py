"""What a user may ask of a run. Checking it needs no PyTorch."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from falconet.errors import FalconetError

AUGMENTATIONS = ("crop", "light", "flip", "vflip", "rotate", "colour", "erase", "mirror")
# A flip or a change of hue would turn some data sets' classes into one another.
DEFAULT_AUGMENTATIONS = ("crop", "light", "rotate")
FINE_TUNING_AUGMENTATIONS = (*DEFAULT_AUGMENTATIONS, "erase", "mirror")
BOX_AUGMENTATIONS = ("crop", "zoom", "light", "colour", "mirror", "flip", "vflip")
DEFAULT_BOX_AUGMENTATIONS = ("crop", "zoom", "light", "mirror")
DEFAULT_CACHE_MB = 2000


@dataclass(frozen=True)
class Settings:
    """What is None follows from the model and the data."""

    epochs: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    augment: frozenset[str] | None = None
    freeze: bool = True
    grow: bool = True
    seed: int = 0
    cache_mb: int = DEFAULT_CACHE_MB

    def __post_init__(self) -> None:
        check_whole("epochs", self.epochs, 1, 10_000)
        check_whole("batch", self.batch, 1, 65_536)
        check_whole("seed", self.seed, 0, 2**32 - 1)
        check_whole("the cache size", self.cache_mb, 0, 10**7)
        rate: object = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
            raise FalconetError(f"the learning rate is {rate!r}, but must be a number above 0")


def augmentations(
    given: str | Iterable[str], known: Sequence[str] = AUGMENTATIONS
) -> frozenset[str]:
    """From names, which may be one string with commas, or "none"."""
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    names = frozenset(word.lower().replace("color", "colour") for word in words)
    if names == {"none"}:
        return frozenset()
    if unknown := names.difference(known):
        raise FalconetError(
            f"augment has {min(unknown)!r}, but must be none, or some of {', '.join(known)}"
        )
    return names


def check_whole(name: str, value: object, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
        raise FalconetError(
            f"{name} is {value!r}, but must be a whole number from {least} to {most:,}"
        )
