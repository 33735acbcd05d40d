"""A classifier's run, new or resumed: the recipe, the task and the loop put together."""

from collections.abc import Callable

from falconet.evaluation.records import Epoch
from falconet.graph import ModelSpec
from falconet.training import recipe
from falconet.training.checkpoint import Record
from falconet.training.classifier import Classification
from falconet.training.files import RunFiles
from falconet.training.hardware import Hardware
from falconet.training.loop import Loop
from falconet.training.material import Material
from falconet.training.settings import Settings
from falconet.training.start import digest, for_classes
from falconet.vision.streams import Progress


def train_classifier(
    spec: ModelSpec,
    start: recipe.Start,
    material: Material,
    settings: Settings,
    hardware: Hardware,
    files: RunFiles,
    *,
    resume: bool = False,
    progress: Progress = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> Record:
    """A resumed run may be given other epochs or another learning rate, and else keeps its own."""
    spec = for_classes(spec, files.model.stem, material.classes)
    photos = len(material.samples)
    batch = int(settings.batch or recipe.default_batch(photos, hardware.team.size))
    by_batch = recipe.normalises_by_batch(start, settings, photos, batch)
    identity = {
        "model": digest(spec),
        "data": material.fingerprint,
        "teacher": digest(material.teacher) if material.teacher else "",
        "batch": str(batch),
        "augment": ",".join(sorted(settings.augment)),
        "freeze": str(settings.freeze),
        "grow": str(settings.grow),
        "seed": str(settings.seed),
    }
    if resumed := files.resumed(identity, hardware) if resume else None:
        record = resumed.record
    else:
        rate = recipe.default_learning_rate(start, spec.graph, batch, by_batch)
        record = Record(identity, recipe.default_epochs(start, photos), rate)
    record.epochs = int(settings.epochs or record.epochs)
    record.learning_rate = float(settings.learning_rate or record.learning_rate)
    plan = recipe.Recipe(start, record.epochs, by_batch, settings)
    task = Classification(spec, material, plan, hardware, files.model)
    loop = Loop(
        task.new_module(), task, hardware, record, files.checkpoint, batch=batch, seed=settings.seed
    )
    loop.run(resumed, progress, on_epoch)
    return record
