"""`falconet check`: what a data set holds, and what is wrong with it."""

import io
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from falconet.api.output_argument import report_path
from falconet.data.boxes.survey import survey_boxes
from falconet.data.opening import DataSource, holds_boxes, open_data
from falconet.data.records import DataSet
from falconet.data.survey import DataCheck, survey
from falconet.errors import FalconetError
from falconet.graph.spec import Task
from falconet.report.box_check import Drawing, draw_samples, write_check_page
from falconet.vision.drawing import DrawingFolder
from falconet.vision.sources import user_path
from falconet.vision.streams import Progress

MOST_SAMPLES = 200


def check(
    data: DataSource,
    *,
    task: Task | None = None,
    save: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    samples: int = 12,
    threads: int | None = None,
    progress: Progress = None,
) -> DataCheck:
    """Count a data set's photos, and find imbalance, copies across splits and unreadable files.

    Every split is read, the test split too. What is found is returned, never raised. Labelled boxes
    give a `BoxCheck`, and `samples` photos with their boxes can be drawn into the folder `save` or
    the HTML file `report`. `task` chooses where photos have both classes and boxes.
    """
    if task not in (None, "classify", "detect"):
        raise FalconetError(f"task is {task!r}, but must be 'classify' or 'detect'")
    if not 1 <= samples <= MOST_SAMPLES:
        raise FalconetError(f"samples is {samples}, but must be from 1 to {MOST_SAMPLES}")
    page = None if report is None else report_path(report, [])
    if page:  # A missing extra must not wait for the work.
        import_module("falconet.report.page")
    draws = save is not None or page is not None
    source = open_data(data, task or ("detect" if draws and holds_boxes(data) else None))
    if not source.boxes:
        if draws:
            raise FalconetError(f"--save and --report show labelled boxes, not {data}'s classes")
        result = survey(source, with_test=True, threads=threads, progress=progress).check
        if task is None and holds_boxes(data):
            hint = "these photos have labelled boxes too: check those with --task detect"
            result = replace(result, warnings=(*result.warnings, hint))
        return result
    folder = None if save is None else DrawingFolder(_outside(user_path(save), source))
    found = survey_boxes(source, with_test=True, threads=threads, progress=progress)
    drawings = list(draw_samples(found, samples)) if draws else []
    if page:
        write_check_page(page, found.check, drawings)
    return replace(found.check, drawn=tuple(_save(x, folder) for x in drawings) if folder else ())


def _outside(folder: Path, source: DataSet) -> Path:
    """Drawings inside a data set would be taken for its photos."""
    homes = {x.path.parent for listing in source.splits.values() for x in listing()}
    for home in (source.source, *sorted(homes)):
        if folder.resolve().is_relative_to(home.resolve()):
            raise FalconetError(f"{folder} is inside the data set: save the drawings elsewhere")
    return folder


def _save(drawing: Drawing, folder: DrawingFolder) -> str:
    file = io.BytesIO()
    drawing.picture.save(file, "JPEG", quality=90, subsampling=0)  # Thin lines keep their colour.
    return str(folder.save(file.getvalue(), f"{drawing.split}-{drawing.source.stem}.jpg"))
