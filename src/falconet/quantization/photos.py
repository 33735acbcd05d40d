"""Choose the photos to calibrate on and the photos to check on, and read them."""

import hashlib
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from falconet.data import Sample
from falconet.errors import FalconetError, MissingExtraError
from falconet.graph import Array
from falconet.runtime.model import Model
from falconet.vision.images import ImageError
from falconet.vision.streams import OnError

T = TypeVar("T")
MOST_CALIBRATED = 200
MOST_HELD_OUT = 500
LEAST_GUARDED = 4
# Photos are held in memory as the network's inputs, so larger inputs mean fewer photos.
_FULL_COUNT_VALUES = 3 * 256 * 256
_LEAST_SHARE = 0.2
_LEAST_VALIDATION = 50


@dataclass(frozen=True)
class Photo:
    """`tensor` is the network's input, as a batch of one."""

    tensor: Array
    sample: Sample


def shuffled(samples: Iterable[T]) -> list[T]:
    """The same order on every run, and unrelated to names, classes or time."""
    order = list(samples)
    random.Random(0).shuffle(order)
    return order


def read_inputs(
    model: Model, samples: Iterable[Sample], seen: set[bytes], on_error: OnError = None
) -> Iterator[Photo]:
    """Leaves out copies of what is in `seen`, so that no held-out photo was also calibrated on."""
    for sample in samples:
        try:
            tensor = model.preprocess(sample.path)
        except (ImageError, MissingExtraError) as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        if (digest := hashlib.sha256(tensor.tobytes()).digest()) not in seen:
            seen.add(digest)
            yield Photo(tensor, sample)


def choose_photos(
    model: Model,
    samples: Sequence[Sample],
    validation: Sequence[Sample],
    hold_out: bool,
    on_error: OnError = None,
) -> tuple[list[Photo], list[Photo]]:
    """Photos to calibrate on, and others to check on. `validation` is a part of `samples`.

    The check prefers those, because a model is too sure of the photos that it was trained on.
    """
    share = min(1, max(_FULL_COUNT_VALUES / math.prod(model.input_shape), _LEAST_SHARE))
    calibrated, held_out = round(MOST_CALIBRATED * share), round(MOST_HELD_OUT * share) * hold_out
    others = set(samples) - set(validation)
    if not hold_out or min(len(validation), len(others)) < _LEAST_VALIDATION:
        validation, others = (), set(samples)
    seen: set[bytes] = set()
    check = list(islice(read_inputs(model, shuffled(validation), seen, on_error), held_out))
    rest = shuffled(sample for sample in samples if sample in others)
    wanted = calibrated + (0 if check else held_out)
    photos = list(islice(read_inputs(model, rest, seen, on_error), wanted))
    if not photos:
        raise FalconetError("none of the photos to calibrate on could be read")
    if hold_out and not check:
        if len(photos) < LEAST_GUARDED:
            raise FalconetError(
                f"the accuracy guard needs {LEAST_GUARDED} different photos or more, and got "
                f"{len(photos)}: give about 200, or skip the check with --no-guard"
            )
        # Counting points takes more photos than comparing outputs does.
        labelled = any(photo.sample.is_labelled for photo in photos)
        keep = min(calibrated, len(photos) - max(2, len(photos) // (2 if labelled else 3)))
        photos, check = photos[:keep], photos[keep:]
    return photos, check
