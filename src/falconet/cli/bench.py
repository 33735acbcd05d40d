"""`falconet bench`."""

from typing import Any

import click

from falconet.cli import options
from falconet.cli.output import format_bytes, print_json, say


@click.command(epilog=options.MODEL_HELP)
@options.model
@options.loading
@click.option("--seconds", default=1.0, metavar="S", show_default=True, help="How long to measure.")
@options.as_json
def bench(model: str, seconds: float, as_json: bool, **loading: Any) -> None:
    """Time the network on this machine."""
    from falconet.api.bench import bench

    result = bench(model, seconds=seconds, **loading)
    if as_json:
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
