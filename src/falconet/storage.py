"""Where Falconet keeps its cache, and how it writes a file without ever leaving half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    return Path(os.environ.get("FALCONET_CACHE") or platformdirs.user_cache_path("falconet"))


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give a draft path to write to. It replaces `path` if, and only if, the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".falconet-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
