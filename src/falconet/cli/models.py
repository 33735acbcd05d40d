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
        ["name", "input", "parameters", "M mult-adds", "float32", "accuracy", "licence"],
        [
            [
                entry.name,
                entry.imgsz if isinstance(entry.imgsz, int) else "x".join(map(str, entry.imgsz)),
                f"{entry.parameters:,}",
                f"{entry.mult_adds / 1e6:,.0f}",
                format_bytes(entry.size_bytes),
                f"{accuracy:.1%}" if (accuracy := entry.top1 or entry.map) else "-",
                entry.licence or "no weights",
            ]
            for entry in entries
        ],
    )
    say("", "Accuracy is the publisher's: top-1 on ImageNet, or for a detector mAP on COCO.")
