"""The records that every data set reader gives."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Sample:
    """One photo. `label` is its class as the data set spells it: a name or a WordNet id."""

    path: Path
    label: str | None = None


@dataclass(frozen=True)
class Split:
    """Part of a data set. `name` is None where the data set is not divided."""

    name: str | None
    samples: tuple[Sample, ...]
