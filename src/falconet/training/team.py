"""The processes that train one model together, as started by `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

# The others wait while the leader validates and saves.
_PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class Team:
    """This process's place. The leader alone validates and writes files."""

    rank: int = 0
    size: int = 1

    @staticmethod
    def from_environment() -> "Team":
        if "LOCAL_RANK" not in os.environ:
            return Team()
        return Team(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        if self.size == 1 or distributed.is_initialized():
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE
        )
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def from_leader(self, contents: bytes, device: torch.device) -> bytes:
        """The leader's bytes, for processes that may not share its disk."""
        if self.size == 1:
            return contents
        length = torch.tensor(len(contents), device=device)
        distributed.broadcast(length, 0)
        if not length:
            return b""
        room = bytearray(contents if self.leads else int(length))
        values = torch.frombuffer(room, dtype=torch.uint8).to(device)
        distributed.broadcast(values, 0)
        return values.cpu().numpy().tobytes()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


def sum_over_team(values: Tensor) -> Tensor:
    """The sum of every process's tensor. Gradients flow back to each."""
    total: Tensor = _Sum.apply(values)
    return total
