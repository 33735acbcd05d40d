"""The memory of one inference in progress, and the native calls that work in it."""

import ctypes
import math
from functools import partial

import numpy as np

from falconet.compiler import driver
from falconet.compiler.backend import Library
from falconet.compiler.memory import Region
from falconet.compiler.program import Program, Tensor, allocate
from falconet.graph.graph import Array, Graph
from falconet.runtime.threads import Worker

_POINTER, _NUMBER = ctypes.c_void_p, ctypes.c_int64
_SCHED_YIELD = ctypes.cast(ctypes.CDLL(None).sched_yield, _POINTER).value


class Executable:
    """A program, loaded. ctypes releases the GIL for the length of each call."""

    def __init__(self, program: Program, graph: Graph) -> None:
        self._weights = program.borrow_weights(graph)
        self.manifest, self.constants = program.manifest, program.constants
        self._library = library = Library(
            program.manifest.code, (driver.RUN, driver.WORK, driver.CALLS)
        )
        self.run = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _NUMBER, _NUMBER)(
            library.address(driver.RUN)
        )
        self.work = ctypes.CFUNCTYPE(None, _POINTER, _NUMBER)(library.address(driver.WORK))
        self.calls = ctypes.CFUNCTYPE(None, _POINTER, _NUMBER, _NUMBER)(
            library.address(driver.CALLS)
        )


class Workspace:
    """For one caller at a time. Until `hire` is called, that caller does all the work."""

    def __init__(self, executable: Executable) -> None:
        self.executable, manifest = executable, executable.manifest
        self.memory = allocate(manifest.workspace_bytes)
        self.address: int = self.memory.ctypes.data
        self.outputs = [self.view(tensor) for tensor in manifest.outputs]
        self._fields: Array = allocate(manifest.threads * driver.MAILBOX_BYTES).view(np.uint64)
        self.team: int = self._fields.ctypes.data
        self._fields[Region.WORKSPACE] = self.address
        self._fields[Region.CONSTANTS] = executable.constants.ctypes.data
        self._fields[driver.YIELD // 8] = _SCHED_YIELD
        self._workers: list[Worker] = []
        self._scratch = np.empty(0, np.uint8)
        self._scratch_address = 0

    def view(self, tensor: Tensor, dtype: type[np.generic] = np.float32) -> Array:
        return (
            self.memory[tensor.offset :][: 4 * math.prod(tensor.shape)]
            .view(dtype)
            .reshape(tensor.shape)
        )

    def scratch(self, size: int) -> int:
        """The address of at least `size` bytes, for whatever grows with the photo."""
        if self._scratch.size < size:
            self._scratch = allocate(size)
            self._scratch_address = self._scratch.ctypes.data
        return self._scratch_address

    def hire(self) -> None:
        """Start the workers if need be, and wake them."""
        while (number := len(self._workers) + 1) < self.executable.manifest.threads:
            self._workers.append(Worker(partial(self._work, number)))
        for worker in self._workers:
            worker.wake()

    def _work(self, number: int) -> None:
        # Going through `self` keeps the code and the memory alive while a worker is in them.
        self.executable.work(self.team, number)

    def dismiss(self) -> None:
        self._fields[driver.STOP // 8] = 1
        while self._workers:
            self._workers.pop().stop()

    def run(self, source: int, first: int, last: int) -> None:
        self.executable.run(self.team, source, first, last - first)
