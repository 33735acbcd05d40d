"""`falconet check`."""

from typing import TYPE_CHECKING

import click

from falconet.cli import options
from falconet.cli.output import complain, print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from falconet.data.survey import DataCheck

_MOST_CLASSES = 40
_MOST_COPIES = 10


@click.command(epilog=options.DATA_HELP)
@click.argument("data")
@options.threads
@options.as_json
def check(data: str, threads: int | None, as_json: bool) -> None:
    """Count a data set, and find duplicates and unreadable photos."""
    from falconet.api.check import check

    with progress_bar("Checking") as progress:
        result = check(data, threads=threads, progress=progress)
    if as_json:
        print_json(result)
        return
    _print_counts(result)
    _print_faults(result)
    for finding in result.warnings:
        complain(finding, "warning")


def _print_counts(result: "DataCheck") -> None:
    kind = "labels, several to a photo" if result.multi_label else "classes"
    names = list(dict.fromkeys(name for split in result.splits for name in split.classes))
    say(f"{result.data}: {result.images:,} photos, {len(names) or 'no'} {kind}", "")
    if len(names) > _MOST_CLASSES:
        names.sort(key=lambda name: -sum(split.classes.get(name, 0) for split in result.splits))
    rows = [[x, *(f"{split.classes.get(x, 0):,}" for split in result.splits)] for x in names]
    if len(rows) > _MOST_CLASSES:
        gap = [f"({len(rows) - _MOST_CLASSES:,} more in --json)", *[""] * len(result.splits)]
        rows[_MOST_CLASSES // 2 : -_MOST_CLASSES // 2] = [gap]
    rows.append(["all photos", *(f"{split.images:,}" for split in result.splits)])
    print_table(["", *(split.name + "*" * split.made for split in result.splits)], rows)
    if any(split.made for split in result.splits):
        say("* held out from the training photos, since the data has no validation split")


def _print_faults(result: "DataCheck") -> None:
    say("")
    if result.imbalance:
        say(f"imbalance: the largest class is {result.imbalance:.1f} times the smallest")
    for title, groups in (
        ("duplicates across splits", result.duplicates),
        ("duplicates with different labels", result.conflicts),
    ):
        say(f"{title}: {len(groups):,}")
        say(*(f"  {' = '.join(group.paths)}" for group in groups[:_MOST_COPIES]))
        if len(groups) > _MOST_COPIES:
            say("  (the rest are in --json)")
    say(f"unreadable: {len(result.unreadable):,}", *(f"  {x.error}" for x in result.unreadable))
