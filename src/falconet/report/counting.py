"""A model's costs, from its shapes alone."""

from collections import Counter
from dataclasses import replace

import numpy as np

from falconet.graph import (
    RELU,
    RELU6,
    Activation,
    Detector,
    Graph,
    ModelSpec,
    Node,
    Precision,
    Quantization,
    ops,
)
from falconet.graph.costs import layer_mult_adds, layer_parameters
from falconet.graph.liveness import activation_bytes, live_bytes
from falconet.graph.passes import for_inference, with_float_inputs, without_training_heads
from falconet.graph.receptive_field import receptive_fields, sees_whole_image
from falconet.report.records import Inspection, Layer, LayerKind, MapBoxes
from falconet.report.wording import dimensions, window

_ACTIVATION_NAMES = {RELU: "relu", RELU6: "relu6"}


def count(name: str, written: Graph, width: float | None, precision: Precision) -> Inspection:
    """Parameters are those of the graph as written, and all else is of the graph that runs."""
    graph = for_inference(written)
    if precision == "int8" and not graph.is_quantized:
        graph = _int8_outline(graph)
    graph = with_float_inputs(graph)
    parameters = _parameters(without_training_heads(written), graph)
    fields, whole, live = receptive_fields(graph), sees_whole_image(graph), live_bytes(graph)
    layers = []
    for node in graph.nodes:
        kind, operation = _describe(node)
        stored: Precision = "int8" if node.is_integer else "float32"
        layers.append(
            Layer(
                name=node.name,
                kind=kind,
                operation=operation,
                inputs=node.inputs,
                shape=graph.shapes[node.name],
                parameters=parameters[node.name],
                mult_adds=layer_mult_adds(graph, node),
                receptive_field=fields[node.name],
                sees_whole_image=node.name in whole,
                weight_precision=stored if node.weights else None,
                weight_bytes=sum(values.nbytes for values in node.weights.values()),
                activation_bytes=activation_bytes(graph, node),
                live_bytes=live[node.name],
            )
        )
    return Inspection(
        model=name,
        width=width,
        precision=precision,
        input_shape=graph.input_shape,
        output_shapes=tuple(graph.output_shapes),
        parameters=sum(layer.parameters for layer in layers),
        mult_adds=sum(layer.mult_adds for layer in layers),
        receptive_field=max(filter(None, fields.values()), key=sum, default=None),
        weight_bytes=sum(layer.weight_bytes for layer in layers),
        peak_activation_bytes=max(live.values()),
        layers=tuple(layers),
    )


def with_default_boxes(counts: Inspection, spec: ModelSpec) -> Inspection:
    """Adds a detector's own default boxes, or the anchors of its region proposals."""
    holders = [spec.detector, *(node.op for node in spec.graph.nodes)]
    maps = tuple(
        MapBoxes(grid.cells, grid.step, grid.sizes, grid.count)
        for holder in holders
        if isinstance(holder, Detector | ops.Proposals)
        for grid in holder.anchors
    )
    return replace(counts, default_boxes=sum(x.boxes for x in maps) or None, feature_maps=maps)


def _parameters(written: Graph, running: Graph) -> Counter[str]:
    """A folded batch norm's parameters count for the layer that took it in."""
    owners: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for node in written.nodes:
        owners[node.name] = node.name if node.name in running.shapes else owners[node.inputs[0]]
        counts[owners[node.name]] += layer_parameters(node)
    return counts


def _int8_outline(graph: Graph) -> Graph:
    """The types and sizes that plain int8 would have, without the work of finding its values."""
    from falconet.quantization.layout import byte_tensors, channel_count, is_filter

    stored, nodes = byte_tensors(graph), []
    for node in graph.nodes:
        if node.name in stored:
            scales = Quantization.uniform(1, 0, channel_count(graph, node.name))
            node = replace(node, quantization=scales)
        if is_filter(node) and node.inputs[0] in stored:
            weight = np.broadcast_to(np.int8(0), node.weights["weight"].shape)
            each = np.ones(len(weight), np.float32)
            node = replace(node, weights={"weight": weight, "scale": each, "bias": each})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _describe(node: Node) -> tuple[LayerKind, str]:
    kind, words = _describe_bare(node)
    activation = getattr(node.op, "activation", None)
    return kind, ", ".join(filter(None, [words, activation and _activation_name(activation)]))


def _describe_bare(node: Node) -> tuple[LayerKind, str]:
    match op := node.op:
        case ops.Conv():
            return _describe_convolution(node, op)
        case ops.Linear():
            return "linear", "linear"
        case ops.Pool():
            return "pool", f"{op.kind} pool {_sliding(op.kernel, op.stride)}"
        case ops.GlobalAveragePool():
            return "pool", "global average pool"
        case ops.Binary():
            return "arithmetic", op.kind
        case ops.Activate():
            return "arithmetic", ""
        case ops.BatchNorm():
            return "arithmetic", "batch norm"
        case ops.LocalResponseNorm():
            return "arithmetic", "local response norm"
        case ops.Softmax():
            return "arithmetic", "softmax"
        case ops.Resize():
            return "movement", f"{op.mode} resize"
        case ops.Rows():
            return "movement", f"rows of {op.width}"
        case ops.Proposals():
            return "arithmetic", f"proposals, {op.count:,} of {op.candidates:,}"
        case ops.RoiPool():
            return "pool", f"RoI pool {dimensions(op.size)}"
        case ops.ChannelShuffle():
            return "movement", "channel shuffle"
        case ops.Dropout():
            return "movement", "requantise"  # The only kind of dropout that inference keeps.
    return "movement", type(op).__name__.lower()


def _describe_convolution(node: Node, op: ops.Conv) -> tuple[LayerKind, str]:
    _, depth, *kernel = node.weights["weight"].shape
    depthwise = op.groups > 1 and depth == 1
    words = f"{'depthwise' if depthwise else 'conv'} {_sliding(kernel, op.stride)}"
    if op.groups > 1 and not depthwise:
        words += f", {op.groups} groups"
    if op.dilation != (1, 1):
        words += f", dilation {window(op.dilation)}"
    if len(node.inputs) > 1:
        words += ", add"
    return "depthwise" if depthwise else "pointwise" if kernel == [1, 1] else "convolution", words


def _sliding(kernel: ops.Pair | list[int], stride: ops.Pair) -> str:
    return dimensions(kernel) + ("" if stride == (1, 1) else f"/{window(stride)}")


def _activation_name(activation: Activation) -> str:
    return _ACTIVATION_NAMES.get(activation, activation.kind.replace("_", " "))
