"""A model as object files and weights, behind the entry points that C and WebAssembly share."""

import hashlib
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from falconet.compiler import backend, driver
from falconet.compiler.backend import Linkage
from falconet.compiler.code import Code
from falconet.compiler.memory import ALIGNMENT, round_up
from falconet.compiler.options import Options
from falconet.compiler.pipeline import generate
from falconet.compiler.program import Program
from falconet.compiler.targets import Target
from falconet.deploy import loading, predicting
from falconet.deploy.compressed_weights import write_compressed_weights
from falconet.deploy.plan import KernelSet, Plan
from falconet.deploy.weights_file import Piece, write_weights
from falconet.errors import FalconetError
from falconet.graph import Array, ModelSpec
from falconet.runtime.model import class_labels, is_multi_label

# Where the weights may be replaced, there is room for labels this long on average, and this much.
_LABEL_BYTES = 128
_SPARE_LABEL_BYTES = 4096


class Library:
    """Holds kernels for each of `targets`, the fastest first.

    With `any_weights`, the code also suits other weights and labels for the same layers. With a
    `baseline`, the entry points need no more than that, and ask `NAME_usable_sets` which kernels
    the CPU runs. With `embeds`, they find the weights at `NAME_weights`. Both are then for another
    object file to define, as are the workers of a library with threads.
    """

    def __init__(
        self,
        spec: ModelSpec,
        targets: Sequence[Target],
        name: str,
        *,
        threads: int = 1,
        any_weights: bool = False,
        baseline: Target | None = None,
        embeds: bool = False,
    ) -> None:
        compiled = [_generate(spec, target, threads, any_weights) for target in targets]
        self._kernels = [functions for functions, _ in compiled]
        programs = [program for _, program in compiled]
        borrowed = [program.borrow_weights(spec.graph) for program in programs]
        sets = tuple(map(_kernel_set, targets, programs, borrowed))
        labels = _label_table(class_labels(spec))
        room = _label_room(labels.size, len(class_labels(spec))) if any_weights else labels.size
        code_id = _code_id(spec, self._kernels, sets, room)

        self.plan = plan = Plan(spec, name, baseline or targets[-1], sets, room, code_id)
        self.code_id = code_id.hex()
        unpacked_bytes = plan.constants + max(x.constants_bytes for x in sets) + ALIGNMENT
        pieces = [
            [Piece(plan.labels, labels), *_constants(plan.constants, *parts)]
            for parts in zip(sets, programs, borrowed, strict=True)
        ]
        if spec.compressed:
            self.weights, spare_bytes = write_compressed_weights(code_id, pieces)
            # Other weights may have no zeros, and so need an index each.
            spare_bytes += any_weights * (spare_bytes + room)
        else:
            self.weights, spare_bytes = write_weights(code_id, pieces), 0
        self.memory_bytes = unpacked_bytes + spare_bytes
        entries = {
            **({"init": loading.init(plan)} if embeds else {}),
            "load": loading.load(plan, unpacked_bytes, embeds, baseline is not None),
            "workspace_size": predicting.workspace_size(plan),
            "predict": predicting.predict(plan),
            "label": loading.label(plan),
            "output": predicting.output(plan),
            "cpu": loading.cpu(plan),
            "start_threads": loading.start_threads(plan),
            "stop_threads": loading.stop_threads(plan),
            "error_text": loading.error_text(plan),
        }
        self._entries = {f"{name}_{entry}": code for entry, code in entries.items()}
        self.exports = tuple(self._entries)

    def workspace_bytes(self, width: int, height: int) -> int:
        return predicting.workspace_bytes(self.plan, width, height)

    def objects(
        self, triple: str | None = None, stack_probe: str | None = None
    ) -> dict[str, bytes]:
        """Each object file, by name."""
        plan = self.plan
        public = Linkage(triple, None, stack_probe)
        files = {"entry": backend.object_code(plan.baseline, self._entries, self.exports, public)}
        for index, (functions, kernels) in enumerate(zip(self._kernels, plan.sets, strict=True)):
            linkage = Linkage(triple, plan.private(index), stack_probe)
            files[kernels.target.name] = backend.object_code(
                kernels.target, functions, (driver.RUN, driver.WORK), linkage
            )
        return {f"{plan.name}-{part}.o": contents for part, contents in files.items()}


def _generate(
    spec: ModelSpec, target: Target, threads: int, any_weights: bool
) -> tuple[dict[str, Code], Program]:
    options = Options(
        target,
        threads,
        spec.preprocessing,
        classify=spec.detector is None,
        detector=spec.detector,
        exported=True,
        any_weights=any_weights,
    )
    return generate(spec.graph, options)


def _kernel_set(target: Target, program: Program, borrowed: Sequence[Array]) -> KernelSet:
    """Weights that the program reads in place follow its constants."""
    sizes = (round_up(x.nbytes) for x in (program.constants, *borrowed))
    *starts, end = accumulate(sizes)
    pointers = dict(zip(program.manifest.borrowed.values(), starts, strict=True))
    # Kernels may read a little past the end.
    return KernelSet(target, program.manifest, end + 4 * ALIGNMENT, pointers)


def _constants(
    start: int, kernels: KernelSet, program: Program, borrowed: Sequence[Array]
) -> list[Piece]:
    pieces = [Piece(start, program.constants, program.matrices)]
    for (slot, offset), weight in zip(kernels.pointers.items(), borrowed, strict=True):
        # This process's own addresses would make every export differ.
        program.constants[slot : slot + 8] = 0
        pieces.append(Piece(start + offset, weight.T.reshape(-1).view(np.uint8)))
    return pieces


def _label_table(labels: Sequence[str]) -> Array:
    names = [label.encode(errors="replace") + b"\0" for label in labels]
    offsets = np.array([*accumulate(map(len, names), initial=4 * (len(names) + 1))], "<u4")
    table = b"".join([offsets.tobytes(), *names])
    return np.frombuffer(table.ljust(round_up(len(table), 4), b"\0"), np.uint8)


def _label_room(size: int, classes: int) -> int:
    room = classes * _LABEL_BYTES + _SPARE_LABEL_BYTES
    if size > room:
        raise FalconetError(
            f"the labels take {size:,} bytes, but with external weights {classes:,} classes have "
            f"room for {room:,}: shorten them"
        )
    return room


def _code_id(
    spec: ModelSpec, kernels: Sequence[dict[str, Code]], sets: Sequence[KernelSet], labels: int
) -> bytes:
    """Covers all that the library's code and its header take for granted, and no name."""
    answers = len(class_labels(spec)), spec.detector is None and is_multi_label(spec)
    digest = hashlib.sha256(repr((labels, answers)).encode() + b"compressed" * spec.compressed)
    for functions, one in zip(kernels, sets, strict=True):
        manifest = one.manifest
        places = (manifest.outputs, manifest.photo, manifest.ranking, manifest.boxes, one.pointers)
        sizes = (manifest.workspace_bytes, manifest.threads, manifest.stages, one.constants_bytes)
        digest.update(repr((one.target.name, places, sizes)).encode())
        for name, code in functions.items():
            digest.update(code.definition(name).encode())
    return digest.digest()[:8]
