"""`falconet train`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import complain, print_json, progress_bar, say

if TYPE_CHECKING:
    from falconet.api.train import Training
    from falconet.evaluation.records import Epoch


@click.command(
    epilog=f"{options.MODEL_HELP} For a classifier, DATA is class folders or a CSV file of photos "
    "and labels. For a detector, it is boxes as VOC, COCO, YOLO or CSV. Its test split is never "
    "read."
)
@options.model
@click.argument("data")
@options.output
@options.width
@options.imgsz
@options.backbone
@click.option("--boxes-per-cell", type=int, metavar="N", help="Anchors in ssd and faster_rcnn.")
@click.option(
    "--loss",
    type=click.Choice(["quality", "multibox"], case_sensitive=False),
    help="An SSD's loss: quality for ssd, and the published multibox for the others.",
)
@click.option("--epochs", type=int, metavar="N", help="By default, to suit the data's size.")
@click.option("--batch", type=int, metavar="N", help="Photos in a step, over all processes.")
@click.option("--learning-rate", "--lr", type=float, metavar="R", help="At its peak.")
@click.option(
    "--augment",
    metavar="LIST",
    help="none, or some of crop,light,rotate,erase,mirror (the default) and flip,vflip,colour. "
    "For detectors, some of crop,zoom,light,mirror (the default) and flip,vflip,colour.",
)
@click.option("--no-weights", "--scratch", is_flag=True, help="Train from scratch.")
@click.option("--no-freeze", is_flag=True, help="Train the pretrained early layers too.")
@click.option("--no-grow", is_flag=True, help="Train at the full image size throughout.")
@click.option("--teacher", metavar="MODEL", help="A model to imitate; DATA then needs no labels.")
@click.option("--unlabelled", metavar="DIR", help="More photos, for the teacher to answer.")
@click.option("--seed", type=int, metavar="N", help="For the order, the views and dropout.")
@click.option("--resume", is_flag=True, help="Continue from the checkpoint beside OUT.")
@click.option("--force", is_flag=True, help="Replace OUT and its checkpoint.")
@options.device
@click.option("--cache-mb", type=int, metavar="N", help="Memory for decoded photos: 2000 MB.")
@options.threads
@options.as_json
def train(
    model: str,
    data: str,
    output: Path,
    no_weights: bool,
    no_freeze: bool,
    no_grow: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a classifier or a detector on your own photos."""
    from falconet.api.train import train

    try:
        with progress_bar("Training") as progress:
            result = train(
                model,
                data,
                output,
                weights=None if no_weights else "pretrained",
                freeze=not no_freeze,
                grow=not no_grow,
                progress=progress,
                on_epoch=_print_epoch,
                **{name: value for name, value in settings.items() if value is not None},
            )
    except KeyboardInterrupt:
        complain("repeat the command with --resume to continue", "stopped")
        raise
    if result and as_json:
        print_json(result)
    elif result:
        say(*_summary(result))


def _print_epoch(epoch: "Epoch") -> None:
    print(
        f"epoch {epoch.epoch}: loss {epoch.train_loss:.3f}, "
        f"validation {epoch.validation_score:.1%}, {epoch.seconds:.0f} s",
        file=sys.stderr,
        flush=True,
    )


def _summary(result: "Training") -> list[str]:
    from falconet.cli.evaluate import score_lines

    if result.validation:
        scores = score_lines(result.validation)
    else:
        best = next(each for each in result.epochs if each.epoch == result.best_epoch)
        scores = [
            f"{best.validation_score:.1%} agreement with the teacher on the validation photos"
        ]
    return [
        f"{result.output}: {len(result.labels)} classes, from epoch {result.best_epoch} of "
        f"{result.epochs[-1].epoch} on {result.train_images:,} photos",
        *(f"  {line.strip()}" for line in scores),
        f"  report: {result.report}",
    ]
