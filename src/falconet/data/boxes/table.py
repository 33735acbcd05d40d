"""The TensorFlow box CSV: a row for each box, in one file or in one for each split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from falconet.data.box_records import Marks
from falconet.data.boxes.files import (
    Entry,
    Listing,
    Tree,
    glimpse,
    read_by_split,
    recorded_size,
    to_number,
)
from falconet.data.boxes.photos import PhotoSearch
from falconet.data.columns import flags_in, is_label, splits_in
from falconet.data.sheet import Sheet, heading_key, read_sheet, tidy_name
from falconet.errors import FalconetError
from falconet.vision.sources import is_image_name

_CORNERS = {"xmin": "xmin|x1", "ymin": "ymin|y1", "xmax": "xmax|x2", "ymax": "ymax|y2"}
_HEADING_LINES = 30
_MOST_TRIED = 40


@dataclass(frozen=True)
class _Columns:
    label: int
    corners: list[int]
    height: int | None
    width: int | None
    difficult: list[bool]
    crowd: list[bool]


def is_box_table(path: Path) -> bool:
    for line in re.split(r"\n+", glimpse(path))[:_HEADING_LINES]:
        keys = list(map(heading_key, re.split(r"[,;\t|]", line)))
        if all(_column(keys, each) is not None for each in _CORNERS.values()):
            return True
    return False


def find(tree: Tree) -> list[Path]:
    folders = tree.folders(".csv") + tree.folders(".tsv")
    return [path for files in folders for path in files[:_MOST_TRIED] if is_box_table(path)]


def read(tree: Tree, files: Sequence[Path]) -> Listing:
    return read_by_split(tree, files, partial(_read, tree.root))


def _read(root: Path, path: Path, split: str | None) -> list[Entry]:
    sheet = read_sheet(path)
    columns = _columns(sheet)
    others = [at for at in range(len(sheet.headings)) if at != columns.label]
    splits = next(filter(None, (splits_in(sheet, at) for at in others)), [None] * len(sheet.rows))
    names = sheet.column(sheet.file_column)
    search = PhotoSearch(root, names)
    photos: dict[tuple[str, str | None], Path] = {}
    rows = defaultdict(list)
    for row, (name, own) in enumerate(zip(names, splits, strict=True)):
        has_label = bool(sheet.rows[row][columns.label])
        if has_label and not name:
            raise sheet.mistake(row, "there is a box but no file name")
        if (name, own) not in photos:
            photos[name, own] = search.one(name, path, own or split)
        if has_label or is_image_name(photos[name, own].name):  # Else a note, or a row of totals.
            rows[photos[name, own], own].append(row)
    return [Entry(*key, partial(_marks, sheet, columns, each)) for key, each in rows.items()]


def _columns(sheet: Sheet) -> _Columns:
    keys = list(map(heading_key, sheet.headings))
    keys[sheet.file_column] = ""
    named = [at for at, key in enumerate(keys) if is_label(key)]
    label = named[0] if named else _column(keys, r"name|\w*type|object\w*|(class|label|category)id")
    corners = [at for each in _CORNERS.values() if (at := _column(keys, each)) is not None]
    if label is None or len(corners) < 4:
        raise FalconetError(
            f"{sheet.path}: expected the headings filename, class, xmin, ymin, xmax and ymax"
        )
    height, width = (_column(keys, rf"(im(age|g)?)?{side}(px)?") for side in ("height", "width"))
    difficult, crowd = (
        [False] * len(sheet.rows) if (at := _column(keys, name)) is None else flags_in(sheet, at)
        for name in ("(is)?difficult", "(is)?crowd")
    )
    return _Columns(label, corners, height, width, difficult, crowd)


def _column(keys: Sequence[str], pattern: str) -> int | None:
    return next((at for at, key in enumerate(keys) if re.fullmatch(f"({pattern})(px)?", key)), None)


def _marks(sheet: Sheet, columns: _Columns, rows: Sequence[int]) -> Marks:
    boxes, labels, kept, sizes = [], [], [], set()
    for row in rows:
        cells = sheet.rows[row]
        if columns.height is not None and columns.width is not None:
            sizes.add(recorded_size(cells[columns.height], cells[columns.width]))
        label, corners = tidy_name(cells[columns.label]), [cells[at] for at in columns.corners]
        if not label and set(corners) <= {"", "0"}:  # A photo with no objects.
            continue
        try:
            boxes.append(list(map(to_number, corners, _CORNERS)))
        except ValueError as error:
            raise sheet.mistake(row, str(error)) from None
        if not label:
            raise sheet.mistake(row, "there is a box but no class")
        labels.append(label)
        kept.append(row)
    # Some tools give each box's own width and height under these headings.
    sizes -= {None, *((y2 - y1, x2 - x1) for x1, y1, x2, y2 in boxes if x1 or y1)}
    return Marks(
        sheet.path,
        boxes,
        labels,
        sizes.pop() if len(sizes) == 1 else None,
        difficult=[columns.difficult[row] for row in kept],
        crowd=[columns.crowd[row] for row in kept],
    )
