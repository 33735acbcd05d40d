"""Calls an exported library: in this process, or in a small program under an emulator."""

import ctypes
import io
import math
import struct
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from falconet.compiler.request import Colours
from falconet.deploy import interface, linking
from falconet.deploy.interface import Format
from falconet.deploy.library import Library
from falconet.deploy.parity import Answer, ParityError
from falconet.deploy.platforms import Platform
from falconet.deploy.tools import render, zig
from falconet.graph import Array, ModelSpec
from falconet.vision.results import Classification, Detections

_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
# Each function's result, and then its parameters.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "load": (_INT, _POINTER, _SIZE, _POINTER, _SIZE, _INT),
    "workspace_size": (_SIZE, _INT, _INT),
    "predict": (_INT, _POINTER, _POINTER, _POINTER, _POINTER, _SIZE, _POINTER, _INT),
    "label": (_POINTER, _POINTER, _INT, _POINTER),
    "output": (_POINTER, _POINTER, _POINTER, _INT),
    "cpu": (ctypes.c_char_p, _POINTER),
    "start_threads": (_INT, _POINTER, _INT),
    "stop_threads": (None, _POINTER),
    "error_text": (ctypes.c_char_p, _INT),
}
_ANSWER = np.dtype(interface.Answer)


@dataclass(frozen=True)
class Picture:
    """An image whose planes follow each other in `data`."""

    data: bytes
    width: int
    height: int
    stride: int
    format: Format = Format.RGB
    colours: Colours = Colours.BT601

    @staticmethod
    def of(rgb: Array) -> "Picture":
        height, width, _ = rgb.shape
        return Picture(rgb.tobytes(), width, height, 3 * width)


def bind(path: Path, name: str) -> dict[str, Any]:
    """A shared library's functions, by their names without the prefix."""
    library, functions = ctypes.CDLL(str(path)), {}
    for entry, (result, *parameters) in SIGNATURES.items():
        functions[entry] = ctypes.CFUNCTYPE(result, *parameters)((f"{name}_{entry}", library))
    return functions


def _checked(result: int) -> int:
    if result < 0:
        raise ParityError(f"the library says that {interface.ERROR_TEXTS[interface.Error(result)]}")
    return result


def _answer(spec: ModelSpec, rows: Array, labels: list[bytes], outputs: list[bytes]) -> Answer:
    names, arrays = [x.decode() for x in labels], [np.frombuffer(x, np.float32) for x in outputs]
    if spec.detector is None:
        return Answer(Classification(rows["class_id"], names, rows["confidence"]), arrays)
    return Answer(Detections(rows["xyxy"], rows["confidence"], rows["class_id"], names), arrays)


def _output_bytes(spec: ModelSpec) -> list[int]:
    return [4 * math.prod(shape) for shape in spec.graph.output_shapes]


def call_here(
    library: Library,
    path: Path,
    weights: bytes | None,
    cpu: int,
    pictures: Sequence[Picture],
    options: interface.Options,
) -> list[Answer]:
    """Run the shared library at `path`, with all the threads that it can use."""
    plan, call = library.plan, bind(path, library.plan.name)
    model, answers = ctypes.create_string_buffer(library.memory_bytes), []
    _checked(call["load"](model, len(model), weights, len(weights or b""), cpu))
    _checked(call["start_threads"](model, plan.threads))

    def label(class_id: int) -> bytes:
        size = _SIZE()
        return ctypes.string_at(call["label"](model, class_id, ctypes.byref(size)), size.value)

    try:
        for x in pictures:
            pixels = ctypes.cast(x.data, _POINTER)  # type: ignore[arg-type]
            image = interface.Image(
                pixels, x.width, x.height, x.stride, x.format, colours=x.colours
            )
            workspace = ctypes.create_string_buffer(call["workspace_size"](x.width, x.height))
            rows = np.zeros(plan.most_answers, _ANSWER)
            arguments = (workspace, len(workspace), rows.ctypes.data, len(rows))
            count = call["predict"](model, ctypes.byref(image), ctypes.byref(options), *arguments)
            rows = rows[: _checked(count)]
            outputs = [
                ctypes.string_at(call["output"](model, workspace, index), size)
                for index, size in enumerate(_output_bytes(plan.spec))
            ]
            answers.append(
                _answer(plan.spec, rows, [*map(label, rows["class_id"].tolist())], outputs)
            )
    finally:
        call["stop_threads"](model)
    return answers


def build_harness(
    spec: ModelSpec,
    name: str,
    platform: Platform,
    folder: Path,
    work: Path,
    most_input: int,
    most_workspace: int,
) -> Path:
    """A static Linux program around the static library in `folder`."""
    values: Mapping[str, object] = {
        "name": name,
        "NAME": name.upper(),
        "architecture": platform.baseline.architecture,
        "thread_functions": linking.THREAD_FUNCTIONS,
        "output_bytes": _output_bytes(spec),
        "most_input": most_input,
        "most_workspace": most_workspace,
    }
    render("c/harness.c", source := work / "harness.c", **values)
    harness = linking.compile_c(platform, source, "-I", folder)
    zig("ld.lld", "-static", harness, folder / f"lib{name}.a", "-o", "harness", folder=work)
    return work / "harness"


def call_harness(
    spec: ModelSpec,
    command: Sequence[str | Path],
    weights: bytes | None,
    cpu: int,
    pictures: Sequence[Picture],
    options: interface.Options,
) -> list[Answer]:
    parts = [struct.pack("<2i", cpu, len(weights or b"")), weights or b""]
    for x in pictures:
        sizes = struct.pack("<6i", len(x.data), x.width, x.height, x.stride, x.format, x.colours)
        parts += [sizes, bytes(options), x.data]
    done = subprocess.run(command, input=b"".join(parts), capture_output=True)
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").split()[-20:])
        raise ParityError(f"the library stopped with status {done.returncode}: {reason}")
    replies, answers = io.BytesIO(done.stdout), []

    def number() -> int:
        return int.from_bytes(replies.read(4), "little", signed=True)

    _checked(number())
    for _ in pictures:
        found = [
            (replies.read(_ANSWER.itemsize), replies.read(number()))
            for _ in range(_checked(number()))
        ]
        rows = np.frombuffer(b"".join(row for row, _ in found), _ANSWER)
        outputs = [replies.read(size) for size in _output_bytes(spec)]
        answers.append(_answer(spec, rows, [label for _, label in found], outputs))
    return answers
