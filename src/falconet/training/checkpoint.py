"""All that a run needs to continue, as one safetensors file.

It holds no random state, since every draw follows from the seed and the step.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from falconet.errors import FalconetError
from falconet.evaluation.records import Epoch
from falconet.storage import atomic_write

VERSION = 1
_RECORD = "record"


class _Versioned(msgspec.Struct):
    """All that every version of the record has in common."""

    version: int


class Record(msgspec.Struct):
    """How far a run has come. `identity` names what must not change when it is resumed."""

    identity: dict[str, str]
    epochs: int
    learning_rate: float
    step: int = 0
    epoch_loss: float = 0.0
    epoch_seconds: float = 0.0
    history: list[Epoch] = []
    best: Epoch | None = None
    version: int = VERSION

    @property
    def is_finished(self) -> bool:
        return bool(self.history) and self.history[-1].epoch >= self.epochs


@dataclass(frozen=True)
class Checkpoint:
    record: Record
    tensors: Mapping[str, Tensor]

    @staticmethod
    def of(record: Record, module: nn.Module, optimiser: torch.optim.Optimizer) -> "Checkpoint":
        tensors = {f"module/{name}": values for name, values in module.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": values for name, values in state.items()}
        return Checkpoint(record, tensors)

    def restore(self, module: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        module.load_state_dict(self._under("module/"))
        parameters = [each for group in optimiser.param_groups for each in group["params"]]
        state = {
            # The fused optimiser needs each moment laid out in memory as its parameter is.
            index: {
                name: torch.empty_like(parameter).copy_(values) if values.ndim else values
                for name, values in self._under(f"optimiser/{index}/").items()
            }
            for index, parameter in enumerate(parameters)
        }
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): values
            for name, values in self.tensors.items()
            if name.startswith(prefix)
        }

    def write(self, path: Path) -> None:
        tensors = {name: values.cpu().contiguous() for name, values in self.tensors.items()}
        record = bytearray(msgspec.json.encode(self.record))
        tensors[_RECORD] = torch.frombuffer(record, dtype=torch.uint8)
        try:
            with atomic_write(path) as draft:
                safetensors.torch.save_file(tensors, draft)
        except SafetensorError as error:
            raise FalconetError(f"cannot write {path}: {error}") from error

    @staticmethod
    def parse(contents: bytes, path: Path) -> "Checkpoint":
        try:
            tensors = safetensors.torch.load(contents)
            text = tensors.pop(_RECORD).numpy().tobytes()
            if msgspec.json.decode(text, type=_Versioned).version > VERSION:
                raise FalconetError(f"{path} is from a later release: upgrade Falconet")
            record = msgspec.json.decode(text, type=Record)
        except (SafetensorError, KeyError, msgspec.MsgspecError) as error:
            raise FalconetError(
                f"{path} is not a checkpoint, or is damaged: start again with --force"
            ) from error
        return Checkpoint(record, tensors)
