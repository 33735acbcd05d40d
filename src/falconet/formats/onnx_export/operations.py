"""Each operation but the filters, on float32 tensors with a batch of one."""

import math
from collections.abc import Sequence

import numpy as np

from falconet.formats.onnx_export import boxes
from falconet.formats.onnx_export.writer import Writer
from falconet.graph import RELU, Activation, Graph, Node, ops
from falconet.graph.reference import batch_norm_affine
from falconet.graph.sampling import resize_taps

_BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
_UNARY = {"hard_swish": "HardSwish", "sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp"}


def operation(out: Writer, graph: Graph, node: Node, inputs: Sequence[str]) -> str:
    """The node's output before its activation."""
    if isinstance(node.op, ops.Constant):
        return out.constant(node.weights["value"][None])
    x, source, shape = inputs[0], graph.shapes[node.inputs[0]], graph.shapes[node.name]
    match op := node.op:
        case ops.Activate() | ops.Dropout():
            return x
        case ops.BatchNorm():
            by_channel = (-1, *[1] * (len(shape) - 1))
            return out.affine(x, *(part.reshape(by_channel) for part in batch_norm_affine(node)))
        case ops.Binary("prelu") if source == shape:
            return out.add("PRelu", *inputs)
        case ops.Binary("prelu"):
            below = out.add("Mul", out.add("Min", x, 0.0), inputs[1])
            return out.add("Add", out.add("Relu", x), below)
        case ops.Binary():
            return out.add(_BINARY[op.kind], *inputs)
        case ops.Pool():
            return _pool(out, op, x, source, shape)
        case ops.GlobalAveragePool():
            return out.add("GlobalAveragePool", x)
        case ops.LocalResponseNorm():
            return _local_response_norm(out, op, x, shape)
        case ops.Softmax():
            return out.add("Softmax", x, axis=op.axis + 1)
        case ops.Concat():
            return out.add("Concat", *inputs, axis=op.axis + 1)
        case ops.Slice():
            return out.add("Slice", x, [op.start], [op.stop], [op.axis + 1], [op.step])
        case ops.Reshape(shape=(_,)):
            return out.add("Flatten", x)
        case ops.Reshape():
            return out.add("Reshape", x, [1, *shape])
        case ops.Transpose():
            return out.add("Transpose", x, perm=[0, *(axis + 1 for axis in op.order)])
        case ops.ChannelShuffle():
            x = out.add("Reshape", x, [1, op.groups, shape[0] // op.groups, *shape[1:]])
            return out.add("Reshape", out.add("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, *shape])
        case ops.Pad():
            return out.add("Pad", x, [0, *op.before, 0, *op.after], float(op.value))
        case ops.Resize():
            return _resize(out, op, x, source)
        case ops.Proposals():
            return boxes.proposals(out, op, x, inputs[1], source)
    raise AssertionError(op)


def activate(out: Writer, activation: Activation | None, x: str) -> str:
    match activation:
        case None | Activation("clip", low=None, high=None):
            return x
        case _ if activation == RELU:
            return out.add("Relu", x)
        case Activation("clip", low=low, high=high):
            bounds = ("" if bound is None else float(bound) for bound in (low, high))
            return out.add("Clip", x, *bounds)
        case Activation("leaky_relu", slope=slope):
            return out.add("LeakyRelu", x, alpha=float(slope))
        case Activation("hard_sigmoid", slope=slope, offset=offset):
            return out.add("HardSigmoid", x, alpha=float(slope), beta=float(offset))
        case Activation("silu"):
            return out.add("Mul", x, out.add("Sigmoid", x))
        case Activation("gelu"):
            gate = out.add("Add", out.add("Erf", out.add("Div", x, math.sqrt(2))), 1.0)
            return out.add("Mul", out.add("Mul", x, gate), 0.5)
        case Activation("log"):
            return out.add("Log", out.add("Clip", x, 1e-37))
        case Activation("sqrt"):
            return out.add("Sqrt", out.add("Relu", x))
    return out.add(_UNARY[activation.kind], x)


def _pool(out: Writer, op: ops.Pool, x: str, source: ops.Shape, shape: ops.Shape) -> str:
    """Engines disagree on `ceil_mode`, so the last windows' overhang is spelled as padding."""
    before, after = np.reshape(op.padding, (2, 2))
    reach = (np.array(shape[1:]) - 1) * op.stride + op.kernel
    overhang = np.maximum(reach - before - source[1:] - after, 0)
    window = {"kernel_shape": op.kernel, "strides": op.stride}
    pads = [*before.tolist(), *(after + overhang).tolist()]
    if op.kind == "max":
        return out.add("MaxPool", x, pads=pads, **window)
    if op.count_padding and overhang.any():  # The padding counts, and the overhang does not.
        x = out.add("Pad", x, [0, 0, *before, 0, 0, *after])
        return out.add("AveragePool", x, pads=[0, 0, *overhang.tolist()], **window)
    return out.add("AveragePool", x, pads=pads, count_include_pad=op.count_padding, **window)


def _local_response_norm(out: Writer, op: ops.LocalResponseNorm, x: str, shape: ops.Shape) -> str:
    alpha, beta, bias = float(op.alpha), float(op.beta), float(op.bias)
    if op.size % 2 and alpha:  # All that ONNX Runtime's LRN takes.
        return out.add("LRN", x, size=op.size, alpha=alpha, beta=beta, bias=bias)
    squares = out.add("Reshape", out.add("Mul", x, x), [1, 1, shape[0], -1])
    pads = [(op.size - 1) // 2, 0, op.size // 2, 0]
    mean = out.add(
        "AveragePool", squares, kernel_shape=[op.size, 1], pads=pads, count_include_pad=1
    )
    base = out.affine(out.add("Reshape", mean, [1, *shape]), alpha, bias)
    return out.add("Div", x, out.add("Pow", base, beta))


def _resize(out: Writer, op: ops.Resize, x: str, source: ops.Shape) -> str:
    """ONNX's own Resize where one of its conventions reads the same pixels, and Gather if not."""
    taps = [resize_taps(op, axis, source[axis + 1]) for axis in range(2)]
    wanted = np.concatenate([first + blend * (op.mode == "linear") for first, _, blend in taps])
    for convention in ("asymmetric", "half_pixel", "align_corners"):
        pairs = zip(source[1:], op.size, strict=True)
        positions = np.concatenate([_positions(convention, *pair) for pair in pairs])
        settings = {"mode": op.mode, "coordinate_transformation_mode": convention}
        if op.mode == "nearest":
            floors = convention == "asymmetric"
            settings["nearest_mode"] = "floor" if floors else "round_prefer_ceil"
            positions = np.floor(positions + np.float32(0 if floors else 0.5))
        if np.allclose(positions, wanted, rtol=0, atol=1e-4):
            return out.add("Resize", x, "", "", [1, source[0], *op.size], **settings)
    for axis, (first, second, blend) in enumerate(taps):
        near = out.add("Gather", x, first, axis=axis + 2)
        if op.mode == "linear":
            rise = out.add("Sub", out.add("Gather", x, second, axis=axis + 2), near)
            near = out.add("Add", near, out.add("Mul", rise, blend.reshape(-1, *[1] * (1 - axis))))
        x = near
    return x


def _positions(convention: str, old: int, new: int) -> np.typing.NDArray[np.float32]:
    """In float32, as engines work them out."""
    index, scale = np.arange(new, dtype=np.float32), np.float32(new) / np.float32(old)
    positions = {
        "asymmetric": index / scale,
        "half_pixel": (index + 0.5) / scale - 0.5,
        "align_corners": index * (old - 1) / max(new - 1, 1),
    }
    return positions[convention].clip(0, old - 1).astype(np.float32)
