"""Everything but the graph that decides what the compiler gives."""

from dataclasses import dataclass

from falconet.compiler.targets import Target
from falconet.graph.spec import Preprocessing


@dataclass(frozen=True)
class Options:
    """With `preprocessing` a program also takes photos, and with `classify` it ranks classes."""

    target: Target
    threads: int = 1
    preprocessing: Preprocessing | None = None
    classify: bool = False
