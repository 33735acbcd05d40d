"""What a classifier learns from."""

from dataclasses import dataclass
from functools import cached_property

from falconet.data import Sample, TrainingData
from falconet.graph import ModelSpec
from falconet.runtime.model import class_labels, is_multi_label


@dataclass(frozen=True)
class Material:
    """Where `photos` have no labels, the classes are the teacher's."""

    photos: TrainingData
    teacher: ModelSpec | None = None
    unlabelled: TrainingData | None = None

    @cached_property
    def samples(self) -> tuple[Sample, ...]:
        """The photos to train on. One that the data set has too keeps its place there."""
        own = self.photos
        if self.unlabelled is None:
            return own.train
        taken = {sample.path.resolve() for sample in own.train + own.validation}
        extra = self.unlabelled.train + self.unlabelled.validation
        return own.train + tuple(each for each in extra if each.path.resolve() not in taken)

    @property
    def classes(self) -> tuple[str, ...]:
        if self.teacher and not self.photos.classes:
            return class_labels(self.teacher)
        return self.photos.classes

    @property
    def multi_label(self) -> bool:
        if self.teacher and not self.photos.classes:
            return is_multi_label(self.teacher)
        return self.photos.multi_label

    @property
    def fingerprint(self) -> str:
        return self.photos.fingerprint + (self.unlabelled.fingerprint if self.unlabelled else "")
