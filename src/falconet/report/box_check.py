"""What `check` shows of labelled boxes: its tables' rows, sample photos, and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from falconet.data import BoxSample
from falconet.data.boxes.findings import WORDING
from falconet.data.boxes.survey import BoxCheck, BoxSurvey
from falconet.report.pictures import thumbnail
from falconet.vision.drawing import draw_boxes
from falconet.vision.images import read_pixels

# The rows under the classes, and the field of a split that each shows.
TOTALS = {
    "all boxes": "boxes",
    "difficult": "difficult",
    "crowd": "crowd",
    "all photos": "images",
    "with no objects": "background",
}
_SIDE = 800


@dataclass(frozen=True)
class Drawing:
    split: str
    source: Path
    picture: Image.Image


def fault_counts(check: BoxCheck) -> dict[str, int]:
    """The common faults, and any other that occurs."""
    counts = {name: getattr(check.faults, name).count for name in WORDING}
    return {
        **{WORDING[x][0]: n for x, n in counts.items() if n or x in ("dropped", "clipped")},
        "photos without labels": len(check.photos_without_labels),
        "labels without photos": len(check.labels_without_photos),
    }


def draw_samples(found: BoxSurvey, count: int) -> Iterator[Drawing]:
    """Photos whose boxes are in doubt, then each class, then an even spread over the splits."""
    everything = [(split, sample) for split, each in found.samples.items() for sample in each]
    faults = found.check.faults
    doubts = (faults.unsure_rotation, faults.turned, faults.scaled, faults.wrong_size)
    doubted = {path for finding in doubts for path in finding.photos[: -(-count // 2)]}
    firsts = {label: pair for pair in reversed(everything) for label in pair[1].labels}
    doubtful = [pair for pair in everything if str(pair[1].path) in doubted]
    chosen = dict.fromkeys(chain(doubtful, firsts.values()))
    left = min(max(0, count - len(chosen)), len(everything))
    spread = [everything[at] for at in np.linspace(len(everything) - 1, 0, left, dtype=int)[::-1]]
    chosen |= dict.fromkeys(chain(spread, everything))
    classes = [size.label for size in found.check.sizes]
    for split, sample in islice(chosen, count):
        yield Drawing(split, sample.path, _draw(sample, classes))


def write_check_page(path: Path, check: BoxCheck, drawings: Sequence[Drawing]) -> None:
    from falconet.report.page import render

    render(
        "check.html",
        path,
        heading=Path(check.data).resolve().name,
        check=check,
        totals=TOTALS,
        faults=fault_counts(check),
        drawings=drawings,
        thumbnail=thumbnail,
    )


def _draw(sample: BoxSample, classes: Sequence[str]) -> Image.Image:
    """At one size, so that captions can be read whatever the photo's."""
    zoom = _SIDE / max(sample.size)
    height, width = (max(1, round(side * zoom)) for side in sample.size)
    picture = Image.fromarray(read_pixels(sample.path)).convert("RGB").resize((width, height))
    notes = np.where(sample.crowd, " (crowd)", np.where(sample.difficult, " (difficult)", ""))
    captions = [label + note for label, note in zip(sample.labels, notes.tolist(), strict=True)]
    draw_boxes(picture, sample.xyxy * zoom, list(map(classes.index, sample.labels)), captions)
    return picture
