"""Where training runs, in what precision, and on how many threads."""

import ctypes
import os
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from falconet.errors import FalconetError
from falconet.runtime.threads import default_threads
from falconet.training.team import Team

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Hardware:
    """`pool` has a worker for each of the `threads`, to decode photos and run compiled code."""

    device: torch.device
    dtype: torch.dtype
    threads: int
    pool: ThreadPoolExecutor
    team: Team

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    def mixed_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


@contextmanager
def open_hardware(device: str | None = None, threads: int | None = None) -> Iterator[Hardware]:
    """The caller's thread count and random state are restored afterwards."""
    team = Team.from_environment()
    chosen = _device(device, team)
    if threads is None:
        threads = max(default_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    _keep_freed_memory()
    callers_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="falconet-train")
    gpus = [chosen] if chosen.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"), team.joined(chosen):
            yield Hardware(chosen, _fastest_dtype(chosen), threads, pool, team)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(callers_threads)


def _device(name: str | None, team: Team) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    # PyTorch has no way for processes to exchange tensors that lie on Apple's GPUs.
    present += ["mps"] * (torch.backends.mps.is_available() and team.size == 1) + ["cpu"]
    name = (name or present[0].partition(":")[0]).lower()
    name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if name not in present:
        raise FalconetError(f"device is {name!r}, but PyTorch finds only {', '.join(present)}")
    return torch.device(name)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        from llvmlite.binding import get_host_cpu_features

        # Without the instructions, bfloat16 is emulated, and slower than float32.
        return torch.bfloat16 if get_host_cpu_features().get("avx512bf16") else torch.float32
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each step would fault its tensors in anew."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2**30)
