"""What a device allows, and what a model takes of it."""

from dataclasses import dataclass, fields

from falconet.compression.timing import least_times
from falconet.formats.falconet_file import file_bytes
from falconet.graph import ModelSpec
from falconet.graph.costs import mult_adds
from falconet.runtime.engine import Engine

_WORDS = {
    "latency_ms": "{:.3g} ms",
    "file_bytes": "{:,} bytes",
    "mult_adds": "{:,} mult-adds",
    "memory_bytes": "{:,} bytes of memory",
}


@dataclass(frozen=True)
class Costs:
    """`latency_ms` is the network alone. `memory_bytes` is its weights and its workspace."""

    latency_ms: float
    file_bytes: int
    mult_adds: int
    memory_bytes: int


@dataclass(frozen=True)
class Budget:
    """The most of each cost, or None for no limit."""

    latency_ms: float | None = None
    file_bytes: int | None = None
    mult_adds: int | None = None
    memory_bytes: int | None = None

    def shares(self, costs: Costs) -> dict[str, float]:
        """How much of each limit these costs take."""
        limits = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: getattr(costs, name) / most for name, most in limits.items() if most}

    def shortfalls(self, costs: Costs) -> list[str]:
        return [
            f"it takes {_WORDS[name].format(getattr(costs, name))} "
            f"(limit {_WORDS[name].format(getattr(self, name))})"
            for name, share in self.shares(costs).items()
            if share > 1
        ]


def measure(spec: ModelSpec, threads: int) -> Costs:
    """Compile the model for this CPU, and time it."""
    graph = spec.graph
    engine = Engine(graph, threads=threads, cache=False)
    weights = sum(values.nbytes for node in graph.nodes for values in node.weights.values())
    (latency,) = least_times([engine])
    return Costs(latency, file_bytes(spec), mult_adds(graph), weights + engine.workspace_bytes)
