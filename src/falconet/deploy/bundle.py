"""What an exporter is given, and what it gives back."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from falconet.deploy.parity import Runner
from falconet.errors import FalconetError
from falconet.graph import ModelSpec

# A header or a library of such a name would stand in for the system's own, or is a build target
# or one of Kotlin's types.
_TAKEN_NAMES = frozenset(
    """c m dl rt z log gcc android pthread system example all clean test install help jni java
    assert complex ctype errno features fenv float inttypes limits locale math memory sched setjmp
    signal stdarg stdbool stddef stdint stdio stdlib string strings threads time unistd wchar
    windows index list int""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Settings:
    """`name` starts the files' and the functions' names, and is safe in any of their languages."""

    target: str
    name: str = "model"
    cpu: str | None = None
    threads: int = 1
    external_weights: bool = False
    jni: bool = False
    bare: bool = False
    conf: float | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?=.{1,40}\Z)[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", str(self.name)):
            raise FalconetError(
                f"the name {self.name!r} must be up to 40 ASCII letters, digits and single "
                "underscores, from a letter on, such as cell_counter"
            )
        if self.name.lower() in _TAKEN_NAMES:
            raise FalconetError(
                f"C, Kotlin or their tools already use the name {self.name!r}: choose another"
            )


@dataclass(frozen=True)
class Bundle:
    """`runners` run the files where they were written. A size that does not apply is None.

    `cpus` names the kernel sets, fastest first. `code_id` is the same for two exports whose weights
    files can stand in for each other.
    """

    runners: Sequence[Runner]
    cpus: tuple[str, ...] = ()
    code_bytes: int | None = None
    weights_bytes: int | None = None
    memory_bytes: int | None = None
    workspace_bytes: int | None = None
    code_id: str | None = None


# Writes a model's files into an empty folder, which becomes the user's once the check has passed.
Exporter = Callable[[ModelSpec, Settings, Path], Bundle]
