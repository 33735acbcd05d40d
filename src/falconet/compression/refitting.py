"""Refit a pruned network's filters by least squares, so that each gives what the original's did.

Layers are taken in order, each on what the refitted ones before it really give. So a filter makes
up for the channels that it lost, and for the errors that reach it (as in arXiv 1707.06168).
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from falconet.graph import Activation, Array, Graph, Node, ops
from falconet.training import operations
from falconet.training.channels import Wiring, narrowed
from falconet.training.module import GraphModule, Layer, channels_last

# All photos pass a layer together, so its largest tensor holds at most this many values.
_HELD_VALUES = 12 * 10**7
_LONGEST_ROW = 4608
_MOST_SAMPLES, _SAMPLED_VALUES = 32_768, 5 * 10**7
_ROUNDS = 3
_PHOTOS_AT_ONCE = 8


@torch.no_grad()
def refitted(graph: Graph, wiring: Wiring, keep: Array, inputs: Sequence[Array]) -> Graph:
    """The `for_inference` graph with only the threads to `keep`. `inputs` are batches of one."""
    largest = max(map(math.prod, graph.shapes.values()))
    photos = torch.from_numpy(np.concatenate(inputs[: max(_HELD_VALUES // largest, 1)]))
    batches = [channels_last(each) for each in torch.split(photos, _PHOTOS_AT_ONCE)]
    original, pruned = GraphModule(graph).eval(), GraphModule(narrowed(graph, wiring, keep)).eval()
    theirs: dict[str, list[Tensor]] = {}
    ours: dict[str, list[Tensor]] = {}
    random = np.random.default_rng(0)
    for node in graph.nodes:
        whole, layer = original.layer(node.name), pruned.layer(node.name)
        their_inputs, our_inputs = (
            list(zip(*[held[name] for name in node.inputs] or [batches], strict=True))
            for held in (theirs, ours)
        )
        if _is_dense(node) and node.inputs[0] != graph.nodes[0].name:
            rows = torch.from_numpy(wiring.kept(node.name, keep))
            depth = layer.weights()["weight"][0].size().numel()
            each = min(_MOST_SAMPLES, _SAMPLED_VALUES // depth) // len(photos) + 1
            samples = [
                _sample(layer, mine, _sums(whole, other)[:, rows], each, random)
                for mine, other in zip(our_inputs, their_inputs, strict=True)
            ]
            _correct(layer, *map(torch.cat, zip(*samples, strict=True)))
        theirs[node.name] = [whole(*each) for each in their_inputs]
        # Rows can be compared only if they are of the same regions.
        shared = isinstance(node.op, ops.Proposals)
        ours[node.name] = theirs[node.name] if shared else [layer(*each) for each in our_inputs]
        for name in set(node.inputs):
            if graph.readers[name][-1] is node:
                del theirs[name], ours[name]
    return pruned.to_graph()


def _is_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Linear) or (
        isinstance(node.op, ops.Conv) and node.op.groups == 1
    )


def _sums(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    """A filter's output before its activation."""
    op = msgspec.structs.replace(layer.op, activation=None)
    return operations.apply(op, inputs, layer.weights(), training=False)


def _sample(
    layer: Layer, inputs: Sequence[Tensor], wanted: Tensor, count: int, random: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """At up to `count` places a photo: what the filter reads, what it gives, and what it should."""
    op, x, given = layer.op, inputs[0], _sums(layer, inputs)
    if not isinstance(op, ops.Conv):
        return x, given, wanted
    photos, _, height, width = given.shape
    places = np.stack([random.permutation(height * width)[:count] for _ in range(photos)])
    photo = torch.arange(photos).repeat_interleave(places.shape[1])
    row, column = map(torch.from_numpy, np.divmod(places.ravel(), width))
    top, left, bottom, right = op.padding
    x = functional.pad(x, (left, right, top, bottom))
    taps = [
        x[
            photo,
            :,
            row * op.stride[0] + i * op.dilation[0],
            column * op.stride[1] + j * op.dilation[1],
        ]
        for i, j in np.ndindex(*layer.weights()["weight"].shape[2:])
    ]
    patches = torch.stack(taps, dim=2).flatten(1)
    return patches, given[photo, :, row, column], wanted[photo, :, row, column]


def _correct(layer: Layer, patches: Tensor, given: Tensor, wanted: Tensor) -> None:
    """Ridge regression of the error, which stays near the old weights where samples are few."""
    weights, (count, depth) = layer.weights(), patches.shape
    if "bias" not in weights:
        layer.roles += ("bias",)
        layer.bias = weights["bias"] = torch.zeros(len(weights["weight"]))
    if depth > _LONGEST_ROW:
        weights["bias"] += (wanted - given).mean(0)
        return
    mean = patches.mean(0)
    patches = patches - mean
    gram = (patches.T @ patches).double()
    spread = gram.diagonal()
    # A channel that hardly ever fires must not be given a huge weight.
    spread += (spread + 0.1 * spread.median()) * (1e-3 + 0.1 * depth / count) + 1e-12
    factor, first = torch.linalg.cholesky(gram), given
    activation = getattr(layer.op, "activation", None)
    for _ in range(_ROUNDS):
        error = torch.where(_are_clipped_alike(activation, given, wanted), given, wanted) - first
        shift = error.mean(0)
        change = torch.cholesky_solve((patches.T @ error).double(), factor).float()
        given = first + patches @ change + shift
    weights["weight"] += change.T.reshape(weights["weight"].shape)
    weights["bias"] += shift - mean @ change


def _are_clipped_alike(activation: Activation | None, given: Tensor, wanted: Tensor) -> Tensor:
    """An error that a ReLU hides needs no mending."""
    is_clip = activation is not None and activation.kind == "clip"
    low = activation.low if activation and is_clip else None
    return torch.maximum(given, wanted) <= (-math.inf if low is None else low)
