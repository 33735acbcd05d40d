"""Run a graph's compiled code for any target, with guard bytes around every buffer.

A target runs on this CPU if it can, else under qemu-user or Node. qemu has neither AVX-512 nor
VNNI, so for those each instruction is replaced by its definition in Intel's manual, in LLVM IR.
"""

import ctypes
import platform
import shutil
import subprocess
import tempfile
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import pytest
from support import wasm

from falconet.compiler import backend, driver, pipeline
from falconet.compiler.code import F32, I8, I16, I32, I64, POINTER, Code, join
from falconet.compiler.memory import Region, round_up
from falconet.compiler.options import Options
from falconet.compiler.request import REQUEST, scratch_bytes
from falconet.compiler.targets import host_targets
from falconet.compiler.targets.x86 import X86

GUARD = 256
# NaN as float32, so that a read of memory that nothing wrote spoils the result.
POISON = 0xFF
# Where the foreign program maps its memory, which lets the test write pointers beforehand.
BASE = 0x2000_0000
QEMU_CPUS = {
    "neon-i8mm": "max",
    "neon-dot": "cortex-a76",
    "neon": "cortex-a53",
    # No fused multiply-add and no integer division.
    "armv7": "cortex-a8",
    "avx2": "max",
    "sse2": "qemu64",
}
# Map the file on standard input at BASE, shared and writable; call `main`; exit.
START = {
    "x86_64": f"""mov $9, %eax; mov ${BASE}, %edi; mov %edi, %esi; mov $3, %edx; mov $17, %r10d
        xor %r8d, %r8d; xor %r9d, %r9d; syscall; call main
        mov $60, %eax; xor %edi, %edi; syscall""",
    "aarch64": f"""mov x8, 222; mov x0, {BASE}; mov x1, x0; mov x2, 3; mov x3, 17
        mov x4, 0; mov x5, 0; svc 0; bl main; mov x8, 93; mov x0, 0; svc 0""",
    "armv7": f"""mov r7, #192; mov r0, #{BASE}; mov r1, r0; mov r2, #3; mov r3, #17
        mov r4, #0; mov r5, #0; svc #0; bl main; mov r7, #1; mov r0, #0; svc #0""",
}


def _zig():
    return Path(pytest.importorskip("ziglang").__file__).with_name("zig")


@cache
def _start_object(architecture, triple):
    command = [
        _zig(),
        "clang",
        "-target",
        triple,
        "-c",
        "-x",
        "assembler",
        "-",
        "-o",
        "-",
    ]
    source = f".globl _start\n_start: {START[architecture]}\n"
    return subprocess.run(command, input=source.encode(), stdout=subprocess.PIPE, check=True).stdout


def emulate(target, code, memory):
    """The bytes that the object's `main` leaves, given `memory` at BASE."""
    if target.architecture == "wasm32":
        return wasm.run_main(_zig(), code, memory, BASE)
    name = f"qemu-{target.architecture.removesuffix('v7')}"
    if platform.system() != "Linux" or not shutil.which(name):
        pytest.skip(f"{name} is not installed; Debian has it in qemu-user")
    with tempfile.TemporaryDirectory() as folder:
        start, main, program, image = (Path(folder, x) for x in ("a.o", "b.o", "run", "memory"))
        start.write_bytes(_start_object(target.architecture, target.triple))
        main.write_bytes(code)
        subprocess.run([_zig(), "ld.lld", "-static", start, main, "-o", program], check=True)
        memory.tofile(image)
        with image.open("rb+") as file:
            command = [name, "-cpu", QEMU_CPUS[target.name], program]
            subprocess.run(command, stdin=file, check=True)
        return np.fromfile(image, np.uint8)


@dataclass(frozen=True)
class Modelled(X86):
    def instruction(self, name, element, *arguments):
        code = arguments[0].code
        match name, arguments:
            case "packssdw" | "packuswb", (a, b):
                low, high = (-32768, 32767) if element == I16 else (0, 255)
                a, b = (code.clamp(x, low, high).to(element) for x in (a, b))
                size = 64 // element.bits
                return join(
                    [x for pair in zip(a.split(size), b.split(size), strict=True) for x in pair]
                )
            case "pmulhrsw", (a, b):
                return ((((a.to(I32) * b.to(I32)) >> 14) + 1) >> 1).to(I16)
            case "pdpbusd", (sums, unsigned, signed):
                assert unsigned.type.element == signed.type.element == I8.element
                for bit in range(0, 32, 8):
                    pixel = (unsigned.view(I32) >> bit) & 255
                    sums = sums + pixel * ((signed.view(I32) << (24 - bit)) >> 24)
                return sums
            case "cvtps2dq", (floats, *_):
                assert floats.type.element == F32.element
                whole = code.lanewise("roundeven", floats)
                fits = code.lanewise("fabs", whole) < 2.0**31
                return code.select(fits, whole.to(I32), -(2**31))
        raise AssertionError(name)

    def pause(self, code):
        pass

    def settle(self, vector):
        return vector

    def flushing_denormals(self, code):
        return nullcontext()


def _guarded_places(stages, kept, extended):
    """Like the planner's arena, except that no two buffers share or touch memory."""
    calls = [call for stage in stages for task in stage for call in task]
    used = [*kept, *(buffer for call in calls for buffer, _ in (call.destination, *call.sources))]
    offsets, size = {}, GUARD
    for buffer in used:
        if buffer.region is Region.WORKSPACE and buffer not in offsets:
            offsets[buffer], size = size, round_up(size + buffer.size) + GUARD
    return offsets, size


class Compiled:
    """`run` and `classify` are the Engine's, on any target, and check the guards afterwards."""

    def __init__(self, graph, target, threads=1, preprocessing=None, classify=False, detector=None):
        self.preprocessing = preprocessing
        self.input_shape, self.machine = graph.input_shape, target
        if target not in host_targets() and target.name not in (*QEMU_CPUS, "wasm"):
            target, self.machine = Modelled(**asdict(target)), host_targets()[0]

        def place(*arguments):
            self.offsets, size = _guarded_places(*arguments)
            return self.offsets, size

        with mock.patch.object(pipeline, "place_buffers", place):
            options = Options(target, threads, preprocessing, classify, detector)
            self.functions, self.program = pipeline.generate(graph, options)
        self.manifest, self.weights = self.program.manifest, self.program.borrow_weights(graph)
        self.constants = round_up((threads + 1) * driver.MAILBOX_BYTES)
        self.workspace = self.constants + round_up(self.program.constants.size)
        self.input = self.workspace + self.manifest.workspace_bytes

    def run(self, batch):
        memory = self._execute(batch.tobytes(), *self.manifest.network)
        return [self._read(memory, tensor)[None] for tensor in self.manifest.outputs]

    def preprocess(self, pixels):
        return self._read(self._execute_photo(pixels, 1, 1), self.manifest.photo.pixels)[None]

    def classify(self, pixels, top):
        memory, ranking = (
            self._execute_photo(pixels, self.manifest.stages, top),
            self.manifest.ranking,
        )
        classes = self._read(memory, ranking.classes).view(np.int32)[:top]
        return classes, self._read(memory, ranking.probabilities)[classes]

    def detect(self, pixels, conf):
        memory = self._execute_photo(pixels, self.manifest.stages, 1, conf)
        count, xyxy, confidence, class_id = (
            self._read(memory, tensor) for tensor in msgspec.structs.astuple(self.manifest.boxes)
        )
        count = count.view(np.int32).item()
        return xyxy[:count], confidence[:count], class_id.view(np.int32)[:count]

    def _read(self, memory, tensor):
        return np.ndarray(
            tensor.shape, np.float32, memory.data, self.workspace + tensor.offset
        ).copy()

    def _execute_photo(self, pixels, last, top, conf=0):
        height, width, channels = pixels.shape
        room = scratch_bytes(self.input_shape, self.preprocessing, height, width, channels)
        photo, scratch = self.manifest.photo, round_up(pixels.size)

        def describe(memory, base):
            start = base + self.input
            layout = (start, width, height, width * channels, channels, 0, 1, 2)
            REQUEST.pack_into(
                memory.data,
                self.workspace + photo.request,
                *layout,
                start + scratch,
                room,
                top,
                conf,
            )

        data = pixels.tobytes().ljust(scratch + room * photo.bands, b"\xff")
        return self._execute(data, 0, last, self.workspace + photo.pixels.offset, describe)

    def _execute(self, data, first, last, source=None, describe=None):
        borrowed = self.input + round_up(len(data)) + GUARD
        memory = np.full(borrowed + sum(x.nbytes for x in self.weights), POISON, np.uint8)
        is_native = self.machine in host_targets()
        base = memory.ctypes.data if is_native else BASE
        memory[: self.constants] = 0
        memory[:16].view(np.int64)[:] = base + self.workspace, base + self.constants
        memory[self.constants :][: self.program.constants.size] = self.program.constants
        memory[self.input :][: len(data)] = np.frombuffer(data, np.uint8)
        end = borrowed
        for offset, weight in zip(self.manifest.borrowed.values(), self.weights, strict=True):
            memory[self.constants + offset :][:8].view(np.int64)[0] = base + end
            memory[end:][: weight.nbytes] = weight.T.ravel().view(np.uint8)
            end += weight.nbytes
        if describe:
            describe(memory, base)
        start = Code([])
        addresses = (base, base + (self.input if source is None else source))
        pointers = (start.emit(POINTER, f"inttoptr i64 {address} to ptr") for address in addresses)
        start.call_own(
            driver.RUN, *pointers, start.constant(I64, first), start.constant(I64, last - first)
        )
        code = backend.object_code(self.machine, self.functions | {"main": start}, ["main"])
        if is_native:
            library = backend.Library(code, ["main"])
            ctypes.CFUNCTYPE(None)(library.address("main"))()
        else:
            memory = emulate(self.machine, code, memory)
        untouched = np.ones(borrowed - self.workspace, bool)
        untouched[self.input - self.workspace :][: len(data)] = False
        for buffer, offset in self.offsets.items():
            untouched[offset : offset + buffer.size] = False
        assert (memory[self.workspace : borrowed][untouched] == POISON).all(), (
            "a kernel wrote outside its buffer"
        )
        return memory
