"""`falconet bench`."""

from typing import Annotated

import typer

from falconet.cli import options
from falconet.cli.output import format_bytes, print_json, say


def bench(
    model: options.ModelArgument,
    precision: options.PrecisionOption = None,
    threads: options.ThreadsOption = None,
    imgsz: options.ImgszOption = None,
    width: options.WidthOption = None,
    no_weights: options.NoWeightsOption = False,
    target: options.TargetOption = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to measure for.")] = 1.0,
    json: options.JsonOption = False,
) -> None:
    """Time the network on this machine."""
    from falconet.api.bench import bench

    loading = options.load_options(precision, no_weights, width, imgsz, threads, target)
    result = bench(model, seconds=seconds, **loading)
    if json:
        print_json(result)
        return
    shape = "x".join(map(str, result.input_shape))
    cores = "1 thread" if result.threads == 1 else f"{result.threads} threads"
    say(
        f"{result.model}, {result.precision}, {shape}, on {result.target} with {cores}",
        f"  {result.latency_ms:.3f} ms, the median of {result.runs:,} runs"
        f" (fastest {result.min_ms:.3f}, 90% within {result.p90_ms:.3f})",
        f"  {1e3 / result.latency_ms:,.0f} images/s,"
        f" {result.mult_adds / result.latency_ms / 1e6:,.1f} G mult-adds/s,"
        f" workspace {format_bytes(result.workspace_bytes)}",
    )
