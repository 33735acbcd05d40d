"""The cache of zoo models that have been converted or quantised."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from falconet.errors import FalconetError
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import ModelSpec
from falconet.storage import cache_directory


def cached(name: str, key: object, make: Callable[[], ModelSpec]) -> ModelSpec:
    """The model that `make` gives, kept for as long as the repr of `key` stays the same.

    A cache that is damaged, full or read-only costs time, and never the model.
    """
    folder = cache_directory() / "models"
    path = folder / f"{name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.falconet"
    with suppress(FalconetError):
        return read_model(path)
    spec = make()
    with suppress(FalconetError, OSError):
        write_model(spec, path)
        for outdated in set(folder.glob(f"{name}.*.falconet")) - {path}:
            outdated.unlink()
    return spec
