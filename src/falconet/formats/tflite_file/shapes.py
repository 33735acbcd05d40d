"""Rules for TFLite's operations on shapes, constants and the order of values."""

import numpy as np

from falconet.formats.importing import arrange
from falconet.formats.importing.network import supported
from falconet.formats.importing.program import Call, Rule, moves
from falconet.formats.importing.views import Operand
from falconet.graph import Array


def _reshape(call: Call) -> Operand:
    shape = call.integers(1) if call.has(1) and call[1].ndim == 1 else call.option("NewShape")
    return arrange.reshape(call[0], call.program.for_one_image(call[0], shape))


def _pack(call: Call) -> Operand:
    axis = call.option("Axis", 0)
    return arrange.concat(call.net, [arrange.unsqueeze(x, [axis]) for x in call.operands], axis)


def _unpack(call: Call) -> tuple[Operand, ...]:
    axis = call.option("Axis", 0)
    parts = arrange.split(call.net, call[0], axis, [1] * len(call.operation.outputs))
    return tuple(arrange.squeeze(part, [axis]) for part in parts)


def _split(call: Call) -> tuple[Operand, ...]:
    (axis,), x, count = call.integers(0), call[1], len(call.operation.outputs)
    return tuple(arrange.split(call.net, x, axis, [x.shape[axis] // count] * count))


def _split_by_sizes(call: Call) -> tuple[Operand, ...]:
    x, sizes, (axis,) = call[0], call.integers(1), call.integers(2)
    rest = x.shape[axis] - sum(sizes) - 1
    return tuple(arrange.split(call.net, x, axis, [rest if size == -1 else size for size in sizes]))


def _slice(call: Call) -> Operand:
    x = call[0]
    for axis, (start, size) in enumerate(zip(call.integers(1), call.integers(2), strict=True)):
        x = arrange.slice_axis(call.net, x, axis, slice(start, None if size < 0 else start + size))
    return x


def _strided_slice(call: Call) -> Operand:
    """A NumPy index. Bit i of each mask says what kind its item i is."""
    x, axis = call[0], 0
    items = list(zip(call.integers(1), call.integers(2), call.integers(3), strict=True))

    def marked(mask: str, item: int) -> bool:
        return bool(call.option(mask, 0) >> item & 1)

    for item, (start, stop, step) in enumerate(items):
        if marked("EllipsisMask", item):
            later = range(item + 1, len(items))
            axis = x.ndim - sum(not marked("NewAxisMask", each) for each in later)
        elif marked("NewAxisMask", item):
            x, axis = arrange.unsqueeze(x, [axis]), axis + 1
        elif marked("ShrinkAxisMask", item):
            x = arrange.gather(
                call.net, x, np.array(0 if marked("BeginMask", item) else start), axis
            )
        else:
            stop += start if call.option("Offset") else 0
            part = slice(
                None if marked("BeginMask", item) else start,
                None if marked("EndMask", item) else stop,
                step,
            )
            x, axis = arrange.slice_axis(call.net, x, axis, part), axis + 1
    return x


def _reverse(call: Call) -> Operand:
    x = call[0]
    for axis in call.integers(1):
        x = arrange.slice_axis(call.net, x, axis, slice(None, None, -1))
    return x


def _gather(call: Call) -> Operand:
    supported(not call.option("BatchDims"), "with batch dimensions")
    return arrange.gather(call.net, call[0], call.constant(1), call.option("Axis", 0))


def _pad(call: Call) -> Operand:
    widths, value = call.integers(1), call.number(2) if call.has(2) else 0.0
    return arrange.pad(call.net, call[0], widths[::2], widths[1::2], value=value)


def _mirror_pad(call: Call) -> Operand:
    widths, repeats_edge = call.integers(1), call.option("Mode")
    return arrange.pad(
        call.net, call[0], widths[::2], widths[1::2], "symmetric" if repeats_edge else "reflect"
    )


def _range(call: Call) -> Array:
    return arrange.progression(call.net, *(call.constant(index) for index in range(3)))


RULES: dict[str, Rule] = {
    "BROADCAST_TO": lambda call: arrange.expand(call.net, call[0], call.integers(1)),
    "CAST": lambda call: arrange.cast(call.net, call[0], call.option("output_type")),
    "CONCATENATION": lambda call: arrange.concat(call.net, call.operands, call.option("Axis", 0)),
    "DEQUANTIZE": lambda call: call.value(0),
    "EXPAND_DIMS": moves(lambda call: arrange.unsqueeze(call[0], call.integers(1))),
    "GATHER": _gather,
    "GATHER_ND": lambda call: arrange.gather_leading(call.net, call[0], call.constant(1)),
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "QUANTIZE": lambda call: call.value(0),
    "RANK": lambda call: np.array(len(call.shape(0))),
    "RESHAPE": moves(_reshape),
    "REVERSE_V2": _reverse,
    "SHAPE": lambda call: np.array(call.shape(0), np.int64),
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "SQUEEZE": moves(lambda call: arrange.squeeze(call[0], call.option("SqueezeDims", ()))),
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda call: arrange.tile(call.net, call[0], call.integers(1)),
    "TRANSPOSE": moves(lambda call: arrange.transpose(call.net, call[0], call.integers(1))),
    "UNPACK": _unpack,
}
FOLDS: dict[str, Rule] = {
    "BROADCAST_ARGS": lambda call: np.array(
        np.broadcast_shapes(call.integers(0), call.integers(1))
    ),
    "FILL": lambda call: np.broadcast_to(call.constant(1), call.integers(0)),
    "RANGE": _range,
}
