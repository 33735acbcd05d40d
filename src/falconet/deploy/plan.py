"""What a library's entry points need to know: its programs, and where things lie in memory.

| a model's memory | |
| --- | --- |
| header | a seal that says it is loaded, the kernel set, and who has the workers |
| workers, team | only in a library with threads |
| labels | an offset for each and one more, then the names, each ended by a zero |
| constants | the schedule and the packed weights of one kernel set |
"""

from dataclasses import dataclass
from functools import cached_property

from falconet.compiler.driver import MAILBOX_BYTES
from falconet.compiler.memory import round_up
from falconet.compiler.program import Manifest, Photo
from falconet.compiler.request import CAMERA_MARGIN, CAMERA_PIXEL_BYTES, Number, scratch_bytes
from falconet.compiler.targets import Target
from falconet.graph import ModelSpec
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.runtime.model import class_labels

SEAL, KERNEL_SET, HAS_WORKERS, TEAM_TAKEN = range(0, 32, 8)
WORKERS, WORKERS_BYTES = 128, 1024


@dataclass(frozen=True)
class KernelSet:
    """`pointers` maps an offset in the constants to another, whose address is due there."""

    target: Target
    manifest: Manifest
    constants_bytes: int
    pointers: dict[int, int]

    @property
    def photo(self) -> Photo:
        assert self.manifest.photo is not None
        return self.manifest.photo


@dataclass(frozen=True)
class Plan:
    """`baseline` runs on every CPU that the library may meet, even one that it then refuses."""

    spec: ModelSpec
    name: str
    baseline: Target
    sets: tuple[KernelSet, ...]
    labels_bytes: int
    code_id: bytes

    def private(self, index: int) -> str:
        """The prefix of one kernel set's functions."""
        return f"{self.name}_set{index}_"

    @cached_property
    def classes(self) -> int:
        return len(class_labels(self.spec))

    @property
    def most_answers(self) -> int:
        return self.classes if self.spec.detector is None else self.spec.detector.limit

    @property
    def default_confidence(self) -> float:
        return 0.0 if self.spec.detector is None else DEFAULT_CONFIDENCE

    @property
    def threads(self) -> int:
        return max(x.manifest.threads for x in self.sets)

    @property
    def team_bytes(self) -> int:
        return self.threads * MAILBOX_BYTES

    @property
    def team(self) -> int:
        return WORKERS + WORKERS_BYTES

    @property
    def labels(self) -> int:
        return WORKERS if self.threads == 1 else self.team + self.team_bytes

    @property
    def constants(self) -> int:
        return round_up(self.labels + self.labels_bytes)

    def scratch_bytes(self, width: Number, height: Number) -> Number:
        """The room that one band of a photo needs, in any format."""
        assert self.spec.preprocessing is not None
        shape, steps = self.spec.graph.input_shape, self.spec.preprocessing
        return scratch_bytes(shape, steps, height, width + CAMERA_MARGIN, CAMERA_PIXEL_BYTES)
