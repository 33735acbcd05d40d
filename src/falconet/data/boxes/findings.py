"""What was wrong with a data set's boxes, as counts and in words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from falconet.data.boxes.placing import Placed


@dataclass(frozen=True)
class Finding:
    """How many boxes or photos something is true of, and the photos concerned."""

    count: int
    photos: tuple[str, ...]


@dataclass(frozen=True)
class BoxFaults:
    """The first four count boxes, and the others photos."""

    dropped: Finding
    clipped: Finding
    reversed: Finding
    repeated: Finding
    turned: Finding
    unsure_rotation: Finding
    scaled: Finding
    wrong_size: Finding


# What each fault is called, and whether it needs the user's attention.
WORDING = {
    "dropped": ("boxes with no area, which are dropped", True),
    "clipped": ("boxes clipped to the photo", False),
    "reversed": ("boxes whose corners were the wrong way round, and are put in order", True),
    "repeated": ("boxes that repeat another exactly", True),
    "turned": ("photos labelled without their EXIF rotation, whose boxes are turned too", False),
    "unsure_rotation": (
        "photos with an EXIF rotation whose labels do not say which way up they were drawn, "
        "and are taken as upright",
        True,
    ),
    "scaled": ("photos resized since they were labelled, whose boxes are scaled too", True),
    "wrong_size": ("photos of another size than their labels record, whose boxes are kept", True),
}


def box_faults(placed: Sequence[Placed]) -> BoxFaults:
    def tally(count: Callable[[Placed], int]) -> Finding:
        counts = [(count(each), str(each.sample.path)) for each in placed]
        return Finding(sum(n for n, _ in counts), tuple(path for n, path in counts if n))

    return BoxFaults(
        dropped=tally(lambda each: each.dropped),
        clipped=tally(lambda each: each.clipped),
        reversed=tally(lambda each: each.reversed),
        repeated=tally(_repeats),
        turned=tally(lambda each: each.turn == "turned"),
        unsure_rotation=tally(lambda each: each.turn == "unsure"),
        scaled=tally(lambda each: each.scaled),
        wrong_size=tally(lambda each: each.wrong_size),
    )


def fault_warnings(faults: BoxFaults) -> Iterator[str]:
    for name, (words, matters) in WORDING.items():
        finding: Finding = getattr(faults, name)
        if finding.count and matters:
            yield f"{words}: {finding.count:,}, such as in {finding.photos[0]}"


def _repeats(each: Placed) -> int:
    boxes = zip(each.sample.labels, map(tuple, each.sample.xyxy.tolist()), strict=True)
    return len(each.sample.labels) - len(set(boxes))
