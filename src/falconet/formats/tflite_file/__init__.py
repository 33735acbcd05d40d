"""Reads TFLite files. The `tflite` package is only their schema."""

from importlib.util import find_spec
from pathlib import Path

from falconet.errors import MissingExtraError
from falconet.graph import ModelSpec


def read_tflite(path: Path | str, imgsz: int | tuple[int, int] | None = None) -> ModelSpec:
    """The file's network, without preprocessing. `imgsz` sets the input's height and width."""
    if find_spec("tflite") is None:
        raise MissingExtraError("Reading a TFLite file", "tflite")
    from falconet.formats.tflite_file.reader import read

    return read(Path(path), imgsz)
