"""`falconet inspect`."""

from pathlib import Path
from typing import Any

import click

from falconet.cli import options
from falconet.cli.output import format_bytes, print_json, print_table, progress_bar, say


@click.command(epilog=options.MODEL_HELP)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--width", type=float, multiple=True, metavar="W", help="A zoo network's width multiplier."
)
@click.option(
    "--imgsz",
    type=options.ImageSize(),
    multiple=True,
    metavar="N",
    help="The input size: N, or HEIGHTxWIDTH.",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "int8"], case_sensitive=False),
    multiple=True,
    help="By default, the model's own.",
)
@options.backbone
@click.option("--profile", is_flag=True, help="Time each layer on one thread.")
@options.target
@click.option(
    "--report",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="Profile, and write a page with the network's diagram and charts.",
)
@options.as_json
def inspect(
    models: tuple[str, ...], imgsz: tuple[int | tuple[int, int], ...], as_json: bool, **rest: Any
) -> None:
    """Show each layer's shape and cost, or compare models.

    Repeat --width, --imgsz or --precision to compare every combination.
    """
    from falconet.api.inspect import inspect
    from falconet.report import wording
    from falconet.report.records import Comparison

    with progress_bar("profiling") as progress:
        result = inspect(*models, imgsz=list(imgsz), progress=progress, **rest)
    if as_json:
        print_json(result)
        return
    if isinstance(result, Comparison):
        shown = result.models
        print_table(*wording.comparison_table(shown, format_bytes))
    else:
        shown = (result,)
        print_table(*wording.layer_table(result, format_bytes))
        if any(layer.receptive_field and layer.sees_whole_image for layer in result.layers):
            say(wording.FIELD_NOTE)
        if result.feature_maps:
            say("")
            print_table(*wording.map_table(result))
        say("", wording.title(result))
        say(*(f"  {x:<18}{value}" for x, value in wording.totals(result, format_bytes).items()))
    if shown[0].target:
        say("", wording.machine_note(shown))
    if rest["report"]:
        say(f"Wrote {rest['report']}")
