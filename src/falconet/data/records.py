"""The records that every data set reader gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from falconet.data.box_records import BoxLabels, Marks

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def role(name: str | None) -> str | None:
    """What a split's name makes it: "train", "val", "test" or nothing."""
    return _ROLES.get((name or "").lower())


@dataclass(frozen=True, slots=True)
class Sample:
    """One photo. `label` is its class as the data set spells it: a name or a WordNet id.

    In a multi-label data set it has `attributes` instead: all that apply, which may be none.
    `in_test_folder` marks one kept for testing deeper down, as in images/test or cats/test.
    With labelled boxes it has `marks`, and its attributes are their classes.
    """

    path: Path
    label: str | None = None
    attributes: tuple[str, ...] | None = None
    in_test_folder: bool = False
    marks: Marks | None = field(default=None, compare=False, repr=False)

    @property
    def is_labelled(self) -> bool:
        return self.label is not None or self.attributes is not None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.attributes or ()) if self.label is None else (self.label,)


@dataclass(frozen=True)
class Split:
    """Part of a data set. `name` is None where the data set is not divided.

    `columns` are a table's 0/1 columns, in order. Other attributes are unknown, not absent.
    """

    name: str | None
    samples: tuple[Sample, ...]
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class DataSet:
    """Each split is listed only when it is called for. Photos in no split are under None."""

    source: Path
    splits: Mapping[str | None, Callable[[], Sequence[Sample]]]
    columns: tuple[str, ...] = ()
    boxes: BoxLabels | None = None
