"""Data sets whose labels are in CSV files."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from falconet.data.columns import read_columns
from falconet.data.folders import has_class_folders, split_folders
from falconet.data.photo_names import PhotoFinder
from falconet.data.records import DataSet, Sample, role
from falconet.data.sheet import NotLabelsError, read_sheet
from falconet.errors import FalconetError
from falconet.vision.sources import is_image_name

_SUFFIXES = (".csv", ".tsv")


@dataclass(frozen=True)
class _Row:
    path: Path
    split: str | None
    labels: tuple[str, ...] | None


@dataclass(frozen=True)
class _Table:
    path: Path
    rows: list[_Row]
    columns: tuple[str, ...]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def read_table(path: Path) -> DataSet:
    return _combine(path, [_read(path, None, guess=True)])


def tables_in(root: Path) -> DataSet | None:
    """The data set that a folder's tables describe: one table, or one for each split."""
    files = table_files(root)
    if files and has_class_folders(root):
        for path, split in files.items():
            with suppress(FalconetError):
                _read(path, split, guess=False)
                hint = f"the labels are the folders' names: to use {path}, give that as the data"
                warnings.warn(hint, stacklevel=1)
                break
        return None
    tables = []
    for path, split in files.items():
        with suppress(NotLabelsError):
            tables.append(_read(path, split, guess=False))
    tables = [table for table in tables if files[table.path]] or tables
    if len({files[table.path] for table in tables}) < len(tables):
        names = ", ".join(table.path.name for table in tables)
        raise FalconetError(f"{root} has several tables of labels ({names}): give the one to use")
    return _combine(root, tables) if tables else None


def table_files(root: Path) -> dict[Path, str | None]:
    """The tables that could label a folder, each with the split that it would be for."""
    return {
        path: role(folder.name) if folder != root else _split_in_name(path)
        for folder in (root, *split_folders(root))
        for path in sorted(folder.glob("[!.~]*"))
        if is_table(path)
    }


def classes_in(path: Path) -> set[str]:
    """The classes that a table names, or none if it is no table of labels."""
    with suppress(FalconetError), warnings.catch_warnings(action="ignore"):
        labels = read_columns(read_sheet(path), guess=False)[1]
        return {name for row in labels.rows for name in row or ()}
    return set()


def _split_in_name(path: Path) -> str | None:
    splits = set(map(role, re.split(r"[\W_]+", path.stem))) - {None}
    return splits.pop() if len(splits) == 1 else None


def _read(path: Path, split: str | None, guess: bool) -> _Table:
    sheet = read_sheet(path)
    splits, labels = read_columns(sheet, guess)
    finder, rows = PhotoFinder(path.parent), []
    for row, name in enumerate(sheet.column(sheet.file_column)):
        if not name and labels.rows[row]:
            raise sheet.mistake(row, "there is a label but no file name")
        photo, *others = finder.find(name, splits[row] or split or _split_in_name(path))
        if others:
            raise sheet.mistake(row, f"{name} could be {photo} or {others[0]}: give its path")
        if labels.rows[row] or is_image_name(photo.name):  # Anything else is a note or a footer.
            rows.append(_Row(photo, splits[row] or split, labels.rows[row]))
    if not any(splits) and not split:
        rows = _split_by_folder(rows, path.parent)
    return _Table(path, rows, labels.columns)


def _split_by_folder(rows: list[_Row], root: Path) -> list[_Row]:
    """Without a split column, photos under train/, val/ and test/ belong to those splits."""

    def split(row: _Row) -> str | None:
        folders = row.path.relative_to(root).parts[:-1] if row.path.is_relative_to(root) else ()
        roles = [role(name) for name in folders if name not in (row.labels or ())]
        return "test" if "test" in roles else next(filter(None, roles), None)

    return [_Row(row.path, split(row), row.labels) for row in rows]


def _combine(source: Path, tables: Sequence[_Table]) -> DataSet:
    """A photo that has several rows has all of their labels."""
    columns = tuple(dict.fromkeys(name for table in tables for name in table.columns))
    rows = [row for table in tables for row in table.rows]
    is_divided = any(row.split for row in rows)
    several = bool(columns) or any(len(row.labels or ()) > 1 for row in rows)
    photos: dict[tuple[str | None, Path], tuple[str, ...] | None] = {}
    for row in rows:
        key = (row.split or ("train" if is_divided else None), row.path)
        if (earlier := photos.get(key)) is None:
            photos[key] = row.labels
            continue
        labels = photos[key] = tuple(dict.fromkeys(earlier + (row.labels or ())))
        if len(labels) > 1 and not several:
            several = True
            warnings.warn(
                f"{source} is read as multi-label, since {row.path} has rows for both "
                f"{labels[0]!r} and {labels[1]!r}",
                stacklevel=1,
            )
    splits: dict[str | None, list[Sample]] = {}
    for (split, path), names in sorted(photos.items(), key=lambda item: item[0][1]):
        label = names[0] if names else None
        sample = Sample(path, attributes=names) if several else Sample(path, label)
        splits.setdefault(split, []).append(sample)
    return DataSet(source, {name: each.copy for name, each in splits.items()}, columns)
