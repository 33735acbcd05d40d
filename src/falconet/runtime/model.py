"""A compiled model: pictures in, answers out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar, cast, overload

import numpy as np

from falconet.errors import FalconetError
from falconet.graph import Array, ModelSpec, Precision
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.graph.passes import final_curve
from falconet.graph.spec import Task
from falconet.runtime.engine import Engine, check_confidence
from falconet.vision.images import ImageLike, Pixels, origin, read_pixels
from falconet.vision.results import Classification, Detections, Result
from falconet.vision.streams import Item, OnError, Source, expand, is_many, map_ahead

T = TypeVar("T")

DEFAULT_TOP = 5
# The confidence from which a multi-label model says that a label applies.
PRESENT = 0.5


def class_count(spec: ModelSpec) -> int | None:
    """How many classes the model scores, or None if its outputs are something else."""
    if spec.detector is not None:
        return spec.detector.class_count(spec.graph)
    shapes = spec.graph.output_shapes
    if len(shapes) != 1 or sum(size > 1 for size in shapes[0]) > 1:
        return None
    return max(shapes[0])


def class_labels(spec: ModelSpec) -> tuple[str, ...]:
    """The name of each class. Classes without names go by their numbers."""
    return spec.labels or spec.label_ids or tuple(map(str, range(class_count(spec) or 0)))


def is_multi_label(spec: ModelSpec) -> bool:
    """Whether a classifier ends in a sigmoid, so that each class is judged on its own."""
    return spec.task == "classify" and final_curve(spec.graph) == "sigmoid"


def check_can_answer(spec: ModelSpec) -> None:
    """Raise the reason, if there is one, why this model cannot say what a picture shows."""
    if reason := _why_no_answer(spec):
        raise FalconetError(reason)


def _why_no_answer(spec: ModelSpec) -> str | None:
    classes = class_count(spec)
    if spec.provenance.random:
        return (
            f"{spec.name} as loaded has no trained weights, and random ones serve run and bench "
            "only: 'falconet models' lists the pretrained networks, all at width 1"
        )
    if classes is None:
        shapes = ", ".join("x".join(map(str, shape)) for shape in spec.graph.output_shapes)
        return f"{spec.name} outputs {shapes}, not one score a class: it serves run and bench only"
    if spec.preprocessing is None:
        return no_preprocessing(spec)
    if len(class_labels(spec)) != classes:
        return f"{spec.name} scores {classes} classes but has {len(class_labels(spec))} labels"
    return None


def no_preprocessing(spec: ModelSpec) -> str:
    """What to tell a user who gives photos to a model that takes only tensors."""
    return (
        f"{spec.name} does not say how to normalise a photo: record that with "
        "falconet convert FILE -o OUT.falconet --mean M --std S"
    )


class Model:
    """A network compiled for this CPU, with its preprocessing and labels.

    It is safe to call from several threads, survives a fork, and can be pickled.
    """

    def __init__(
        self, spec: ModelSpec, *, threads: int | None = None, target: str | None = None
    ) -> None:
        self.spec = spec
        self.labels = class_labels(spec)
        self.multi_label = is_multi_label(spec)
        self._asked_for = {"threads": threads, "target": target}
        self._refusal = _why_no_answer(spec)
        self.engine = Engine(
            spec.graph,
            spec.preprocessing,
            classify=self._refusal is None and spec.task == "classify",
            detector=None if self._refusal else spec.detector,
            threads=threads,
            target=target,
        )

    @property
    def task(self) -> Task:
        return self.spec.task

    @property
    def precision(self) -> Precision:
        return self.spec.precision

    @property
    def threads(self) -> int:
        return self.engine.threads

    @property
    def target(self) -> str:
        return self.engine.target

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape that `run` takes, after the batch axis."""
        return self.spec.graph.input_shape

    def __repr__(self) -> str:
        return f"<Model {self.spec.name}: {self.precision}, {self.target}, threads={self.threads}>"

    def __reduce__(self) -> tuple[Callable[[ModelSpec], "Model"], tuple[ModelSpec]]:
        # The receiver picks its own defaults: it may have another CPU or fewer cores.
        return partial(type(self), **self._asked_for), (self.spec,)  # type: ignore[arg-type]

    def run(self, x: Array) -> list[Array]:
        """The network alone: a normalised float32 NCHW batch in, float32 arrays out."""
        return self.engine.run(x)

    def preprocess(self, image: ImageLike, *, bgr: bool = False) -> Array:
        """A picture resized, cropped and normalised into a batch of one for `run`."""
        if self.spec.preprocessing is None:
            raise FalconetError(no_preprocessing(self.spec))
        return self.engine.preprocess(read_pixels(image), _is_bgr(image, bgr))

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, image: ImageLike, *, bgr: bool = ..., top: int | None = ..., conf: float | None = ...
    ) -> Result: ...

    @overload
    def __call__(
        self,
        image: Iterable[ImageLike],
        *,
        bgr: bool = ...,
        top: int | None = ...,
        conf: float | None = ...,
    ) -> list[Result]: ...

    def __call__(
        self, image: Source, *, bgr: bool = False, top: int | None = None, conf: float | None = None
    ) -> Result | list[Result]:
        """The classes or the boxes in a path, encoded bytes, a PIL image or a uint8 array.

        A list gives a list. `bgr=True` says that arrays are in OpenCV's channel order. An answer
        has at most `top` entries, each with a confidence of at least `conf`. By default a detector
        gives every box from 0.25 and a classifier five classes, to which a multi-label model adds
        any others that apply.
        """
        self._check_call(top, conf)
        if is_many(image):
            return list(self.answer_each(image, answer_only, bgr=bgr, top=top, conf=conf))
        one = cast("ImageLike", image)
        return self._answer(one, read_pixels(one), _is_bgr(one, bgr), top, conf)

    def stream(
        self,
        source: Source,
        *,
        bgr: bool = False,
        top: int | None = None,
        conf: float | None = None,
        on_error: OnError = None,
    ) -> Iterator[Result]:
        """Answers in order for a file, a folder, a glob, a video, or any iterable of those and of
        pictures.

        An unreadable picture raises its error, unless `on_error` takes it: then it is left out.
        """
        self._check_call(top, conf)
        images = expand(source, on_error)
        return self.answer_each(images, answer_only, bgr=bgr, top=top, conf=conf, on_error=on_error)

    def answer_each(
        self,
        images: Iterable[Item],
        finish: Callable[[Result, Pixels], T],
        *,
        bgr: bool = False,
        top: int | None = None,
        conf: float | None = None,
        on_error: OnError = None,
    ) -> Iterator[T]:
        """As `stream`, where each item is one picture or one Video, never a folder or a glob.

        What is yielded is `finish(answer, RGB pixels)`, which may be called on another thread.
        """
        self._check_call(top, conf)

        def answer(image: ImageLike, pixels: Pixels, alone: bool = False) -> T:
            swapped = _is_bgr(image, bgr) and pixels.ndim == 3
            result = self._answer(image, pixels, swapped, top, conf, alone)
            return finish(result, pixels[..., ::-1] if swapped else pixels)

        def ahead(image: ImageLike) -> Callable[[], T]:
            if self.threads == 1:
                return partial(answer, image, read_pixels(image))
            # A photo for each core beats splitting one photo: no thread waits, so none spins.
            done = answer(image, read_pixels(image), alone=True)
            return lambda: done

        return map_ahead(
            images, ahead, lambda image: answer(image, read_pixels(image)), self.threads, on_error
        )

    def _check_call(self, top: int | None, conf: float | None) -> None:
        if self._refusal:
            raise FalconetError(self._refusal)
        if top is not None and top < 1:
            raise FalconetError(f"top must be 1 or more, not {top}")
        if conf is not None:
            check_confidence(conf)

    def _answer(
        self,
        image: ImageLike,
        pixels: Pixels,
        bgr: bool,
        top: int | None,
        conf: float | None,
        alone: bool = False,
    ) -> Result:
        if self.task == "detect":
            found = self.engine.detect(
                pixels, bgr, DEFAULT_CONFIDENCE if conf is None else conf, alone
            )
            xyxy, confidence, class_id = (values[:top] for values in found)
            return Detections(xyxy, confidence, class_id, self._names(class_id), *origin(image))
        class_id, confidence = self._classify(pixels, bgr, top, alone)
        result = Classification(class_id, self._names(class_id), confidence, *origin(image))
        return result if conf is None else result.above(conf)

    def _classify(
        self, pixels: Pixels, bgr: bool, top: int | None, alone: bool
    ) -> tuple[Array, Array]:
        if top is not None or not self.multi_label:
            return self.engine.classify(pixels, bgr, top or DEFAULT_TOP, alone)
        class_id, confidence = self.engine.classify(pixels, bgr, len(self.labels), alone)
        kept = max(DEFAULT_TOP, int(np.count_nonzero(confidence >= PRESENT)))
        return class_id[:kept], confidence[:kept]

    def _names(self, class_id: Array) -> list[str]:
        return [self.labels[index] for index in class_id.tolist()]


def answer_only(result: Result, pixels: Pixels) -> Result:
    return result


def _is_bgr(image: ImageLike, bgr: bool) -> bool:
    """Files and PIL images know their own channel order."""
    return bgr and isinstance(image, np.ndarray)
