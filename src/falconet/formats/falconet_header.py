"""A model as the JSON and the flat tensors that a `.falconet` file stores.

Files must open in every later release: add to this layout, and never change what is here.
"""

import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from falconet.graph import Array, Graph, ModelSpec, Node, Preprocessing, Provenance, Quantization
from falconet.graph.graph import channel_axis, is_by_columns
from falconet.graph.ops import AnyOp, Proposals, RoiPool, Rows, require
from falconet.graph.spec import Detector, Letterbox, Task
from falconet.graph.verifier import MAX_LAYERS, MAX_RANK

MAX_LABEL_BYTES = 2**24
MAX_QUANTIZED_CHANNELS = 2**24

Index = Annotated[int, msgspec.Meta(ge=0)]
WeightShape = Annotated[
    tuple[Annotated[int, msgspec.Meta(ge=1)], ...], msgspec.Meta(max_length=MAX_RANK)
]


class Layer(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """`inputs` are positions in the list of layers. `scales` counts the output's scales: none for
    float32, else one for each channel, or one for them all."""

    name: str
    op: AnyOp
    inputs: tuple[Index, ...] = ()
    weights: dict[str, WeightShape] = {}
    scales: Index = 0


class Header(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    task: Task
    provenance: Provenance
    layers: Annotated[list[Layer], msgspec.Meta(max_length=MAX_LAYERS)]
    outputs: tuple[Index, ...]
    auxiliary_outputs: tuple[Index, ...] = ()
    preprocessing: Preprocessing | None = None
    detector: Detector | None = None


class Labels(msgspec.Struct, forbid_unknown_fields=True):
    names: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()


def least_version(spec: ModelSpec) -> int:
    """The first version of the format that can hold the model, so that older releases read it."""
    if spec.compressed:
        return 3
    steps = spec.preprocessing
    needs_second = (
        spec.detector is not None
        or any(isinstance(node.op, Rows | Proposals | RoiPool) for node in spec.graph.nodes)
        or (steps and (isinstance(steps.resize, Letterbox) or steps.interpolation == "linear"))
    )
    return 2 if needs_second else 1


def encode(record: msgspec.Struct) -> bytes:
    """A record as JSON that is sure to read back unchanged. NumPy's scalars count as Python's."""
    text = msgspec.json.encode(record, enc_hook=_plain)
    return msgspec.json.encode(msgspec.json.decode(text, type=type(record)))


def _plain(value: object) -> object:
    require(isinstance(value, np.generic | np.ndarray), f"it holds a {type(value).__name__}")
    return np.asarray(value).tolist()


def pack(spec: ModelSpec) -> tuple[Header, dict[str, Array]]:
    """Arrays of one type go end to end in one tensor: an entry for each would cost 70 bytes."""
    graph = spec.graph
    positions = {node.name: index for index, node in enumerate(graph.nodes)}
    pools: dict[str, list[Array]] = {"float32": [], "int8": [], "uint8": []}
    layers = []
    for node in graph.nodes:
        stored = _shortest(node.quantization)
        for values in (*node.weights.values(), *stored):
            order = values.T if is_by_columns(values.dtype, values.shape) else values
            pools[values.dtype.name].append(order.reshape(-1))
        inputs = tuple(positions[name] for name in node.inputs)
        shapes = {role: values.shape for role, values in node.weights.items()}
        layers.append(Layer(node.name, node.op, inputs, shapes, len(stored[0]) if stored else 0))
    tensors = {name: np.concatenate(parts) for name, parts in pools.items() if parts}
    if spec.labels or spec.label_ids:
        text = encode(Labels(spec.labels, spec.label_ids))
        require(len(text) < MAX_LABEL_BYTES, f"its labels take over {MAX_LABEL_BYTES:,} bytes")
        tensors["labels"] = np.frombuffer(zlib.compress(text, 9), np.uint8)
    header = Header(
        spec.name,
        spec.task,
        spec.provenance,
        layers,
        tuple(positions[name] for name in graph.outputs),
        tuple(positions[name] for name in graph.auxiliary_outputs),
        spec.preprocessing,
        spec.detector,
    )
    return header, tensors


def _shortest(stored: Quantization | None) -> tuple[Array, ...]:
    if stored is None:
        return ()
    arrays = (stored.scale, stored.zero_point)
    return tuple(x[:1] for x in arrays) if all((x == x[0]).all() for x in arrays) else arrays


class _Pools:
    """Deals out the flat tensors in order, as views."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self.left = dict(tensors)

    def take(self, dtype: str, shape: tuple[int, ...]) -> Array:
        pool, count = self.left.get(dtype, np.empty(0, dtype)), math.prod(shape)
        require(
            pool.dtype == dtype and pool.ndim == 1 and count <= len(pool),
            f"its layers need more {dtype} values than it holds",
        )
        self.left[dtype] = pool[count:]
        return pool[:count].reshape(shape, order="F" if is_by_columns(pool.dtype, shape) else "C")


def unpack(header: Header, tensors: Mapping[str, Array]) -> ModelSpec:
    """The model, not yet verified."""
    require((header.task == "detect") == bool(header.detector), "its task and detector disagree")
    pools = _Pools(tensors)
    labels = _unpack_labels(pools.left.pop("labels", None))

    def names(positions: tuple[int, ...]) -> tuple[str, ...]:
        require(max(positions, default=-1) < len(header.layers), "it refers to a missing layer")
        return tuple(header.layers[position].name for position in positions)

    nodes = []
    for layer in header.layers:
        types = {"weight": "int8"} if "scale" in layer.weights else {}
        weights = {
            role: pools.take(types.get(role, "float32"), shape)
            for role, shape in layer.weights.items()
        }
        each = (layer.scales,)
        stored = Quantization(pools.take("float32", each), pools.take("uint8", each))
        nodes.append(
            Node(layer.name, layer.op, names(layer.inputs), weights, stored if each[0] else None)
        )
    require(not any(x.size for x in pools.left.values()), "it holds values that no layer uses")
    graph = Graph(tuple(nodes), names(header.outputs), names(header.auxiliary_outputs))
    return ModelSpec(
        header.name,
        _with_a_scale_for_each_channel(graph),
        header.preprocessing,
        header.detector,
        labels.names,
        labels.ids,
        header.provenance,
    )


def _with_a_scale_for_each_channel(graph: Graph) -> Graph:
    nodes, total = [], 0
    for node in graph.nodes:
        if (stored := node.quantization) is not None and len(stored.scale) == 1:
            shape = graph.shapes[node.name]
            channels = shape[channel_axis(shape)]
            total += channels
            require(
                total <= MAX_QUANTIZED_CHANNELS,
                f"it has over {MAX_QUANTIZED_CHANNELS:,} quantised channels",
            )
            node = replace(node, quantization=stored[np.zeros(channels, np.intp)])
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes)) if total else graph


def _unpack_labels(deflated: Array | None) -> Labels:
    if deflated is None:
        return Labels()
    text = zlib.decompressobj().decompress(deflated.tobytes(), MAX_LABEL_BYTES)
    require(len(text) < MAX_LABEL_BYTES, f"its labels take over {MAX_LABEL_BYTES:,} bytes")
    return msgspec.json.decode(text, type=Labels)
