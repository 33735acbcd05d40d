"""Rules for ONNX's operations on shapes, constants and the order of values."""

import math

import numpy as np

from falconet.formats.importing import arrange
from falconet.formats.importing.network import supported
from falconet.formats.importing.program import Call, Rule, Value, moves
from falconet.formats.importing.views import Operand
from falconet.formats.onnx_file.parsing import numpy_type
from falconet.graph import Array


def listed(call: Call, name: str, index: int) -> list[int]:
    """Integers that were an attribute in old opsets, and are an input in new ones."""
    return call.integers(index) if call.has(index) else list(call.option(name, ()))


def _constant(call: Call) -> Array:
    ((name, value),) = (item for item in call.operation.options.items() if item[0] != "opset")
    supported("string" not in name and "sparse" not in name, f"with a {name}")
    return np.asarray(value, np.float32 if "float" in name else None)


def _constant_of_shape(call: Call) -> Array:
    return np.broadcast_to(call.option("value", np.float32(0)).reshape(()), call.integers(0))


def _range(call: Call) -> Array:
    return arrange.progression(call.net, *(call.constant(index) for index in range(3)))


def _shape(call: Call) -> Array:
    return np.array(call.shape(0)[call.option("start", 0) : call.option("end")], np.int64)


def _reshape(call: Call) -> Operand:
    x, shape = call[0], call.integers(1)
    if not call.option("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return arrange.reshape(x, call.program.for_one_image(x, shape))


def _flatten(call: Call) -> Operand:
    x, axis = call[0], call.option("axis", 1)
    return arrange.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _transpose(call: Call) -> Operand:
    return arrange.transpose(call.net, call[0], call.option("perm", range(call[0].ndim)[::-1]))


def _slice(call: Call) -> Operand:
    x, starts, ends = call[0], listed(call, "starts", 1), listed(call, "ends", 2)
    axes, steps = listed(call, "axes", 3), listed(call, "steps", 4) or [1] * len(starts)
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps, strict=True):
        x = arrange.slice_axis(call.net, x, axis, slice(*bounds))
    return x


def _chunks(size: int, each: int) -> list[int]:
    supported(size // each <= 1024, f"into {size // each} parts")
    return [min(each, size - start) for start in range(0, size, each)]


def _split(call: Call) -> tuple[Operand, ...]:
    x, axis, count = call[0], call.option("axis", 0), len(call.operation.outputs)
    sizes = listed(call, "split", 1) or _chunks(x.shape[axis], -(-x.shape[axis] // count))
    return tuple(arrange.split(call.net, x, axis, sizes))


def _split_to_sequence(call: Call) -> list[Operand]:
    x, axis, sizes = call[0], call.option("axis", 0), call.integers(1) if call.has(1) else [1]
    if not call.has(1) or call[1].ndim == 0:
        sizes = _chunks(x.shape[axis], sizes[0])
    parts = arrange.split(call.net, x, axis, sizes)
    if call.has(1) or call.option("keepdims", 1):
        return parts
    return [arrange.squeeze(part, [axis]) for part in parts]


def _sequence(call: Call) -> list[Operand]:
    if not isinstance(parts := call.values[0], list):
        raise TypeError("its input is not a sequence")
    return parts


def _concat_sequence(call: Call) -> Operand:
    parts, axis = _sequence(call), call.option("axis")
    if call.option("new_axis"):
        parts = [arrange.unsqueeze(part, [axis]) for part in parts]
    return arrange.concat(call.net, parts, axis)


def _pad(call: Call) -> Operand:
    x, pads, mode = call[0], listed(call, "pads", 1), call.option("mode", "constant")
    supported(mode in ("constant", "reflect", "edge", "wrap"), f"in the mode {mode!r}")
    before, after = [0] * x.ndim, [0] * x.ndim
    axes = listed(call, "axes", 3) or range(x.ndim)
    for axis, start, end in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = start, end
    value = call.number(2) if call.has(2) and call[2].size else call.option("value", 0.0)
    return arrange.pad(call.net, x, before, after, mode, value)


def _expand(call: Call) -> Operand:
    shape = call.integers(1)
    if len(shape) >= 3 and shape[0] == call.program.batch and call[0].shape[:1] == (1,):
        shape[0] = 1
    return arrange.expand(call.net, call[0], shape)


def _gather_nd(call: Call) -> Operand:
    supported(not call.option("batch_dims"), "with batch dimensions")
    return arrange.gather_leading(call.net, call[0], call.constant(1))


def _scatter_nd(call: Call) -> Array:
    supported(call.option("reduction", "none") == "none", "with a reduction")
    call.net.afford(call[0].shape)
    result = call.constant(0).copy()
    result[tuple(np.moveaxis(call.constant(1), -1, 0))] = call.constant(2)
    return result


def _if(call: Call) -> tuple[Value, ...]:
    """Exporters branch on shapes, which are known here."""
    branch = call.option("then_branch" if call.constant(0).item() else "else_branch")
    call.program.values.update(branch.constants)
    return tuple(call.program.run(branch.operations, branch.outputs))


def _depth_to_space(call: Call) -> Operand:
    block = call.option("blocksize")
    return arrange.depth_to_space(call.net, call[0], (block, block), call.option("mode") == "CRD")


def _space_to_depth(call: Call) -> Operand:
    block = call.option("blocksize")
    return arrange.space_to_depth(call.net, call[0], block, call.option("mode") == "CRD")


RULES: dict[str, Rule] = {
    "Cast": lambda call: arrange.cast(call.net, call[0], numpy_type(call.option("to"))),
    "CastLike": lambda call: arrange.cast(
        call.net, call[0], getattr(call[1], "dtype", np.dtype(np.float32))
    ),
    "Concat": lambda call: arrange.concat(call.net, call.operands, call.option("axis")),
    "ConcatFromSequence": _concat_sequence,
    "Constant": _constant,
    "DepthToSpace": moves(_depth_to_space),
    "Dropout": moves(lambda call: call[0]),
    "Expand": _expand,
    "Flatten": moves(_flatten),
    "Gather": moves(
        lambda call: arrange.gather(call.net, call[0], call.constant(1), call.option("axis", 0))
    ),
    "GatherND": _gather_nd,
    "Identity": lambda call: call.value(0),
    "If": _if,
    "Pad": _pad,
    "Reshape": moves(_reshape),
    "SequenceAt": lambda call: _sequence(call)[call.integers(1)[0]],
    "SequenceConstruct": lambda call: call.operands,
    "Shape": _shape,
    "Size": lambda call: np.array(math.prod(call.shape(0)), np.int64),
    "Slice": moves(_slice),
    "SpaceToDepth": moves(_space_to_depth),
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": moves(lambda call: arrange.squeeze(call[0], listed(call, "axes", 1))),
    "Tile": lambda call: arrange.tile(call.net, call[0], call.integers(1)),
    "Transpose": moves(_transpose),
    "Unsqueeze": moves(lambda call: arrange.unsqueeze(call[0], listed(call, "axes", 1))),
}
FOLDS: dict[str, Rule] = {
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "ScatterND": _scatter_nd,
}
