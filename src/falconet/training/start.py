"""The model that a classifier's training starts from, and the one that it becomes."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from falconet.errors import FalconetError
from falconet.graph import ModelSpec, Provenance
from falconet.runtime.model import class_count, no_preprocessing
from falconet.training.surgery import with_gentle_start, with_new_heads


def check_trainable(spec: ModelSpec) -> None:
    if spec.graph.is_quantized:
        raise FalconetError(f"{spec.name} is int8: train its float32 original, then quantize that")
    if class_count(spec) is None:
        raise FalconetError(f"{spec.name} is not a classifier: it must give one score a class")
    if spec.preprocessing is None:
        raise FalconetError(no_preprocessing(spec))


def for_classes(spec: ModelSpec, name: str, classes: Sequence[str]) -> ModelSpec:
    """With new heads. It sees the whole photo, since a crop may cut off what tells the class."""
    assert spec.preprocessing is not None
    graph = with_gentle_start(spec.graph) if spec.provenance.random else spec.graph
    spec = replace(
        spec,
        graph=with_new_heads(graph, len(classes)),
        preprocessing=msgspec.structs.replace(spec.preprocessing, resize=None),
        labels=tuple(classes),
        label_ids=(),
    )
    return trained_as(spec, name)


def trained_as(spec: ModelSpec, name: str) -> ModelSpec:
    """Under its new name, and resizing photos as training does."""
    assert spec.preprocessing is not None
    origin = spec.provenance
    start = "scratch" if origin.random else origin.source or spec.name
    return replace(
        spec,
        name=name,
        preprocessing=msgspec.structs.replace(spec.preprocessing, interpolation="bilinear"),
        provenance=Provenance(f"trained from {start}", origin.licence),
    )


def digest(spec: ModelSpec) -> str:
    """Changes with anything that changes the model's answers."""
    found = hashlib.sha256(ascii((spec.preprocessing, spec.labels)).encode())
    if spec.detector:
        found.update(ascii(spec.detector).encode())
    for node in spec.graph.nodes:
        found.update(ascii((node.op, node.inputs)).encode())
        for role in sorted(node.weights):
            found.update(node.weights[role].tobytes("A"))
    return found.hexdigest()
