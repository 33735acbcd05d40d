"""`falconet models`."""

import click

from falconet.cli import options
from falconet.cli.output import format_bytes, print_json, print_table, say


@click.command()
@options.as_json
def models(as_json: bool) -> None:
    """List the zoo: size, cost, published accuracy and licence."""
    from falconet.api.models import models

    entries = models()
    if as_json:
        print_json(entries)
        return
    print_table(
        ["name", "input", "parameters", "M mult-adds", "float32", "top-1", "licence"],
        [
            [
                entry.name,
                entry.imgsz,
                f"{entry.parameters:,}",
                f"{entry.mult_adds / 1e6:,.0f}",
                format_bytes(entry.size_bytes),
                "-" if entry.top1 is None else f"{entry.top1:.1%}",
                entry.licence or "no weights",
            ]
            for entry in entries
        ],
    )
    say("", "top-1 is the publisher's figure on ImageNet's validation set.")
