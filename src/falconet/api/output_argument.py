"""The OUT argument of the commands that write a model."""

import os
from contextlib import suppress
from pathlib import Path

from falconet.errors import FalconetError


def output_path(output: str | os.PathLike[str], *inputs: object) -> Path:
    """Where to write. Only a model file is ever replaced, and never one of the `inputs`."""
    path = Path(os.path.expanduser(output))  # noqa: PTH111 (pathlib's raises for an unknown user)
    if path.suffix.lower() != ".falconet" or os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise FalconetError(f"the output must be a file whose name ends in .falconet, not {path}")
    for source in inputs:
        with suppress(OSError):
            if isinstance(source, str | os.PathLike) and path.samefile(os.path.expanduser(source)):  # noqa: PTH111
                raise FalconetError(f"{path} is an input too: give -o another name")
    return path
