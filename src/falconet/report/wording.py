"""Records as words and table cells, alike in the terminal and on the page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from falconet.report.records import Inspection, Layer

FormatBytes = Callable[[int], str]

FIELD_NOTE = (
    "A field is in input pixels; * marks a layer that also has a summary of the whole image."
)


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def window(size: Sequence[int] | None) -> str:
    """One number for a square."""
    return "-" if size is None else dimensions(size[:1] if size[0] == size[1] else size)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def milliseconds(time: float | None) -> str:
    return "-" if time is None else f"{time:,.3f}"


def title(model: Inspection) -> str:
    width = [] if model.width in (None, 1) else [f"width {model.width:g}"]
    return ", ".join([model.model, *width, dimensions(model.input_shape), model.precision])


def layer_table(model: Inspection, size: FormatBytes) -> Table:
    def cells(layer: Layer) -> dict[str, str]:
        counts = {
            "layer": layer.name,
            "operation": layer.operation,
            "output": dimensions(layer.shape),
            "field": _field(layer),
            "parameters": f"{layer.parameters:,}" if layer.parameters else "-",
            "mult-adds": f"{layer.mult_adds:,}" if layer.mult_adds else "-",
            "weights": size(layer.weight_bytes) if layer.weight_bytes else "-",
            "live": size(layer.live_bytes),
        }
        times = {
            "ms": milliseconds(layer.time_ms),
            "of time": percent(layer.time_share),
            "of peak": percent(layer.peak_share),
        }
        return counts if layer.time_ms is None else counts | times

    return _table([cells(layer) for layer in model.layers])


def map_table(model: Inspection) -> Table:
    return _table(
        [
            {
                "feature map": dimensions(each.cells),
                "step": window([round(step) for step in each.step]),
                "boxes": f"{each.boxes:,}",
                "each cell's, height x width": " ".join(f"{h:.0f}x{w:.0f}" for h, w in each.sizes),
            }
            for each in model.feature_maps
        ]
    )


def totals(model: Inspection, size: FormatBytes) -> dict[str, str]:
    counts = {
        "parameters": f"{model.parameters:,}",
        "mult-adds": f"{model.mult_adds:,}",
        "receptive field": window(model.receptive_field),
        "weights": size(model.weight_bytes),
        "peak activations": size(model.peak_activation_bytes),
    }
    if model.default_boxes:
        counts["default boxes"] = f"{model.default_boxes:,}"
    if model.workspace_bytes is None:
        return counts
    return counts | {
        "workspace": size(model.workspace_bytes),
        "latency": f"{milliseconds(model.latency_ms)} ms",
        "of peak": percent(model.peak_share),
    }


def comparison_table(models: Sequence[Inspection], size: FormatBytes) -> Table:
    def identity(model: Inspection) -> dict[str, str]:
        return {
            "model": model.model,
            "width": "-" if model.width is None else f"{model.width:g}",
            "input": dimensions(model.input_shape),
            "precision": model.precision,
        }

    return _table([identity(model) | totals(model, size) for model in models])


def peaks(models: Sequence[Inspection]) -> dict[str, float]:
    """The core's mult-adds a second, for each precision that any of the models uses."""
    return {name: rate for model in models for name, rate in (model.multiply_peak or {}).items()}


def machine_note(models: Sequence[Inspection]) -> str:
    rates = [f"{rate / 1e9:,.1f} G mult-adds/s in {name}" for name, rate in peaks(models).items()]
    peak = f" The core's measured peak is {' and '.join(rates)}." if rates else ""
    random = [model.random_weights for model in models]
    weights = " on random weights" if all(random) else ", some on random weights" * any(random)
    return f"Timed with one thread of {models[0].target}{weights}.{peak}"


def _field(layer: Layer) -> str:
    if layer.receptive_field is None:
        return "all" if layer.sees_whole_image else "-"
    return window(layer.receptive_field) + "*" * layer.sees_whole_image


def _table(records: Sequence[dict[str, str]]) -> Table:
    longest = max(records, key=len)
    headers = list(longest)
    return Table(headers, [[record.get(header, "-") for header in headers] for record in records])
