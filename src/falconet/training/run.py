"""A run, new or resumed: the recipe, the task and the loop put together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from falconet.evaluation.records import Epoch
from falconet.graph import ModelSpec
from falconet.training import recipe
from falconet.training.checkpoint import Checkpoint, Record
from falconet.training.classifier import Classification
from falconet.training.files import RunFiles
from falconet.training.hardware import Hardware
from falconet.training.loop import Loop
from falconet.training.material import Material
from falconet.training.settings import DEFAULT_AUGMENTATIONS, FINE_TUNING_AUGMENTATIONS, Settings
from falconet.training.start import digest, for_classes
from falconet.vision.streams import Progress


@dataclass(frozen=True)
class Run:
    """How and where to train, whatever the model and the data."""

    settings: Settings
    hardware: Hardware
    files: RunFiles
    resume: bool = False
    progress: Progress = None
    on_epoch: Callable[[Epoch], object] | None = None

    def identity(
        self,
        spec: ModelSpec,
        data: str,
        teacher: ModelSpec | None,
        batch: int,
        augment: Iterable[str],
    ) -> dict[str, str]:
        """What must not change when a run is resumed. `augment` is the default."""
        augment = augment if self.settings.augment is None else self.settings.augment
        return {
            "model": digest(spec),
            "data": data,
            "teacher": digest(teacher) if teacher else "",
            "batch": str(batch),
            "augment": ",".join(sorted(augment)),
            "freeze": str(self.settings.freeze),
            "grow": str(self.settings.grow),
            "seed": str(self.settings.seed),
        }

    def open(self, new: Record) -> tuple[Record, Settings, Checkpoint | None]:
        """A resumed run keeps its own epochs, rate and augmentation, where none are given."""
        fixed = dict(new.identity)
        if self.settings.augment is None:
            del fixed["augment"]
        resumed = self.files.resumed(fixed, self.hardware) if self.resume else None
        record = resumed.record if resumed else new
        record.epochs = int(self.settings.epochs or record.epochs)
        record.learning_rate = float(self.settings.learning_rate or record.learning_rate)
        augment = frozenset(record.identity["augment"].split(",")) - {""}
        return record, replace(self.settings, augment=augment), resumed


def train_classifier(spec: ModelSpec, start: recipe.Start, material: Material, run: Run) -> Record:
    settings, hardware, files = run.settings, run.hardware, run.files
    spec = for_classes(spec, files.model.stem, material.classes)
    photos = len(material.samples)
    batch = int(settings.batch or recipe.default_batch(photos, hardware.team.size))
    by_batch = recipe.normalises_by_batch(start, settings, photos, batch)
    epochs = int(settings.epochs or recipe.default_epochs(start, photos))
    is_long = recipe.would_memorise(start, epochs)
    augment = FINE_TUNING_AUGMENTATIONS if is_long else DEFAULT_AUGMENTATIONS
    new = Record(
        run.identity(spec, material.fingerprint, material.teacher, batch, augment),
        epochs,
        recipe.default_learning_rate(start, spec.graph, batch, by_batch, epochs),
    )
    record, settings, resumed = run.open(new)
    plan = recipe.Recipe(start, record.epochs, by_batch, settings)
    task = Classification(spec, material, plan, hardware, files.model)
    loop = Loop(
        task.new_module(), task, hardware, record, files.checkpoint, batch=batch, seed=settings.seed
    )
    loop.run(resumed, run.progress, run.on_epoch)
    return record
