"""A network's convolutions, compiled one by one for a target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.arm.loops import Loop, loops, trip_counts
from falconet.compiler import backend
from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.kernel import Machine
from falconet.compiler.plan.filters import filter_layers
from falconet.compiler.plan.layout import lay_out
from falconet.compiler.targets import Target
from falconet.graph import Graph, ops
from falconet.graph.headroom import is_depthwise
from falconet.graph.passes import for_inference

KINDS = ("pointwise", "depthwise", "full")


@dataclass(frozen=True)
class CompiledLayer:
    name: str
    kind: str
    mult_adds: int
    loops: tuple[Loop, ...]


def compiled_layers(graph: Graph, target: Target) -> Iterator[CompiledLayer]:
    graph = for_inference(graph)
    machine, views = Machine(target, fused=not graph.is_quantized), lay_out(graph, target)
    for node in graph.nodes:
        if not isinstance(node.op, ops.Conv):
            continue
        inputs, weight = [views[name] for name in node.inputs], node.weights["weight"]
        found: list[Loop] = []
        for layer in filter_layers(Convolution(machine, node, inputs, views[node.name])):
            for part in layer.emit([layer.rows]):
                trips = trip_counts(part.kernel, [layer.rows, len(part.blocks)])
                found += loops(backend.assembly(target, {"kernel": part.kernel}), trips)
        kind = "pointwise" if weight[0, 0].size == 1 else "full"
        kind = "depthwise" if is_depthwise(weight, node.op.groups) else kind
        mult_adds = weight.size * math.prod(graph.shapes[node.name][1:])
        yield CompiledLayer(node.name, kind, mult_adds, tuple(found))
