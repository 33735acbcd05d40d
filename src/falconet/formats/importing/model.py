"""The first and last steps of an import: the input's shape, and the finished model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from falconet.errors import FalconetError, GraphError
from falconet.formats.importing.network import NCHW, NHWC, Network
from falconet.formats.importing.program import MALFORMED, Coded, Operation, Stepped, Value, one_line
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


def rearranges_input(operations: Sequence[Operation], name: str) -> bool:
    """Whether the input is transposed or reshaped on its way to the first convolution or pool."""
    rearranged = {name: False}
    for operation in operations:
        if sources := [rearranged[each] for each in operation.inputs if each in rearranged]:
            kind = operation.kind.lower()
            if "conv" in kind or "pool" in kind:
                return any(sources)
            moved = any(sources) or kind in ("transpose", "reshape")
            rearranged |= dict.fromkeys(filter(None, operation.outputs), moved)
    return False


def _image_axes(shape: Sequence[int | None], usual: Layout, rearranged: bool) -> list[int]:
    """The axes of the channels, rows and columns, or none if this is no image."""
    if len(shape) == 3:
        return [0, 1, 2] if shape[0] == 3 else [2, 0, 1] if shape[2] == 3 else []
    if len(shape) != 4:
        return []
    other = NHWC if usual == NCHW else NCHW
    is_photo = [shape[1 if each == NCHW else 3] in _PHOTO_CHANNELS for each in (usual, other)]
    return [axis for axis in (other if rearranged and is_photo == [False, True] else usual) if axis]


def input_geometry(
    declared: Sequence[int | None], imgsz: ImageSize, usual: Layout, rearranged: bool
) -> tuple[Shape, Layout]:
    """The input's shape for one image, and its layout. None in `declared` is a dynamic size.

    A model ported from the other convention has its input `rearranged` into the `usual` layout.
    """
    shape = list(declared)
    layout: Layout = tuple(range(1, len(shape)))
    if axes := _image_axes(shape, usual, rearranged):
        (channels, rows, columns), layout = axes, tuple(axes)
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
