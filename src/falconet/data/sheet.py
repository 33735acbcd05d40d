"""A CSV file about photos as spreadsheets save it: the separator, the header and the rows."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from falconet.errors import FalconetError
from falconet.vision.sources import is_image_name

MAX_BYTES = 200_000_000
_LONGEST_PREAMBLE = 30
# Best first: a column named "id" holds the file names only when no other does.
_FILE_HEADINGS = (
    re.compile(r"((image|img|photo|picture)?(file|file(name|path)|path|name)|fname)s?(?<!^name)"),
    re.compile(r"(image|img|photo|picture)(s|id)?"),
    re.compile(r"name|id"),
)

Row = tuple[int, list[str]]


class NotLabelsError(FalconetError):
    """A file that is not a table of photos and their labels."""


@dataclass(frozen=True)
class Sheet:
    """Rows are as wide as `headings`, which are blank where the file has none."""

    path: Path
    headings: list[str]
    lines: list[int]
    rows: list[list[str]]
    file_column: int

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def mistake(self, row: int, problem: str) -> FalconetError:
        return FalconetError(f"{self.path}, line {self.lines[row]}: {problem}")


def heading_key(heading: str) -> str:
    """The same for "File Name", "file_name" and "filename"."""
    return re.sub(r"[\W_]", "", heading).casefold()


def read_sheet(path: Path) -> Sheet:
    try:
        text = read_text(path)
    except NotLabelsError as error:
        raise NotLabelsError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    starts = {mark: _start(list(islice(_rows(text, mark), _LONGEST_PREAMBLE))) for mark in ",;\t|"}
    found = [(mark, start) for mark, start in starts.items() if start]
    if not found:
        raise NotLabelsError(
            f"{path}: expected a column of file names and one of labels, under headings such as "
            "'filename' and 'label'"
        )
    # A separator within a cell can also cut out a file name, but never gives as many headings.
    mark, (first_line, headings, file_column) = max(found, key=lambda each: len(each[1][1]))
    body = [
        (line, cells)
        for line, cells in _rows(text, mark, strict=path)
        if line >= first_line and cells != headings
    ]
    if not body:
        raise NotLabelsError(f"{path}: there are no rows under the headings")
    width = max(len(headings), *(len(cells) for _, cells in body))
    headings, *rows = (x + [""] * (width - len(x)) for x in (headings, *(x for _, x in body)))
    return Sheet(path, headings, [line for line, _ in body], rows, file_column)


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise FalconetError(f"{path} is over {limit // 10**6:,} MB, too large for labels")
        return path.read_bytes()
    except OSError as error:
        raise FalconetError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise NotLabelsError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def _rows(text: str, separator: str, strict: Path | None = None) -> Iterator[Row]:
    """Rows that hold something, by line. With `strict`, a broken one is that file's error."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [_clean(cell) for cell in row]
            if strict and reader.line_num > line and _swallowed_rows(row, separator):
                raise csv.Error("a quotation mark is never closed")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise FalconetError(f"{strict}, line {line}: {error}") from None


def _swallowed_rows(cells: list[str], separator: str) -> bool:
    later_lines = (line for cell in cells for line in cell.splitlines()[1:] if separator in line)
    return any(is_image_name(part) for line in later_lines for part in line.split(separator))


def _clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b\x1a\x00").strip()


def _start(rows: list[Row]) -> tuple[int, list[str], int] | None:
    """The first line of data, the headings and the column of file names. Titles are passed over."""
    wide = [(line, cells) for line, cells in rows if len(cells) > 1]
    headers = [(line, cells) for line, cells in wide if sum(map(bool, cells)) > 1]
    for line, cells in wide:
        if photos := [index for index, cell in enumerate(cells) if is_image_name(cell)]:
            above = [(at, each) for at, each in headers if at < line]
            named = [(at, each) for at, each in above if _file_heading(each) is not None]
            at, headings = (named or above or [(line - 1, [])])[-1]
            column = _file_heading(headings)
            return at + 1, headings, column if column in photos else photos[0]
    for line, cells in headers:  # The names have no extensions.
        if (column := _file_heading(cells)) is not None:
            return line + 1, cells, column
    return None


def _file_heading(cells: list[str]) -> int | None:
    keys = [heading_key(cell) for cell in cells]
    columns = (at for each in _FILE_HEADINGS for at, key in enumerate(keys) if each.fullmatch(key))
    return next(columns, None)


def tidy_name(name: str) -> str:
    """A class name with ordinary single spaces, and accents composed as everywhere but macOS."""
    return unicodedata.normalize("NFC", " ".join(name.split()))
