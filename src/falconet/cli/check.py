"""`falconet check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import complain, print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from falconet.data.boxes.survey import BoxCheck
    from falconet.data.survey import DataCheck

_MOST_CLASSES = 40
_MOST_COPIES = 10


@click.command(epilog=options.DATA_HELP)
@click.argument("data")
@click.option(
    "--task",
    type=click.Choice(["classify", "detect"], case_sensitive=False),
    help="Which labels to check, where photos have both classes and boxes.",
)
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Draw the boxes of some photos into this folder, which must be outside the data set.",
)
@click.option(
    "--report",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="Write a page with the boxes' counts, sizes and faults, and those drawings.",
)
@click.option(
    "--samples", type=int, default=12, metavar="N", help="How many photos to draw. By default 12."
)
@options.threads
@options.as_json
def check(data: str, as_json: bool, **rest: Any) -> None:
    """Count a data set, and find duplicates, unreadable photos and faulty boxes."""
    from falconet.api.check import check
    from falconet.data.boxes.survey import BoxCheck

    with progress_bar("Checking") as progress:
        result = check(data, progress=progress, **rest)
    if as_json:
        print_json(result)
        return
    if isinstance(result, BoxCheck):
        _print_boxes(result)
        _print_faults(result)
        if rest["save"]:
            say(f"Drew {len(result.drawn):,} photos in {rest['save']}")
        if rest["report"]:
            say(f"Wrote {rest['report']}")
        if not (rest["save"] or rest["report"]):
            say("To see the boxes on some photos, add --save DIR or --report FILE.html.")
    else:
        kind = "labels, several to a photo" if result.multi_label else "classes"
        say(f"{result.data}: {result.images:,} photos, {len(_names(result)) or 'no'} {kind}", "")
        _print_counts(result, {"all photos": "images"})
        say("")
        _print_faults(result)
    for finding in result.warnings:
        complain(finding, "warning")


def _names(result: "DataCheck") -> list[str]:
    names = list(dict.fromkeys(name for split in result.splits for name in split.classes))
    if len(names) > _MOST_CLASSES:
        names.sort(key=lambda name: -sum(split.classes.get(name, 0) for split in result.splits))
    return names


def _shortened(rows: list[list[str]]) -> list[list[str]]:
    if len(rows) > _MOST_CLASSES:
        gap = [f"({len(rows) - _MOST_CLASSES:,} more in --json)", *[""] * (len(rows[0]) - 1)]
        rows[_MOST_CLASSES // 2 : -_MOST_CLASSES // 2] = [gap]
    return rows


def _print_counts(result: "DataCheck", totals: dict[str, str]) -> None:
    """`totals` are the last rows: a title, and the field of each split to show."""
    splits = result.splits
    rows = _shortened([[x, *(f"{y.classes.get(x, 0):,}" for y in splits)] for x in _names(result)])
    rows += [[title, *(f"{getattr(x, name):,}" for x in splits)] for title, name in totals.items()]
    print_table(["", *(split.name + "*" * split.made for split in splits)], rows)
    if any(split.made for split in splits):
        say("* held out from the training photos, since the data has no validation split")


def _print_boxes(result: "BoxCheck") -> None:
    from falconet.report.box_check import TOTALS, fault_counts

    count = len(_names(result))
    say(
        f"{result.data}: {result.format}, {result.images:,} photos, {result.boxes:,} boxes, "
        f"{count or 'no'} {'class' if count == 1 else 'classes'}",
        "",
    )
    _print_counts(result, TOTALS)
    rows = [
        [
            x.label,
            *(f"{y:,.0f}" for y in (x.smallest, x.median, x.largest, x.small, x.medium, x.large)),
        ]
        for x in result.sizes
    ]
    if rows:
        say("")
        headings = ["side in pixels", "least", "median", "most", "under 32", "32 to 96", "over 96"]
        print_table(headings, _shortened(rows))
    say("", *(f"{title}: {count:,}" for title, count in fault_counts(result).items()))


def _print_faults(result: "DataCheck") -> None:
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
