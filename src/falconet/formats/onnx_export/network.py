"""A graph's nodes, written in order."""

from collections.abc import Sequence

import numpy as np

from falconet.formats.onnx_export.filters import filter_layer
from falconet.formats.onnx_export.operations import activate, operation
from falconet.formats.onnx_export.tensors import Held, in_graph_order, real, store, through_bytes
from falconet.formats.onnx_export.writer import Writer
from falconet.graph import Graph, Node, ops


def write_network(out: Writer, graph: Graph, source: str) -> tuple[list[str], dict[str, Held]]:
    """The float32 outputs for the float32 input `source`, and every node's tensor."""
    first = graph.nodes[0]
    held = {first.name: store(out, Held(source, graph.input_shape), first.quantization)}
    for node in graph.nodes[1:]:
        held[node.name] = _layer(out, graph, node, [held[name] for name in node.inputs])
    return [_plain(out, held[name]) for name in graph.outputs], held


def _plain(out: Writer, x: Held) -> str:
    return in_graph_order(out, real(out, x)).name


def _layer(out: Writer, graph: Graph, node: Node, inputs: Sequence[Held]) -> Held:
    shape = graph.shapes[node.name]
    match op := node.op:
        case ops.Conv() | ops.Linear():
            return filter_layer(out, node, inputs, shape)
        case ops.Rows():
            tables = [out.add("Reshape", _by_pixel(out, x), [1, -1, op.width]) for x in inputs]
            result = Held(out.add("Concat", *tables, axis=1) if tables[1:] else tables[0], shape)
        case ops.RoiPool():
            result = _roi_pool(out, op, *(_plain(out, x) for x in inputs), shape=shape)
        case _ if inputs and inputs[0].stored and _keeps_channels(op, inputs[0]):
            result = Held(operation(out, graph, node, [inputs[0].name]), shape, inputs[0].stored)
            if result.stored == node.quantization:
                return through_bytes(out, result)
            result = real(out, result)
        case _:
            x = operation(out, graph, node, [_plain(out, x) for x in inputs])
            result = Held(activate(out, getattr(op, "activation", None), x), shape)
    return store(out, result, node.quantization)


def _keeps_channels(op: ops.Op, x: Held) -> bool:
    """Whether a factor and a shift by channel may come after the operation as well as before."""
    if x.columns is not None:
        return False
    if isinstance(op, ops.Reshape):
        return x.shape == (*op.shape, 1, 1) and len(op.shape) == 1
    if isinstance(op, ops.Pool):
        return op.kind == "max" or not op.count_padding
    return isinstance(op, ops.GlobalAveragePool | ops.Resize)


def _by_pixel(out: Writer, x: Held) -> str:
    if x.columns is not None and (np.diff(x.columns) > 0).all():
        return real(out, x).name
    return out.add("Transpose", _plain(out, x), perm=[0, 2, 3, 1])


def _roi_pool(
    out: Writer, op: ops.RoiPool, features: str, regions: str, *, shape: ops.Shape
) -> Held:
    numbered = out.add("Pad", out.add("Squeeze", regions, [0]), [0, 1, 0, 0])  # All of image 0.
    pooled = out.add(
        "MaxRoiPool", features, numbered, pooled_shape=op.size, spatial_scale=float(op.scale)
    )
    columns = np.arange(shape[0]).reshape(op.size[0] * op.size[1], -1).T.ravel()
    return Held(out.add("Flatten", pooled), shape, columns=columns)
