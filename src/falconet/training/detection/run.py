"""A detector's run, new or resumed: the recipe, the task and the loop put together."""

from dataclasses import replace

from falconet.graph.passes import without_training_heads
from falconet.training.checkpoint import Record
from falconet.training.detection import recipe
from falconet.training.detection.material import BoxMaterial
from falconet.training.detection.start import DetectorStart
from falconet.training.detection.task import Detection
from falconet.training.loop import Loop
from falconet.training.run import Run
from falconet.training.settings import DEFAULT_BOX_AUGMENTATIONS
from falconet.training.start import trained_as


def train_detector(origin: DetectorStart, material: BoxMaterial, run: Run) -> Record:
    settings, hardware, files = run.settings, run.hardware, run.files
    spec = trained_as(origin.spec, files.model.stem)
    spec = replace(spec, graph=without_training_heads(spec.graph))
    if spec.labels == material.classes:
        spec = replace(spec, label_ids=material.class_ids or spec.label_ids)
    origin, photos = replace(origin, spec=spec), len(material.samples)
    batch = int(settings.batch or recipe.default_batch(photos, hardware.team.size))
    identity = run.identity(
        spec, material.fingerprint, material.teacher, batch, DEFAULT_BOX_AUGMENTATIONS
    )
    new = Record(
        identity | {"loss": origin.loss or ""},
        recipe.default_epochs(origin, photos),
        recipe.LEARNING_RATE,
    )
    record, settings, resumed = run.open(new)
    plan = recipe.BoxRecipe.of(origin, settings, photos, batch, record.epochs)
    task = Detection(origin, material, plan, hardware, files.model)
    Loop(
        task.new_module(),
        task,
        hardware,
        record,
        files.checkpoint,
        batch=batch,
        seed=settings.seed,
        spacing=plan.spacing,
        paces=plan.paces,
    ).run(resumed, run.progress, run.on_epoch)
    return record
