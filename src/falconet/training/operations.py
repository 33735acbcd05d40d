"""What each operation means in PyTorch, where it has a gradient."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from falconet.graph import HARD_SIGMOID, RELU, Activation, ops
from falconet.graph.sampling import pool_windows, resize_taps
from falconet.training import regions

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "hard_swish": functional.hardswish,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "exp": lambda x: x.clamp(-80, 80).exp(),
    "log": lambda x: x.clamp(1e-37, 1e37).log(),
    # At zero itself the slope is infinite.
    "sqrt": lambda x: x.clamp(min=1e-20).sqrt(),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "prelu": lambda x, slope: torch.where(x > 0, x, x * slope),
}


def apply(
    op: ops.AnyOp, inputs: Sequence[Tensor], weights: Mapping[str, Tensor], training: bool
) -> Tensor:
    """A batch of outputs. An operation without inputs takes the network's batch."""
    x = inputs[0]
    match op:
        case ops.Input():
            return x
        case ops.Constant():
            return weights["value"].expand(len(x), *weights["value"].shape)
        case ops.Conv():
            return _activate(op.activation, sum(inputs[1:], start=_convolve(op, x, weights)))
        case ops.Linear():
            return _activate(op.activation, functional.linear(x, **weights))
        case ops.Activate():
            return _activate(op.activation, x)
        case ops.Binary():
            return _activate(op.activation, _BINARY[op.kind](x, inputs[1]))
        case ops.Pool():
            return _pool(op, x)
        case ops.GlobalAveragePool():
            return functional.avg_pool2d(x, x.shape[2:])
        case ops.LocalResponseNorm():
            squares = functional.pad(x * x, (0, 0, 0, 0, (op.size - 1) // 2, op.size // 2))
            mean = squares.unfold(1, op.size, 1).mean(-1)
            return x / (mean * op.alpha + op.bias).pow(op.beta)
        case ops.Softmax():
            return x.softmax(op.axis + 1)
        case ops.Dropout():
            return functional.dropout(x, op.rate, training)
        case ops.Resize():
            return _resize(op, x)
        case ops.Rows():
            return regions.rows(op, inputs)
        case ops.Proposals():
            return regions.proposals(op, x, inputs[1])
        case ops.RoiPool():
            return regions.pool_regions(op, x, inputs[1])
    return _rearrange(op, inputs)


def _activate(activation: Activation | None, x: Tensor) -> Tensor:
    if activation is None:
        return x
    if activation == RELU:
        return functional.relu(x)
    if activation == HARD_SIGMOID:
        return functional.hardsigmoid(x)
    match activation.kind:
        case "clip":
            low = -torch.inf if activation.low is None else activation.low
            high = torch.inf if activation.high is None else activation.high
            # Its gradient takes one pass over the tensor, and clamp's takes four.
            return functional.hardtanh(x, min(low, high), high)
        case "leaky_relu":
            return functional.leaky_relu(x, activation.slope)
        case "hard_sigmoid":
            return functional.hardtanh(x * activation.slope + activation.offset, 0, 1)
    return _PLAIN[activation.kind](x)


def _convolve(op: ops.Conv, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    top, left, bottom, right = op.padding
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(
        x, weights["weight"], weights.get("bias"), op.stride, (top, left), op.dilation, op.groups
    )


def _pool(op: ops.Pool, x: Tensor) -> Tensor:
    top, left, bottom, right = op.padding
    if (top, left) == (bottom, right) and 2 * top <= op.kernel[0] and 2 * left <= op.kernel[1]:
        if op.kind == "max":
            return functional.max_pool2d(x, op.kernel, op.stride, (top, left), 1, op.ceil_mode)
        return functional.avg_pool2d(
            x, op.kernel, op.stride, (top, left), op.ceil_mode, op.count_padding
        )
    _, rows, columns = pool_windows(op, tuple(x.shape[1:]))
    sides = (left, op.kernel[1], top, op.kernel[0])
    x = functional.pad(x, sides, value=-torch.inf if op.kind == "max" else 0)
    windows = (..., slice(len(rows)), slice(len(columns)))
    if op.kind == "max":
        return functional.max_pool2d(x, op.kernel, op.stride)[windows]
    sums = functional.avg_pool2d(x, op.kernel, op.stride, divisor_override=1)[windows]
    return sums / x.new_tensor(rows[:, 2:] * columns[:, 2])


def _resize(op: ops.Resize, x: Tensor) -> Tensor:
    if (op.mode, op.origin, op.step) == ("nearest", (0, 0), (0.5, 0.5)):
        # A pyramid's doubling. This keeps the channels last, and its gradient is far quicker.
        doubled: Tensor = functional.interpolate(x, scale_factor=2)
        if doubled.shape[2] >= op.size[0] and doubled.shape[3] >= op.size[1]:
            return doubled[..., : op.size[0], : op.size[1]]
    for axis in (1, 0):
        first, second, blend = (
            torch.from_numpy(taps).to(x.device) for taps in resize_taps(op, axis, x.shape[axis + 2])
        )
        near = x.index_select(axis + 2, first)
        if op.mode == "linear":
            share = blend.reshape(-1, *[1] * (1 - axis))
            near = near + (x.index_select(axis + 2, second) - near) * share
        x = near
    return x


def _rearrange(op: ops.Op, inputs: Sequence[Tensor]) -> Tensor:
    x = inputs[0]
    match op:
        case ops.Concat():
            return torch.cat(list(inputs), op.axis + 1)
        case ops.Slice():
            return x[(*[slice(None)] * (op.axis + 1), slice(op.start, op.stop, op.step))]
        case ops.Reshape():
            return x.reshape(len(x), *op.shape)
        case ops.Transpose():
            return x.permute(0, *(axis + 1 for axis in op.order))
        case ops.ChannelShuffle():
            return x.reshape(len(x), op.groups, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)
        case ops.Pad():
            sides = zip(reversed(op.before), reversed(op.after), strict=True)
            return functional.pad(x, [side for pair in sides for side in pair], value=op.value)
    raise AssertionError(op)
