"""What `eval` and `train` measure. JSON, the terminal and the report all show these records."""

from dataclasses import dataclass
from typing import Literal

from falconet.graph import Precision


@dataclass(frozen=True)
class ClassScore:
    """`images` have this label, `predicted` were given it, and `correct` are in both."""

    label: str
    images: int
    predicted: int
    correct: int
    precision: float | None
    recall: float | None
    average_precision: float | None = None


@dataclass(frozen=True)
class Confusion:
    """A cell of the confusion matrix."""

    actual: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Mistake:
    """`confidence` is how sure the model was of its wrong answer."""

    source: str
    actual: tuple[str, ...]
    predicted: tuple[str, ...]
    confidence: float


@dataclass(frozen=True)
class Evaluation:
    """`top1`, `top5` and `map` are fractions. `split` is None for an undivided data set.

    `map` is for multi-label models or data, which have no `confusions`. Cells that are zero are
    left out of those, and `mistakes` are only the most confident ones.
    """

    model: str
    precision: Precision
    split: str | None
    images: int
    top1: float
    top5: float
    map: float | None = None
    classes: tuple[ClassScore, ...] = ()
    confusions: tuple[Confusion, ...] = ()
    mistakes: tuple[Mistake, ...] = ()


@dataclass(frozen=True)
class BoxClassScore:
    """`boxes` are those that must be found. `curve` is the precision at IoU 0.5 for each recall
    from 0 to 1 in hundredths. `precision` and `recall` are at the confidence that `predict` uses.
    """

    label: str
    boxes: int
    ap: float
    ap50: float
    voc07: float | None
    precision: float | None
    recall: float
    curve: tuple[float, ...]


@dataclass(frozen=True)
class JudgedBox:
    """A detection that is right or wrong, or a labelled box that was missed."""

    verdict: Literal["right", "wrong", "missed"]
    label: str
    xyxy: tuple[float, ...]
    confidence: float | None = None


@dataclass(frozen=True)
class BoxMistake:
    source: str
    height: int
    width: int
    missed: int
    wrong: int
    boxes: tuple[JudgedBox, ...]


@dataclass(frozen=True)
class BoxEvaluation:
    """COCO's scores, as fractions. One for a size of object is None if there is no such object.

    `unmatched` are classes of the data that the model lacks, which are not scored. `mistakes` are
    the photos with the most errors at the confidence that `predict` uses.
    """

    model: str
    precision: Precision
    split: str | None
    images: int
    boxes: int
    map: float
    map50: float
    map75: float
    map_small: float | None
    map_medium: float | None
    map_large: float | None
    recall: float
    voc07: float | None
    classes: tuple[BoxClassScore, ...]
    unmatched: tuple[str, ...]
    mistakes: tuple[BoxMistake, ...]


@dataclass(frozen=True)
class Epoch:
    """`epoch` counts from 1. `validation_score` is a fraction: top-1, mAP or agreement."""

    epoch: int
    train_loss: float
    validation_loss: float
    validation_score: float
    learning_rate: float
    seconds: float
