"""Convolutions and linear layers. In int8 they are the QDQ pattern that engines fuse."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from falconet.formats.onnx_export.operations import activate
from falconet.formats.onnx_export.tensors import Held, in_graph_order, real, store, through_bytes
from falconet.formats.onnx_export.writer import Operand, Writer
from falconet.graph import Activation, Array, Node, ops
from falconet.graph.fixed_point import MAX_SUM, integer_bias

_WEIGHT_ZERO = 128


def filter_layer(out: Writer, node: Node, inputs: Sequence[Held], shape: ops.Shape) -> Held:
    assert isinstance(node.op, ops.Conv | ops.Linear)
    x, activation, weight = inputs[0], node.op.activation, node.weights["weight"]
    is_pointwise = node.op == ops.Conv(activation=activation) and weight.shape[2:] == (1, 1)
    if x.columns is not None and is_pointwise and len(inputs) == 1:
        result = Held("", shape, columns=np.arange(shape[0]))
    else:
        x, result = in_graph_order(out, x), Held("", shape)

    if not node.is_integer:
        source = real(out, x).name
        if x.stored is not None and source == x.name:
            # ONNX Runtime rounds the weights of any filter that it finds between bytes.
            source, weight = out.add("Mul", source, 2.0), weight / 2
        bias = [node.weights["bias"]] if "bias" in node.weights else []
        sums = _apply(out, node, x, source, _arranged(weight, x), *bias)
    else:
        source, offset = _centred(out, node, x)
        unit, stored = (
            node.weights["scale"].astype(np.float64),
            replace(result, stored=node.quantization),
        )
        if stored.stored and len(inputs) == 1 and (activation is None or activation.kind == "clip"):
            folded = offset - np.rint(stored.shift * stored.factor / unit)
            if np.abs(folded).max() < MAX_SUM:
                sums = _integer_filter(out, node, x, source, unit / stored.factor, folded)
                return through_bytes(
                    out, replace(stored, name=_clip(out, sums, activation, stored))
                )
        sums = _integer_filter(out, node, x, source, unit, offset)
    for residual in inputs[1:]:
        sums = out.add("Add", sums, in_graph_order(out, real(out, residual)).name)
    return store(out, replace(result, name=activate(out, activation, sums)), node.quantization)


def _arranged(weight: Array, x: Held) -> Array:
    return weight if x.columns is None else weight.reshape(len(weight), -1)[:, x.columns]


def _apply(out: Writer, node: Node, x: Held, *operands: Operand) -> str:
    if not isinstance(op := node.op, ops.Conv) or x.columns is not None:
        return out.add("Gemm", *operands, transB=1)
    return out.add(
        "Conv",
        *operands,
        kernel_shape=node.weights["weight"].shape[2:],
        strides=op.stride,
        pads=op.padding,
        dilations=op.dilation,
        group=op.groups,
    )


def _centred(out: Writer, node: Node, x: Held) -> tuple[str, Array]:
    """The filter's input and its bias in units of the sum, given each channel's zero point."""
    if not x.steps.any():
        return x.name, integer_bias(node)
    weight, groups = node.weights["weight"], getattr(node.op, "groups", 1)
    totals = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1).sum(
        axis=3, dtype=int
    )
    offset = integer_bias(node) + (totals @ x.steps.reshape(groups, -1, 1)).ravel()
    # A bias cannot stand for the shift at a padded edge, where some taps read none.
    if any(getattr(node.op, "padding", ())) or np.abs(offset).max() >= MAX_SUM:
        return out.affine(x.name, shift=x.along_channels(x.shift)), integer_bias(node)
    return x.name, offset


def _integer_filter(
    out: Writer, node: Node, x: Held, source: str, unit: Array, offset: Array
) -> str:
    codes, scale = _arranged(node.weights["weight"], x), (unit / x.scale).astype(np.float32)
    # Unsigned, because ONNX Runtime's product of unsigned and signed bytes saturates on AVX2.
    zeros = np.full(len(codes), _WEIGHT_ZERO, np.uint8)
    weight = out.add("DequantizeLinear", codes.view(np.uint8) ^ zeros[0], scale, zeros, axis=0)
    bias = out.add("DequantizeLinear", offset.astype(np.int32), scale * x.scale, axis=0)
    return _apply(out, node, x, source, weight, bias)


def _clip(out: Writer, sums: str, clip: Activation | None, result: Held) -> str:
    """The bounds that the bytes' own range does not already keep, in the held values' terms."""
    if clip is None:
        return sums
    for kind, bound, sign, end in (("Max", clip.low, 1, 0), ("Min", clip.high, -1, 255)):
        if bound is not None:
            held = bound / result.factor - result.shift
            if (sign * (np.rint(held / result.scale) + result.zero_point - end) > 0).any():
                sums = out.add(kind, sums, result.along_channels(held))
    return sums
