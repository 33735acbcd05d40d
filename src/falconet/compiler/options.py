"""Everything but the graph that decides what the compiler gives."""

from dataclasses import dataclass

from falconet.compiler.targets import Target
from falconet.graph.spec import Detector, Preprocessing


@dataclass(frozen=True)
class Options:
    """With `preprocessing` a program also takes photos. With `classify` it then ranks their
    classes, and with a `detector` it finds their boxes."""

    target: Target
    threads: int = 1
    preprocessing: Preprocessing | None = None
    classify: bool = False
    detector: Detector | None = None
