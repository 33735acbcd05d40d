"""What `falconet train` starts from: a classifier, a zoo detector on one, or a user's detector."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal, get_args

from falconet.api.load import ModelSource, load_spec
from falconet.data import box_training_data, holds_boxes, training_data
from falconet.data.opening import DataSource
from falconet.errors import FalconetError
from falconet.graph import ModelSpec
from falconet.runtime.model import check_can_answer, class_labels
from falconet.training.detection.design import zoo_detector
from falconet.training.detection.material import BoxMaterial, from_teacher
from falconet.training.detection.start import DetectorStart, Loss, for_box_classes, last_filters
from falconet.training.material import Material
from falconet.training.recipe import Start
from falconet.training.settings import check_whole
from falconet.training.start import check_trainable
from falconet.training.thinning import thinned
from falconet.zoo import PRETRAINED, build
from falconet.zoo.detectors import DETECTORS
from falconet.zoo.registry import ImageSize, image_size
from falconet.zoo.ssd import MAX_BOXES_PER_CELL


@dataclass(frozen=True)
class ModelChoice:
    """The arguments of `train` that say what the model is."""

    model: ModelSource
    weights: Literal["pretrained"] | None
    width: float | None
    imgsz: ImageSize | None
    backbone: ModelSource | None
    boxes_per_cell: int | None
    loss: Loss | None

    def __post_init__(self) -> None:
        check_whole("boxes per cell", self.boxes_per_cell, 1, MAX_BOXES_PER_CELL)
        if self.loss not in (None, *get_args(Loss)):
            raise FalconetError(f"loss is {self.loss!r}, but must be quality or multibox")
        if self.boxes_per_cell and self.zoo_detector not in ("ssd", "faster_rcnn"):
            raise FalconetError("boxes per cell is for ssd and faster_rcnn only")
        if self.backbone is not None and not self.zoo_detector:
            raise FalconetError(f"backbone is for the zoo's detectors only: {', '.join(DETECTORS)}")
        if isinstance(self.backbone, str) and self.backbone in DETECTORS:
            raise FalconetError(f"{self.backbone} is a detector, but a backbone is a classifier")
        if self.imgsz is not None:
            image_size(self.imgsz)

    @property
    def zoo_detector(self) -> str | None:
        return self.model if isinstance(self.model, str) and self.model in DETECTORS else None

    def load(self) -> tuple[ModelSpec, Start]:
        """The model or, for a zoo detector, its backbone."""
        model, width, imgsz = self.model, self.width, self.imgsz
        if name := self.zoo_detector:
            model, imgsz = self.backbone or DETECTORS[name].backbone, None
        if self.weights and isinstance(model, str) and model in PRETRAINED and (width or 1) < 1:
            thin = build(model, width=width or 1, imgsz=imgsz, seed=None)
            wide = load_spec(model, imgsz=imgsz)
            return replace(wide, graph=thinned(wide.graph, thin)), "thinned"
        spec = load_spec(model, weights=self.weights, width=width, imgsz=imgsz)
        check_trainable(spec)
        if self.loss and not (self.zoo_detector or spec.detector):
            raise FalconetError(f"{spec.name} is a classifier, and loss is for detectors only")
        return spec, "scratch" if spec.provenance.random else "pretrained"

    def detector(self, spec: ModelSpec, start: Start, material: BoxMaterial) -> DetectorStart:
        """From what `load` gave."""
        if not self.zoo_detector:
            fitted = for_box_classes(spec, material.classes)
            is_known = set(class_labels(fitted)) <= set(class_labels(spec))
            heads = frozenset() if is_known and start != "scratch" else last_filters(fitted.graph)
            return DetectorStart.of(fitted, start, heads, self.loss)
        return zoo_detector(
            self.zoo_detector,
            spec,
            start,
            material.samples,
            material.classes,
            size=None if self.imgsz is None else image_size(self.imgsz),
            boxes_per_cell=self.boxes_per_cell,
            loss=self.loss,
        )

    def warn_of_scratch(self, spec: ModelSpec) -> None:
        if self.weights and spec.provenance.random:
            at_width = f" at width {self.width:g}" if self.width and self.width > 1 else ""
            warnings.warn(
                f"{spec.name} has no pretrained weights{at_width}, so it trains from scratch, "
                "which needs far more photos and time",
                stacklevel=3,
            )


def load_teacher(teacher: ModelSource | None, detects: bool) -> ModelSpec | None:
    if teacher is None:
        return None
    check_can_answer(spec := load_spec(teacher))
    if detects != (spec.task == "detect"):
        theirs, ours = ("classifier", "detector") if detects else ("detector", "classifier")
        raise FalconetError(f"{spec.name} is a {theirs}, and cannot teach a {ours}")
    return spec


def class_material(
    data: DataSource, teacher: ModelSpec | None, unlabelled: DataSource | None, threads: int | None
) -> Material:
    photos = training_data(data, labelled=None if teacher else True, threads=threads)
    if unlabelled is None:
        return Material(photos, teacher)
    return Material(photos, teacher, training_data(unlabelled, labelled=False, threads=threads))


def box_material(
    data: DataSource, teacher: ModelSpec | None, unlabelled: DataSource | None, threads: int | None
) -> BoxMaterial:
    if teacher and not holds_boxes(data):
        photos = training_data(data, labelled=False, threads=threads)
        train, validation = ([x.path for x in part] for part in (photos.train, photos.validation))
        material = from_teacher(teacher, train, validation, photos.fingerprint, threads)
    else:
        own = box_training_data(data, threads=threads)
        ids = own.class_ids
        material = BoxMaterial(
            own.train, own.validation, own.classes, ids, own.fingerprint, teacher
        )
    if unlabelled is None:
        return material
    extra = training_data(unlabelled, labelled=False, threads=threads)
    paths = [sample.path for sample in extra.train + extra.validation]
    return material.with_unlabelled(paths, extra.fingerprint, threads)
