"""`python -m benchmarks.arm [CORE...]` prints a Markdown row for each core and precision."""

import argparse
from collections import Counter
from collections.abc import Sequence

from benchmarks.arm.layers import KINDS, CompiledLayer, compiled_layers
from benchmarks.arm.mca import CORES, Core
from falconet.api.load import load_spec
from falconet.graph import Precision

PRECISIONS: tuple[Precision, ...] = ("int8", "float32")
TARGET_SHARE = 0.85
COLUMNS = (
    "core",
    "target",
    "precision",
    "peak mult-adds a cycle",
    "pointwise inner loops",
    "slowest such loop",
    "spills in them",
    "whole pointwise layers",
    "M cycles in all",
    " / ".join(KINDS),
)


def row(core: Core, precision: Precision, layers: Sequence[CompiledLayer]) -> list[str]:
    multiply, peak = core.multiply(precision), core.peak(precision)
    loops = [(layer, loop) for layer in layers for loop in layer.loops if loop.lines]
    by_kind: Counter[str] = Counter()
    inner, spills = [], 0
    for (layer, loop), cycles in zip(loops, core.cycles([x.lines for _, x in loops]), strict=True):
        by_kind[layer.kind] += round(cycles * loop.runs)
        if layer.kind == "pointwise" and loop.is_inner(multiply.pattern):
            work = loop.count(multiply.pattern) * multiply.mult_adds
            inner.append((work * loop.runs, cycles * loop.runs))
            spills += loop.spills
    share = sum(work for work, _ in inner) / sum(cycles for _, cycles in inner) / peak
    pointwise = sum(layer.mult_adds for layer in layers if layer.kind == "pointwise")
    return [
        core.name,
        f"`{core.target_name}`",
        precision,
        f"{peak:.3g}",
        f"{share:.1%}" + " (missed)" * (share < TARGET_SHARE),
        f"{min(work / cycles for work, cycles in inner) / peak:.0%}",
        str(spills),
        f"{pointwise / by_kind['pointwise'] / peak:.0%}",
        f"{by_kind.total() / 1e6:.1f}",
        " / ".join(f"{by_kind[kind] / by_kind.total():.0%}" for kind in KINDS),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm")
    parser.add_argument("cores", nargs="*", metavar="CORE", help=f"of {', '.join(CORES)}")
    parser.add_argument("--network", default="mobilenet_v2", help="a zoo name or a model file")
    parser.add_argument("--precision", choices=PRECISIONS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cores) - set(CORES):
        parser.error(f"no core {min(unknown)!r}; choose from {', '.join(CORES)}")

    print(f"Estimates by llvm-mca, for the convolutions of {arguments.network}.\n")
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    for precision in [arguments.precision] if arguments.precision else PRECISIONS:
        graph = load_spec(arguments.network, precision=precision).graph
        compiled: dict[str, list[CompiledLayer]] = {}
        for core in (CORES[name] for name in arguments.cores or CORES):
            if core.target_name not in compiled:
                compiled[core.target_name] = list(compiled_layers(graph, core.target))
            cells = row(core, precision, compiled[core.target_name])
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
