"""Puts an export's files into the user's folder: all of them or none, and over none of theirs."""

import hashlib
import json
import os
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from falconet.errors import FalconetError

# Lists the files that exports wrote here, so that a later one can tell them from the user's.
RECORD = ".falconet-export.json"
# Files that an app may well have its own of. The export works whatever these are called.
_ACCESSORIES = ("README.md", "CMakeLists.txt", "example.c", "index.html", "package.json")


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be made or written, before any time is spent."""
    nearest = next(x for x in (folder, *folder.absolute().parents) if os.path.lexists(x))
    if not nearest.is_dir():
        raise FalconetError(f"the output must be a folder, but {nearest} is a file")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise FalconetError(f"{nearest} cannot be written to")


def deliver(built: Path, folder: Path) -> list[str]:
    """Copy the files of `built` into `folder`, and give the names that they have there."""
    record = _read_record(folder)
    places: dict[str, Path] = {}
    for source in sorted(built.iterdir()):
        name, digest = source.name, _digest(source)
        if name in _ACCESSORIES and _is_users(folder / name, digest, record):
            name = f"{source.stem}.falconet{source.suffix}"
            warnings.warn(
                f"{folder / source.name} is yours, so the new one is {name}", stacklevel=1
            )
        if _is_users(folder / name, digest, record):
            raise FalconetError(
                f"{folder / name} is not as an earlier export left it, so it is not replaced: "
                "move it away, or give another folder or name"
            )
        places[name], record[name] = source, digest

    made = [x for x in (folder, *folder.parents) if not x.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".falconet-", dir=folder) as drafts:
            # Only the renames are left once all is copied, and they need no room.
            for name, source in places.items():
                shutil.copy(source, Path(drafts, name))
            Path(drafts, RECORD).write_text(json.dumps(record, indent=1) + "\n")
            for name in (*places, RECORD):
                Path(drafts, name).replace(folder / name)
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.rmdir()
        raise
    return list(places)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_users(path: Path, digest: str, record: dict[str, str]) -> bool:
    if not os.path.lexists(path):
        return False
    return not path.is_file() or _digest(path) not in (digest, record.get(path.name))


def _read_record(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / RECORD).read_bytes()))
    return {}
