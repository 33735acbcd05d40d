"""The detectors' cases. Scores are mAP50 / mAP, in points."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.training.command import DATA, falconet, row, timed

BCCD, RACCOON = DATA / "bccd", DATA / "raccoon" / "data"
_FEW = 4


class Case(NamedTuple):
    model: str
    data: Path
    test: tuple[object, ...]
    options: tuple[str, ...] = ()
    target: str = ""


_BCCD_TEST = (BCCD, "--split=test")
CASES = {
    "ssd": Case("ssd", BCCD, _BCCD_TEST, target="92 / 62 in ten minutes"),
    "raccoon": Case("ssd", RACCOON / "train_labels.csv", (RACCOON / "test_labels.csv",), (), "90"),
    "faster_rcnn": Case("faster_rcnn", BCCD, _BCCD_TEST, target="88"),
    "quality": Case("ssd", BCCD, _BCCD_TEST, ("--epochs=12",)),
    "multibox": Case("ssd", BCCD, _BCCD_TEST, ("--epochs=12", "--loss=multibox")),
}


def _points(scores: dict[str, Any]) -> str:
    return f"{100 * scores['map50']:.1f} / {100 * scores['map']:.1f}"


def run_case(name: str, folder: Path, *options: str) -> None:
    """Only the finished model, and its int8 form, are shown the test photos."""
    case, output, int8 = CASES[name], folder / f"{name}.falconet", folder / f"{name}.int8.falconet"
    options = (*case.options, *options)
    result, seconds, cpu_seconds = timed(
        "train", case.model, case.data, "-o", output, "--force", *options
    )
    validation = f"{_points(result['validation'])} at epoch {result['best_epoch']}"
    run = f"`falconet train {case.model}` {case.data.relative_to(DATA)} {' '.join(options)}"
    scores = _points(falconet("eval", output, *case.test))
    row(run, seconds, cpu_seconds, validation, scores, case.target)
    if case.target:
        _, seconds, cpu_seconds = timed("quantize", output, case.data, "-o", int8)
        scores = _points(falconet("eval", int8, *case.test))
        row("the same in int8", seconds, cpu_seconds, "", scores, "within 1")


def overfit(folder: Path, *options: str) -> None:
    """The VGG detectors, at a small size, are scored on the few photos that they train on."""
    few, output = folder / "few", folder / "few.falconet"
    for split in ("train", "val"):
        (few / split).mkdir(parents=True)
        for number in range(1, _FEW + 1):
            for file in RACCOON.parent.glob(f"*/raccoon-{number}.*"):
                shutil.copyfile(file, few / split / file.name)
    options = ("--imgsz=96", "--epochs=40", "--augment=none", *options)
    for model in ("ssd300", "faster_rcnn"):
        command = ("train", model, few, "--backbone=vgg16", "-o", output, "--force", *options)
        result, seconds, cpu_seconds = timed(*command)
        run = f"`falconet train {model}` on {_FEW} photos {' '.join(options)}"
        row(run, seconds, cpu_seconds, f"{_points(result['validation'])} on the same", "")
