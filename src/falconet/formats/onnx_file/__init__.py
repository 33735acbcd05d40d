"""Reads ONNX files. The `onnx` package only parses them."""

from importlib.util import find_spec
from pathlib import Path

from falconet.errors import MissingExtraError
from falconet.graph import ModelSpec


def read_onnx(path: Path | str, imgsz: int | tuple[int, int] | None = None) -> ModelSpec:
    """The file's network, without preprocessing. `imgsz` sets the input's height and width."""
    if find_spec("onnx") is None:
        raise MissingExtraError("Reading an ONNX file", "onnx")
    from falconet.formats.onnx_file.reader import read

    return read(Path(path), imgsz)
