"""What a table's columns say about each photo: its split and its labels."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from falconet.data.records import role
from falconet.data.sheet import NotLabelsError, Sheet, heading_key, tidy_name

_SPLIT = re.compile(r"(data)?split|partition")
_MAYBE_SPLIT = re.compile(r"(data|sub)?set|usage|phase|stage|fold|")
_IS_VALIDATION = re.compile(r"isval(id|idation)?")
_LABEL = re.compile(r"(label|class|category|tag|target|attribute)(name)?\d*")
_LABELS = re.compile(r"labels|classes|categories|tags|targets|attributes")
_COUNTER = re.compile(r"|id|index|no|row|unnamed\d+")
_YES = re.compile(r"\+?1([.,]0*)?(e\+?0+)?|true|yes|y|x|wahr|vrai", re.IGNORECASE)
_NO = re.compile(r"(0|-1)([.,]0*)?(e\+?0+)?|false|no|n|falsch|faux|", re.IGNORECASE)
_RARELY = 0.05


@dataclass(frozen=True)
class Labels:
    """`rows` holds None where a row is not labelled. `columns` are the 0/1 columns, if any."""

    rows: Sequence[tuple[str, ...] | None]
    columns: tuple[str, ...] = ()


def read_columns(sheet: Sheet, guess: bool) -> tuple[list[str | None], Labels]:
    """Each row's split and labels. With `guess`, a lone column of any name holds the labels."""
    others = [at for at in range(len(sheet.headings)) if at != sheet.file_column]
    for at in others:
        if splits := splits_in(sheet, at):
            return splits, _labels(sheet, [each for each in others if each != at], guess)
    return [None] * len(sheet.rows), _labels(sheet, others, guess)


def splits_in(sheet: Sheet, at: int) -> list[str | None]:
    """Each row's split, or nothing if this column holds something else."""
    key, cells = heading_key(sheet.headings[at]), sheet.column(at)
    if is_label(key):
        return []
    if _IS_VALIDATION.fullmatch(key) and any(is_label(each) for each in sheet.headings):
        return ["val" if flag else "train" for flag in flags_in(sheet, at)]
    known = [role(cell) or ("val" if cell.lower() == "dev" else None) for cell in cells]
    # In a column of another name, "train" may be a class, and "valid" too.
    mostly = 2 * sum(map(bool, known)) > sum(map(bool, cells))
    if not (_SPLIT.fullmatch(key) or (mostly and (_MAYBE_SPLIT.fullmatch(key) or _both(known)))):
        return []
    for row, cell in enumerate(cells):
        if cell and not known[row]:
            raise sheet.mistake(row, f"the split is {cell[:60]!r}, but must be train, val or test")
    return known


def _both(splits: list[str | None]) -> bool:
    return "train" in splits and len(set(splits) - {None}) > 1


def is_label(heading: str) -> bool:
    return any(each.fullmatch(heading_key(heading)) for each in (_LABEL, _LABELS))


def _labels(sheet: Sheet, candidates: list[int], guess: bool) -> Labels:
    headings = sheet.headings
    filled = [at for at in candidates if any(sheet.column(at))]
    flags = [at for at in filled if _looks_like_flags(sheet, at)]
    named = [at for at in filled if is_label(headings[at])]
    # "tag" or "target" among 0/1 columns is one more attribute.
    if named and not (len(flags) > 1 and set(named) <= set(flags)):
        # Labels typed with bare commas spill into the nameless columns at the end.
        spilled = [at for at in filled if at > named[-1] and not any(headings[named[-1] + 1 :])]
        return _from_names(sheet, _distinct(sheet, named) + spilled)
    rest = [at for at in filled if not _COUNTER.fullmatch(heading_key(headings[at]))]
    if flags:
        labels = _from_flags(sheet, flags)
        if unused := ", ".join(repr(headings[at]) for at in rest if at not in flags):
            warnings.warn(
                f"{sheet.path}: the labels are its 0/1 columns, and not {unused}: "
                "to use another column instead, name it 'label'",
                stacklevel=1,
            )
        return labels
    if guess and filled and not any(headings):
        if len(filled) > 1 and all(_is_flag(x) for at in filled for x in sheet.column(at)):
            raise NotLabelsError(f"{sheet.path}: add a first row that names the 0/1 columns")
        return _from_names(sheet, filled)
    if guess and len(rest) == 1:
        return _from_names(sheet, rest)
    if empty := [each for each in headings if is_label(each)]:
        raise NotLabelsError(f"{sheet.path}: the column {empty[0]!r} is empty")
    found = ", ".join(repr(each[:30]) for each in headings[:8] if each)
    raise NotLabelsError(
        f"{sheet.path}: no labels under the headings {found}: "
        "name their column 'label', or give a column of 0 and 1 for each attribute"
    )


def _distinct(sheet: Sheet, named: list[int]) -> list[int]:
    """Columns such as "label 1" and "label 2" add up. Others must say the same thing."""
    if len({heading_key(sheet.headings[at]).rstrip("0123456789") for at in named}) == 1:
        return named
    columns = [sheet.column(at) for at in named]
    if {len(set(each)) for each in columns} != {len(set(zip(*columns, strict=True)))}:
        names = " and ".join(repr(sheet.headings[at]) for at in named)
        raise NotLabelsError(f"{sheet.path}: {names} could each hold the labels: rename one")
    return [min(named, key=lambda at: all(cell.isdecimal() for cell in sheet.column(at) if cell))]


def _from_names(sheet: Sheet, columns: list[int]) -> Labels:
    cells = {cell for at in columns for cell in sheet.column(at) if cell}
    separator = _separator(cells, heading_key(sheet.headings[columns[0]]))

    def names(row: list[str]) -> tuple[str, ...]:
        pieces = (piece for at in columns for piece in _pieces(row[at], separator))
        return tuple(dict.fromkeys(pieces))

    rows = [names(row) for row in sheet.rows]
    several = [row for row, each in enumerate(rows) if len(each) > 1]
    if several and len(several) < _RARELY * len(rows):  # Perhaps a slip, and it changes the task.
        slip = sheet.mistake(several[0], "this row has several labels, so the data is multi-label")
        warnings.warn(str(slip), stacklevel=1)
    return Labels(rows)


def _pieces(cell: str, separator: str) -> list[str]:
    if listed := re.fullmatch(r"\[\s*(['\"].*['\"])?\s*\]", cell):  # As pandas saves a list.
        pieces = [each.strip().strip("'\"") for each in (listed[1] or "").split(",")]
    else:
        pieces = re.split(separator, cell)
    return list(filter(None, map(tidy_name, pieces)))


def _separator(cells: set[str], heading: str) -> str:
    """Commas and spaces also occur within names, so they divide only what is seen to recombine."""
    plural = _LABELS.fullmatch(heading)
    sure = r"[;|\r\n]" if plural else "[;|]"
    if any(re.search(sure, cell) for cell in cells):
        return sure
    if any("," in cell for cell in cells):
        pieces = [each for cell in cells for each in _pieces(cell, ",")]
        return "," if plural or len(set(pieces)) <= 0.8 * len(pieces) else sure
    uses = [word for cell in cells for word in cell.split()]
    words = set(uses)
    combine = words <= cells or len(cells) > len(words)
    return r"\s" if (plural and combine) or (heading == "tags" and len(words) < len(uses)) else sure


def _is_flag(cell: str) -> bool:
    return bool(_YES.fullmatch(cell) or _NO.fullmatch(cell))


def _looks_like_flags(sheet: Sheet, at: int) -> bool:
    """A stray value does not hide such a column: it is reported when the column is read."""
    cells = list(filter(None, sheet.column(at)))
    strays = [cell for cell in cells if not _is_flag(cell)]
    is_named = not _COUNTER.fullmatch(heading_key(sheet.headings[at]))
    return is_named and len(strays) <= len(cells) // 4


def flags_in(sheet: Sheet, at: int) -> list[bool]:
    cells = sheet.column(at)
    for row, cell in enumerate(cells):
        if not _is_flag(cell):
            raise sheet.mistake(row, f"{sheet.headings[at]} is {cell[:60]!r}, but must be 0 or 1")
    return [bool(_YES.fullmatch(cell)) for cell in cells]


def _from_flags(sheet: Sheet, columns: list[int]) -> Labels:
    names = tuple(tidy_name(sheet.headings[at]) for at in columns)
    if twice := [name for name in names if names.count(name) > 1]:
        raise NotLabelsError(f"{sheet.path}: two columns are named {twice[0]!r}")
    flags = list(zip(*(flags_in(sheet, at) for at in columns), strict=True))
    # Where only the ones are marked, a blank means no. Beside zeros, it means not yet labelled.
    has_zeros = [any(x and _NO.fullmatch(x) for x in sheet.column(at)) for at in columns]
    rows: list[tuple[str, ...] | None] = []
    for row, cells in enumerate(sheet.rows):
        gaps = [at for at, zeros in zip(columns, has_zeros, strict=True) if zeros and not cells[at]]
        if gaps and any(cells[at] for at in columns):
            raise sheet.mistake(row, f"{sheet.headings[gaps[0]]} is blank, but must be 0 or 1")
        present = tuple(name for name, flag in zip(names, flags[row], strict=True) if flag)
        rows.append(None if gaps else present)
    return Labels(rows, names)
