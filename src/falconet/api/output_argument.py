"""The arguments that say where a command writes its model or its report."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from falconet.errors import FalconetError
from falconet.vision.sources import user_path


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


def report_path(report: str | os.PathLike[str], models: Iterable[object]) -> Path:
    """Where to write a page. Only an HTML file is ever replaced."""
    path = user_path(report)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise FalconetError(f"the report must be a file whose name ends in .html, not {path}")
    for model in models:
        with suppress(OSError):
            if isinstance(model, str | os.PathLike) and path.samefile(user_path(model)):
                raise FalconetError(f"{path} is a model that is read: give the report another name")
    return path


def results_path(results: str | os.PathLike[str]) -> Path:
    """Where to write COCO results. Only earlier results are replaced, and so never labels."""
    path = user_path(results)
    if path.suffix.lower() != ".json" or path.is_dir():
        raise FalconetError(f"the results must be a file whose name ends in .json, not {path}")
    with suppress(OSError), path.open("rb") as file:
        if not re.match(rb'$|\[\]|\[\{"image_id": ', file.read(20)):
            raise FalconetError(f"{path} holds something else: give the results another name")
    return path


def check_replaceable(path: Path, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise FalconetError(f"{path} exists: give -o another name, or replace it with --force")
