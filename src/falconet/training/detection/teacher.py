"""A teacher with the student's own anchors, such as the original of a pruned detector."""

from collections.abc import Sequence

from torch import Tensor

from falconet.evaluation.classes import match_classes
from falconet.graph import ModelSpec
from falconet.graph.passes import without_training_heads
from falconet.runtime.model import class_labels
from falconet.training.detection.outputs import Reader
from falconet.training.frozen import Frozen
from falconet.training.hardware import Hardware


def lines_up(teacher: ModelSpec, student: ModelSpec) -> bool:
    """Whether both take the same input, and each row of their outputs means the same."""

    def layout(spec: ModelSpec) -> Sequence[object]:
        graph, steps, detector = spec.graph, spec.preprocessing, spec.detector
        assert steps is not None
        assert detector is not None
        pixels = graph.input_shape, steps.mean, steps.std, steps.bgr, steps.resize
        return pixels, detector.anchors, graph.output_shapes[1:]

    knows_all = set(class_labels(student)) <= set(class_labels(teacher))
    return len(student.graph.outputs) == 2 and knows_all and layout(teacher) == layout(student)


class RowTeacher:
    """It sees the student's very input. `images` is about how many."""

    def __init__(self, spec: ModelSpec, student: ModelSpec, hardware: Hardware, images: int):
        assert spec.detector is not None
        self._network = Frozen(without_training_heads(spec.graph), hardware, images)
        self._reader = Reader(spec.detector, hardware.device)
        matches = match_classes(spec, labels := class_labels(student))
        self._columns = [min(matches[name]) for name in labels]

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's logits, in the student's order of classes, and its box."""
        scores, boxes = self._network(pixels)
        return self._reader.logits(scores)[..., self._columns], self._reader.boxes(boxes)[..., 0, :]
