"""How far a search has come, in a folder beside its output, so that it can be resumed."""

import time
import warnings
from pathlib import Path

import msgspec

from falconet.compression.candidates import Candidate
from falconet.errors import FalconetError
from falconet.storage import atomic_write


class Course(msgspec.Struct):
    """One run of training, on so many of the photos. It has a `score` once it has ended."""

    photos: int
    epochs: int
    score: float | None = None


class Entries(msgspec.Struct):
    """`identity` must not change on resuming. `pace` is training's time over its estimate."""

    identity: dict[str, str]
    seconds: float = 0.0
    pace: float = 1.0
    candidates: list[Candidate] = []
    rounds: list[list[int]] = []
    teaches: bool | None = None
    courses: dict[str, Course] = {}


class Journal:
    def __init__(self, output: Path, resume: bool, force: bool, started: float) -> None:
        """Raises if starting would replace something unasked. `started` is by `time.monotonic`."""
        self.folder = output.with_suffix(".fit")
        self._path, self._started = self.folder / "search.json", started
        self.entries = Entries({})
        if resume and self._path.exists():
            try:
                self.entries = msgspec.json.decode(self._path.read_bytes(), type=Entries)
            except msgspec.MsgspecError as error:
                raise FalconetError(f"{self._path} is damaged: start again with --force") from error
            self._started -= self.entries.seconds
        elif self.folder.exists() and not force:
            way = "continue its search with --resume" if self._path.exists() else "move it"
            raise FalconetError(f"{self.folder} exists: {way}, or start again with --force")
        elif resume:
            warnings.warn(f"there is no {self._path}, so this is a new search", stacklevel=3)

    @property
    def seconds(self) -> float:
        """Spent so far, before any interruption too."""
        return time.monotonic() - self._started

    def identify(self, identity: dict[str, str]) -> None:
        known = self.entries.identity or identity
        if changed := [name for name in identity if known.get(name) != identity[name]]:
            raise FalconetError(
                f"{self.folder} is from a search that differs in {', '.join(changed)}: "
                "repeat that search's command, or use --force in place of --resume"
            )
        self.entries.identity = identity

    def save(self) -> None:
        self.entries.seconds = self.seconds
        with atomic_write(self._path) as draft:
            draft.write_bytes(msgspec.json.encode(self.entries))
