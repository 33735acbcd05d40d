"""Models with seeded random weights, which serve `run` and `bench`, and never an answer."""

import math
from dataclasses import replace

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import ModelSpec, Provenance, ops
from falconet.zoo.registry import ImageSize, build, input_size
from falconet.zoo.weights import PRETRAINED, Recipe

RANDOM = Provenance(source="random weights", random=True)


def random_model(
    name: str, width: float = 1.0, imgsz: ImageSize | None = None, seed: int | None = 0
) -> ModelSpec:
    recipe = PRETRAINED[name].recipe if name in PRETRAINED else Recipe()
    graph = build(name, width=width, imgsz=imgsz, seed=seed)
    return ModelSpec(name, graph, recipe.at(input_size(name, imgsz)), provenance=RANDOM)


def with_random_weights(spec: ModelSpec) -> ModelSpec:
    """Any float model, with its filters drawn anew and its batch norms reset."""
    if spec.graph.is_quantized:
        raise FalconetError(f"{spec.name} is int8, and can be timed with the weights that it has")
    random, nodes = np.random.default_rng(0), []
    for node in spec.graph.nodes:
        weights = dict(node.weights)
        if isinstance(node.op, ops.Conv | ops.Linear | ops.BatchNorm):
            for role, old in node.weights.items():
                if old.ndim > 1:
                    weights[role] = random.standard_normal(old.shape, np.float32)
                    weights[role] /= math.sqrt(old[0].size)
                else:
                    weights[role] = np.full(len(old), role in ("weight", "variance"), np.float32)
        nodes.append(replace(node, weights=weights))
    return replace(spec, graph=replace(spec.graph, nodes=tuple(nodes)), provenance=RANDOM)
