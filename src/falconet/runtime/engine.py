"""A graph, compiled for this CPU and ready to call from any thread."""

import os
import weakref
from collections.abc import Callable
from numbers import Real
from typing import TypeVar

import numpy as np

from falconet.compiler.options import Options
from falconet.compiler.request import REQUEST, scratch_bytes
from falconet.compiler.targets import choose_target
from falconet.errors import FalconetError, InputError
from falconet.graph.detection import DEFAULT_CONFIDENCE, Found
from falconet.graph.graph import Array, Graph
from falconet.graph.spec import Detector, Preprocessing
from falconet.runtime.code_cache import cached_program, compiled_program
from falconet.runtime.profile import layer_times
from falconet.runtime.threads import default_threads
from falconet.runtime.workspace import Executable, Workspace

T = TypeVar("T")
MAX_THREADS = 256
_pools: "weakref.WeakSet[_Pool]" = weakref.WeakSet()


class _Pool:
    """Workspaces not in use. One has the workers; a caller that finds it taken works alone."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self.reset()
        _pools.add(self)

    def reset(self) -> None:
        self._team = Workspace(self._executable)
        self._teams: list[Workspace] = [self._team]
        self._spares: list[Workspace] = []

    def use(self, work: Callable[[Workspace], T], alone: bool = False) -> T:
        # A list's pop and append are atomic, so no lock can be left held by a fork or a signal.
        home = self._spares if alone else self._teams
        try:
            workspace = home.pop()
        except IndexError:
            if not alone:
                return self.use(work, alone=True)
            workspace = Workspace(self._executable)
        try:
            if not alone:
                workspace.hire()
            return work(workspace)
        finally:
            home.append(workspace)

    def close(self) -> None:
        self._team.dismiss()


def _after_fork() -> None:
    """A child has none of its parent's threads, and may have caught them in mid-task."""
    for pool in _pools:
        pool.reset()


os.register_at_fork(after_in_child=_after_fork)


class Engine:
    """With `preprocessing` it also takes pixels. With `classify` it then ranks their classes, and
    with a `detector` it finds their boxes."""

    def __init__(
        self,
        graph: Graph,
        preprocessing: Preprocessing | None = None,
        *,
        classify: bool = False,
        detector: Detector | None = None,
        threads: int | None = None,
        target: str | None = None,
        cache: bool = True,
    ) -> None:
        threads = min(default_threads(), MAX_THREADS) if threads is None else threads
        if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
            raise FalconetError(
                f"threads is {threads!r}, but must be a whole number from 1 to {MAX_THREADS}"
            )
        options = Options(choose_target(target), threads, preprocessing, classify, detector)
        program = (cached_program if cache else compiled_program)(graph, options)
        self.threads, self.target = threads, options.target.name
        self.workspace_bytes = program.manifest.workspace_bytes
        self.input_shape, self._manifest = graph.input_shape, program.manifest
        self._preprocessing = preprocessing
        self._pool = _Pool(Executable(program, graph))
        weakref.finalize(self, self._pool.close)

    def run(self, batch: Array, alone: bool = False) -> list[Array]:
        """The network's outputs for a float32 batch. `alone` uses the calling thread only."""
        if (
            not isinstance(batch, np.ndarray)
            or batch.dtype != np.float32
            or batch.shape[1:] != self.input_shape
        ):
            given = (
                f"{batch.dtype} {batch.shape}"
                if isinstance(batch, np.ndarray)
                else type(batch).__name__
            )
            expected = ", ".join(map(str, ("N", *self.input_shape)))
            raise InputError(f"run takes a float32 array of shape ({expected}), not {given}")
        batch = np.ascontiguousarray(batch)
        results = [np.empty((len(batch), *x.shape), np.float32) for x in self._manifest.outputs]

        def work(workspace: Workspace) -> None:
            address = batch.ctypes.data
            for index in range(len(batch)):
                workspace.run(
                    address + index * (batch.nbytes // len(batch)), *self._manifest.network
                )
                for result, output in zip(results, workspace.outputs, strict=True):
                    result[index] = output

        self._pool.use(work, alone)
        return results

    def preprocess(self, pixels: Array, bgr: bool = False, alone: bool = False) -> Array:
        """The network's input for uint8 pixels, as a batch of one."""
        photo = self._manifest.photo
        assert photo is not None

        def work(workspace: Workspace) -> Array:
            self._run_photo(workspace, pixels, bgr, self._manifest.network[0])
            return workspace.view(photo.pixels)[None].copy()

        return self._pool.use(work, alone)

    def classify(
        self, pixels: Array, bgr: bool = False, top: int = 5, alone: bool = False
    ) -> tuple[Array, Array]:
        """The best classes for uint8 pixels and their probabilities, from one native call."""
        ranking = self._manifest.ranking
        assert ranking is not None
        if top < 1:
            raise FalconetError(f"top is {top}, but must be at least 1")
        top = min(top, ranking.classes.shape[0])

        def work(workspace: Workspace) -> tuple[Array, Array]:
            self._run_photo(workspace, pixels, bgr, self._manifest.stages, top)
            classes = workspace.view(ranking.classes, np.int32)[:top].copy()
            return classes, workspace.view(ranking.probabilities)[classes]

        return self._pool.use(work, alone)

    def detect(
        self,
        pixels: Array,
        bgr: bool = False,
        conf: float = DEFAULT_CONFIDENCE,
        alone: bool = False,
    ) -> Found:
        """The boxes in uint8 pixels whose confidence is `conf` or more, from one native call."""
        boxes = self._manifest.boxes
        assert boxes is not None
        check_confidence(conf)

        def work(workspace: Workspace) -> Found:
            self._run_photo(workspace, pixels, bgr, self._manifest.stages, conf=conf)
            count = workspace.view(boxes.count, np.int32).item()
            return Found(
                workspace.view(boxes.xyxy)[:count].copy(),
                workspace.view(boxes.confidence)[:count].copy(),
                workspace.view(boxes.class_id, np.int32)[:count].copy(),
            )

        return self._pool.use(work, alone)

    def _run_photo(
        self,
        workspace: Workspace,
        pixels: Array,
        bgr: bool,
        last: int,
        top: int = 1,
        conf: float = 0.0,
    ) -> None:
        photo, steps = self._manifest.photo, self._preprocessing
        assert photo is not None
        assert steps is not None
        pixels, colours = _readable(pixels, bgr)
        (height, width, _), (row_stride, pixel_stride, _) = pixels.shape, pixels.strides
        room = scratch_bytes(self.input_shape, steps, height, width, pixel_stride)
        layout = (pixels.ctypes.data, width, height, row_stride, pixel_stride, *colours)
        REQUEST.pack_into(
            workspace.memory.data,
            photo.request,
            *layout,
            workspace.scratch(room * photo.bands),
            room,
            top,
            conf,
        )
        workspace.run(workspace.address + photo.pixels.offset, 0, last)

    def profile(self, repeats: int = 20) -> dict[str, float]:
        """Each layer's milliseconds on one thread."""
        source = np.random.default_rng(0).standard_normal(self.input_shape, np.float32)
        return self._pool.use(lambda workspace: layer_times(workspace, source, repeats), alone=True)


def check_confidence(conf: float) -> None:
    if not isinstance(conf, Real) or not 0 <= conf <= 1:
        raise FalconetError(f"conf is {conf!r}, but must be a probability, from 0 to 1")


def _readable(pixels: Array, bgr: bool) -> tuple[Array, tuple[int, int, int]]:
    """The pixels in a layout that compiled code reads, and the offsets of red, green and blue."""
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if (
        pixels.dtype != np.uint8
        or pixels.ndim != 3
        or pixels.shape[2] not in (1, 3, 4)
        or not pixels.size
    ):
        raise InputError(
            f"pixels must be uint8 HxW, HxWx3 or HxWx4, not {pixels.dtype} {pixels.shape}"
        )
    if pixels.shape[2] == 3 and pixels.strides[2] == -1:
        pixels, bgr = pixels[:, :, ::-1], not bgr
    grey = pixels.shape[2] == 1
    if not (pixels.shape[2] <= pixels.strides[1] <= 4 and (grey or pixels.strides[2] == 1)):
        pixels = pixels.copy(order="C")
    return pixels, (0, 0, 0) if grey else (2, 1, 0) if bgr else (0, 1, 2)
