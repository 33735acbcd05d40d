"""The first and last steps of an import: the input's shape, and the finished model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from falconet.errors import FalconetError, GraphError
from falconet.formats.importing.network import NCHW, NHWC, Network
from falconet.formats.importing.program import MALFORMED, Coded, Stepped, Value, one_line
from falconet.formats.importing.simplify import simplify
from falconet.formats.importing.views import Layout, Operand
from falconet.graph import ModelSpec, Provenance
from falconet.graph.ops import Shape, require
from falconet.graph.verifier import verify

ImageSize = int | tuple[int, int] | None
_PHOTO_CHANNELS = (1, 3, 4)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one line that names it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except OSError as error:
        raise FalconetError(f"{error.filename or path}: {error.strerror}") from None
    except MALFORMED as error:
        raise GraphError(f"{path}: {one_line(error)}") from None


def input_geometry(
    declared: Sequence[int | None], imgsz: ImageSize, usual: Layout
) -> tuple[Shape, Layout]:
    """The input's shape for one image, and its layout. None in `declared` is a dynamic size."""
    shape = list(declared)
    layout: Layout = tuple(range(1, len(shape)))
    if len(shape) in (3, 4) and (len(shape) == 4 or 3 in (shape[0], shape[2])):
        first, last = (shape[axis] in _PHOTO_CHANNELS for axis in (-3, -1))
        if len(shape) == 3:
            first, last = shape[0] == 3, shape[0] != 3
        layout = usual if first == last else NCHW if first else NHWC
        channels, rows, columns = axes = [axis + len(shape) - 4 for axis in layout if axis]
        layout = tuple(axes)
        if imgsz is not None:
            shape[rows], shape[columns] = (imgsz, imgsz) if isinstance(imgsz, int) else imgsz
        require(
            shape[rows] is not None and shape[columns] is not None,
            "its input has no fixed height and width; set them with --imgsz, such as --imgsz 224",
        )
        shape[channels] = shape[channels] or 3
    else:
        require(imgsz is None, f"--imgsz needs an image input, but this one is {tuple(declared)}")
    require(layout, f"its input of shape {tuple(declared)} has no axis beside the batch")
    if 0 not in layout:
        shape[0] = 1
    require(None not in shape, f"its input of shape {tuple(declared)} has a size that is not fixed")
    return tuple(size for size in shape if size is not None), layout


@contextmanager
def resized(declared: Sequence[int | None], shape: Shape) -> Iterator[None]:
    """If --imgsz overrode a size that the file fixes, say so beside any shape that then misfits."""
    try:
        yield
    except GraphError as error:
        changed = any(
            old not in (None, new) for old, new in zip(declared[1:], shape[1:], strict=True)
        )
        if changed and not str(error).startswith("unsupported"):
            raise GraphError(
                f"{error}. The file was exported for an input of {tuple(declared)}; "
                "leave out --imgsz, or export it again at the size you need"
            ) from None
        raise


def _real(value: Value) -> list[Operand]:
    if isinstance(value, list):
        return value
    return [
        value.real
        if isinstance(value, Coded)
        else value.values
        if isinstance(value, Stepped)
        else value
    ]


def finish(path: Path, net: Network, outputs: Sequence[Value]) -> ModelSpec:
    require(outputs, "the network has no output")
    graph = simplify(net.build([operand for value in outputs for operand in _real(value)]))
    verify(graph)
    return ModelSpec(path.stem, graph, provenance=Provenance(source=path.name))
