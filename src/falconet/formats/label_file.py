"""Reads a list of class names, in the forms that models are published with."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from falconet.errors import FalconetError

MAX_BYTES = 16_000_000
_INDEX_FIRST = re.compile(
    r"\"?(?P<index>\d{1,9})\"?(?:\s*(?P<mark>[:,;=\t]|[.)-]\s)|\s)\s*(?P<name>.+)"
)
_INDEX_LAST = re.compile(r"(?P<name>.+)(?P<mark>[:,;=\t])\s*\"?(?P<index>\d{1,9})\"?")
_WORDNET_ID = re.compile(r"(n\d{8})(?:[\s:,;]+(.*))?")


@dataclass(frozen=True)
class Labels:
    """`ids` are WordNet ids, or empty. Where a line holds an id alone, that is its name too."""

    names: tuple[str, ...]
    ids: tuple[str, ...]


def read_labels(path: Path) -> Labels:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 10**6} MB, too large for class names")
        text = data.decode(json.detect_encoding(data)).replace("\xa0", " ").strip()
        is_data = path.suffix.lower() == ".json" or re.match(r"""\{|\[\s*["'\[{]""", text)
        return split_ids(_from_data(_parse_data(text)) if is_data else _from_lines(text))
    except OSError as error:
        raise FalconetError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FalconetError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except ValueError as error:
        raise FalconetError(f"{path}: {error}") from None


def split_ids(entries: Sequence[str]) -> Labels:
    """Separate the WordNet ids from entries such as "n01440764 tench, Tinca tinca"."""
    found = [_WORDNET_ID.fullmatch(entry) for entry in entries]
    names = (
        _unquoted(match[2] or match[1]) if match else entry
        for entry, match in zip(entries, found, strict=True)
    )
    ids = tuple(match[1] if match else "" for match in found)
    return Labels(tuple(names), ids if any(ids) else ())


def _unquoted(text: str) -> str:
    """Spreadsheets quote a name that holds a comma."""
    text = text.strip()
    is_quoted = (
        len(text) > 2 and text[0] == text[-1] == '"' and '"' not in text[1:-1].replace('""', "")
    )
    return text[1:-1].replace('""', '"') if is_quoted else text


def _in_order(pairs: Sequence[tuple[int, str]]) -> list[str]:
    """Names by their indices, which count from 0 or from 1."""
    pairs = sorted(pairs)
    first = 1 if pairs and pairs[0][0] == 1 else 0
    for expected, (index, name) in enumerate(pairs, start=first):
        if index != expected:
            fault = f"{index} is used twice" if index < expected else f"{expected} is missing"
            raise ValueError(f"its classes are numbered, but {fault} (see {name[:60]!r})")
    return [name for _, name in pairs]


def _from_lines(text: str) -> list[str]:
    lines = [line for raw in text.splitlines() if (line := raw.strip(" \t,;\ufeff\x1a"))]
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        found = [pattern.fullmatch(line) for line in lines]
        has_heading = len(found) > 2 and not found[0] and re.search("[,;:\t]", lines[0])
        rows = [match for match in found[1 if has_heading else 0 :] if match]
        if not rows or len(rows) != len(lines) - bool(has_heading):
            continue
        pairs = [(int(row["index"]), _unquoted(row["name"])) for row in rows]
        # With only a space after it, a number may be part of the name, as in "5 euro".
        is_marked = all(row["mark"] and not row["name"][0].isdigit() for row in rows)
        indices, names = sorted(index for index, _ in pairs), {name for _, name in pairs}
        counts = indices[0] <= 1 and indices == list(range(indices[0], indices[0] + len(pairs)))
        if is_marked or (counts and len(names) > len(pairs) / 2):
            return _in_order(pairs)
    return [_unquoted(line) for line in lines]


def _parse_data(text: str) -> object:
    """JSON, or the same written as a Python literal."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"it is not valid JSON: {error}") from None


def _from_data(data: object) -> list[str]:
    if isinstance(data, list):
        return [_name(item) for item in data]
    if not isinstance(data, dict):
        raise ValueError("it holds neither a list of class names nor a map of them")
    for key in ("id2label", "labels", "names", "classes"):
        if isinstance(inner := data.get(key), list | dict):
            return _from_data(inner)
    if all(type(value) is int for value in data.values()):
        return _in_order([(index, _name(name)) for name, index in data.items()])
    if all(str(key).isdecimal() for key in data):
        return _in_order([(int(index), _name(name)) for index, name in data.items()])
    if all(_WORDNET_ID.fullmatch(str(key)) for key in data):
        return [f"{key} {_name(name)}" for key, name in data.items()]
    raise ValueError("its map is neither from indices to class names nor from names to indices")


def _name(item: object) -> str:
    match item:
        case str() | int():
            return str(item).strip()
        case [str(key), str(name)] if _WORDNET_ID.fullmatch(key):
            return f"{key} {name}"
    raise ValueError(f"{repr(item)[:60]} is not a class name")
