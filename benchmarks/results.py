"""What a run finds, and its Markdown form."""

from collections.abc import Iterable, Sequence

import msgspec


class Row(msgspec.Struct):
    """One measure beside its target. `met` is None where there is no target."""

    measure: str
    network: str
    value: float
    measured: str
    target: str = ""
    met: bool | None = None
    share_of_peak: float | None = None


class Timing(msgspec.Struct):
    """One engine's time. `cosine` compares its outputs with Falconet's float32 ones."""

    suite: str
    network: str
    weights: str
    engine: str
    precision: str
    threads: int
    ms: float
    cosine: float | None

    def __str__(self) -> str:
        return f"{self.engine} {self.precision} {self.ms:.2f} ms"


class Results(msgspec.Struct):
    machine: dict[str, str]
    rows: list[Row] = []
    timings: list[Timing] = []
    not_run: list[str] = []


def markdown(results: Results) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    rows = [
        (
            r.measure,
            r.network,
            r.target,
            r.measured,
            _number(r.share_of_peak, ".0%"),
            verdicts[r.met],
        )
        for r in results.rows
    ]
    timings = [
        (
            t.suite,
            t.network,
            t.weights,
            f"{t.engine} {t.precision}",
            t.threads,
            f"{t.ms:.3f}",
            _number(t.cosine, ".3f"),
        )
        for t in results.timings
    ]
    sections = [
        "\n".join(f"- {name}: {value}" for name, value in results.machine.items()),
        _table(("measure", "network", "target", "measured", "of peak", "met"), rows),
        _table(("suite", "network", "weights", "engine", "threads", "ms", "cosine"), timings),
        "\n".join(f"- Not run: {reason}" for reason in results.not_run),
    ]
    return "\n\n".join(filter(None, sections))


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
