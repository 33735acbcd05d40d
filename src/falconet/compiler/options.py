"""Everything but the graph that decides what the compiler gives."""

from dataclasses import dataclass

from falconet.compiler.targets import Target
from falconet.graph.spec import Detector, Preprocessing


@dataclass(frozen=True)
class Options:
    """With `preprocessing` a program also takes photos. With `classify` it then ranks their
    classes, and with a `detector` it finds their boxes.

    An `exported` program takes only photos, a camera's frames among them, and needs no float32 copy
    of its input. With `any_weights`, its code suits other weights for the same layers.
    """

    target: Target
    threads: int = 1
    preprocessing: Preprocessing | None = None
    classify: bool = False
    detector: Detector | None = None
    exported: bool = False
    any_weights: bool = False
