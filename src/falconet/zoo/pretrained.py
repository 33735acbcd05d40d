"""Zoo networks as whole models, with their published weights."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, ModelSpec, Provenance
from falconet.graph.graph import in_best_order
from falconet.zoo.cache import cached
from falconet.zoo.imagenet import imagenet_classes
from falconet.zoo.layer_names import Renames
from falconet.zoo.registry import ImageSize, build, input_size
from falconet.zoo.weights import HUB, PRETRAINED, Weights

_CHECKPOINT_ROLES = {"mean": "running_mean", "variance": "running_var"}


def pretrained_model(name: str, imgsz: ImageSize | None = None) -> ModelSpec:
    """The network with its published weights, which are downloaded and converted once."""
    record, (labels, label_ids) = PRETRAINED[name], imagenet_classes()
    spec = ModelSpec(
        name,
        build(name, imgsz=imgsz, seed=None),
        record.recipe.at(input_size(name, imgsz)),
        labels=labels,
        label_ids=label_ids,
        provenance=Provenance(record.source, record.licence),
    )
    return with_converted_weights(spec, record.renames, lambda: _download(record, spec.graph))


def with_converted_weights(
    spec: ModelSpec, renames: Renames, download: Callable[[], Graph]
) -> ModelSpec:
    """The model with the weights of the graph that `download` gives, or gave once before."""
    graph = spec.graph
    layout = [
        (node.name, role, values.shape)
        for node in graph.nodes
        for role, values in node.weights.items()
    ]
    # The cached file lends only its weights, so it serves every input size, and outlives any
    # change to the rest of the model: no upgrade sends a user back to the network for it.
    converted = cached(
        f"{spec.name}-float32",
        (spec.provenance.source, renames, layout),
        lambda: replace(spec, graph=download()),
    ).graph
    nodes = tuple(
        replace(node, weights=converted[node.name].weights) if node.weights else node
        for node in graph.nodes
    )
    return replace(spec, graph=replace(graph, nodes=nodes))


def _download(record: Weights, graph: Graph) -> Graph:
    from falconet.formats import checkpoint

    if record.source.startswith(HUB):
        tensors = checkpoint.fetch_from_hub(record.source.removeprefix(HUB))
    else:
        tensors = checkpoint.fetch_from_torchvision(record.source)
    return with_checkpoint(graph, tensors, record.renames, record.source)


def with_checkpoint(
    graph: Graph, tensors: Mapping[str, Array], renames: Renames, source: str
) -> Graph:
    """The graph with a PyTorch state dict's weights. Each must have its place, and fill it."""
    unused = {key for key in tensors if not key.endswith("num_batches_tracked")}
    nodes = []
    for node in graph.nodes:
        layer, weights = node.name, {}
        for pattern, replacement in renames:
            layer = re.sub(pattern, replacement, layer)
        for role, placeholder in node.weights.items():
            key = f"{layer}.{_CHECKPOINT_ROLES.get(role, role)}"
            if key not in unused or not _fits(tensors[key].shape, placeholder):
                raise FalconetError(f"{source} has no {key} of shape {placeholder.shape}")
            values = tensors[key].reshape(placeholder.shape).astype("float32", copy=False)
            weights[role] = in_best_order(values)
            unused.remove(key)
        nodes.append(replace(node, weights=weights))
    if unused:
        raise FalconetError(f"{source} has {min(unused)}, for which the network has no place")
    return replace(graph, nodes=tuple(nodes))


def _fits(shape: tuple[int, ...], placeholder: Array) -> bool:
    # timm writes VGG's fully connected layers as convolutions.
    return placeholder.shape in (shape, (*shape[:1], math.prod(shape[1:])))
