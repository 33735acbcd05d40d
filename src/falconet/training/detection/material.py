"""What a detector learns from: labelled boxes, a teacher's, or both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from falconet.data.box_records import BoxSample
from falconet.errors import FalconetError
from falconet.evaluation.classes import match_classes
from falconet.graph import ModelSpec
from falconet.runtime.model import Model, class_labels
from falconet.vision.images import read_pixels
from falconet.vision.results import Detections

# Between these confidences a teacher is in doubt, and its box becomes an ignored region.
_DOUBTFUL, _SURE = 0.2, 0.4


@dataclass(frozen=True)
class BoxMaterial:
    """`taught` are more photos to train on, with the teacher's boxes for labels.

    Unless the data is `labelled`, the boxes in `train` and `validation` are the teacher's too.
    """

    train: tuple[BoxSample, ...]
    validation: tuple[BoxSample, ...]
    classes: tuple[str, ...]
    class_ids: tuple[str, ...]
    fingerprint: str
    teacher: ModelSpec | None = None
    taught: tuple[BoxSample, ...] = ()
    labelled: bool = True

    @property
    def samples(self) -> tuple[BoxSample, ...]:
        return self.train + self.taught

    def with_unlabelled(
        self, paths: Sequence[Path], fingerprint: str, threads: int | None = None
    ) -> "BoxMaterial":
        """A photo that the data set has too keeps its place there."""
        assert self.teacher is not None
        taken = {sample.path.resolve() for sample in self.train + self.validation}
        fresh = [path for path in paths if path.resolve() not in taken]
        taught = teachers_boxes(self.teacher, fresh, self.classes, threads)
        return replace(self, taught=taught, fingerprint=self.fingerprint + fingerprint)


def from_teacher(
    teacher: ModelSpec,
    train: Sequence[Path],
    validation: Sequence[Path],
    fingerprint: str,
    threads: int | None = None,
) -> BoxMaterial:
    """For photos with no labels at all. The classes are the teacher's."""
    classes = tuple(dict.fromkeys(class_labels(teacher)))
    ids = teacher.label_ids if len(teacher.label_ids) == len(classes) else ()
    parts = [teachers_boxes(teacher, paths, classes, threads) for paths in (train, validation)]
    if any(all(sample.difficult.all() for sample in part) for part in parts):
        raise FalconetError(f"{teacher.name} finds too little in these photos to teach from")
    return BoxMaterial(parts[0], parts[1], classes, ids, fingerprint, teacher, labelled=False)


def teachers_boxes(
    teacher: ModelSpec, paths: Sequence[Path], classes: Sequence[str], threads: int | None = None
) -> tuple[BoxSample, ...]:
    """It answers each whole photo once, and its boxes then follow the student's random views."""
    model, matches = Model(teacher, threads=threads), match_classes(teacher, classes)
    names = {index: name for name, indices in matches.items() for index in indices}

    def answer(number: int, path: Path) -> BoxSample:
        pixels = read_pixels(path)
        found = model(pixels, conf=_DOUBTFUL)
        assert isinstance(found, Detections)
        found = found[np.isin(found.class_id, list(names))]
        return BoxSample(
            path,
            (pixels.shape[0], pixels.shape[1]),
            found.xyxy.astype(np.float64),
            tuple(names[index] for index in found.class_id.tolist()),
            found.confidence < _SURE,
            np.zeros(len(found), np.bool_),
            found.area.astype(np.float64),
            number,
        )

    return tuple(map(answer, range(len(paths)), paths))
