"""A run's files, and the rule that none is replaced unasked."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from falconet.errors import FalconetError
from falconet.training.checkpoint import Checkpoint, Record
from falconet.training.hardware import Hardware


@dataclass(frozen=True)
class RunFiles:
    model: Path

    @property
    def checkpoint(self) -> Path:
        return self.model.with_suffix(".checkpoint")

    @property
    def report(self) -> Path:
        return self.model.with_suffix(".training.html")

    def claim(self, resume: bool, force: bool) -> None:
        """Raise unless the run may write them."""
        has_checkpoint = self.checkpoint.exists()
        if resume and has_checkpoint:
            return
        if self.model.exists() and not force:
            way = "continue its run with --resume" if has_checkpoint else "give -o another name"
            reason = ", and has no checkpoint to resume from" if resume else ""
            raise FalconetError(f"{self.model} exists{reason}: {way}, or replace it with --force")
        if has_checkpoint and not force and not self._read().record.is_finished:
            raise FalconetError(
                f"{self.checkpoint} holds an unfinished run: continue it with --resume, "
                "or start again with --force"
            )
        if resume:
            warnings.warn(f"there is no {self.checkpoint}, so this is a new run", stacklevel=2)

    def resumed(self, identity: dict[str, str], hardware: Hardware) -> Checkpoint | None:
        """The leader's checkpoint, if it has one, for every process."""
        mine = hardware.team.leads and self.checkpoint.exists()
        contents = self.checkpoint.read_bytes() if mine else b""
        if not (contents := hardware.team.from_leader(contents, hardware.device)) and not mine:
            return None
        found = Checkpoint.parse(contents, self.checkpoint)
        self._check_same_run(found.record, identity)
        if mine and found.record.best and not self.model.exists():
            raise FalconetError(
                f"{self.model}, the run's best model, is gone: put it back, "
                "or start again with --force"
            )
        return found

    def _read(self) -> Checkpoint:
        return Checkpoint.parse(self.checkpoint.read_bytes(), self.checkpoint)

    def _check_same_run(self, record: Record, identity: dict[str, str]) -> None:
        if changed := [name for name in identity if record.identity.get(name) != identity[name]]:
            raise FalconetError(
                f"{self.checkpoint} is from a run that differs in {', '.join(changed)}: "
                "repeat that run's command, or use --force in place of --resume"
            )
