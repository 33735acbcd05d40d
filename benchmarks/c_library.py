"""`python -m benchmarks.c_library [MODEL...]`: the C library's sizes, and its time beside Python's.

Both take the same 1280x720 pixels to the answer on one thread, in turns.
"""

import argparse
import ctypes
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

import falconet
from benchmarks.timing import race
from falconet.deploy import interface
from falconet.deploy.calling import bind
from falconet.deploy.interface import Format
from falconet.deploy.parity import sample_photos
from falconet.deploy.platforms import find_platform
from falconet.graph import Array

WIDTH, HEIGHT = 1280, 720
HEADER = """\
| model | kernels | code kB | weights MB | workspace kB | load ms | Python ms | C ms | C, NV12 ms |
| --- | --- | --- | --- | --- | --- | --- | --- | --- |"""
BUILDS = {
    "all": {},
    "this CPU's": {"cpu": "native"},
    "this CPU's, external weights": {"cpu": "native", "external_weights": True},
}


def as_nv12(photo: Image.Image) -> Array:
    samples = np.array(photo.convert("YCbCr"))
    return np.concatenate([samples[..., 0].ravel(), samples[::2, ::2, 1:].ravel()])


def measure(model: falconet.Model, build: str, photo: Image.Image, rounds: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        export = falconet.export(model, folder, **BUILDS[build])  # type: ignore[arg-type]
        call = bind(Path(folder, str(find_platform("host").shared_library("model"))), "model")
        file = Path(folder, "model.weights")
        weights = file.read_bytes() if file.exists() else None
    # Plain memory, as an application's malloc gives it.
    memory = ctypes.create_string_buffer(export.memory_bytes or 0)
    workspace = ctypes.create_string_buffer(call["workspace_size"](WIDTH, HEIGHT))
    answers = (interface.Answer * 1000)()
    start = perf_counter()
    assert call["load"](memory, len(memory), weights, len(weights or b""), 0) == 0
    load_ms = 1000 * (perf_counter() - start)

    def in_c(pixels: Array, stride: int, format: Format) -> Callable[[], object]:
        image = ctypes.byref(interface.Image(pixels.ctypes.data, WIDTH, HEIGHT, stride, format))
        arguments = (memory, image, None, workspace, len(workspace), answers, len(answers))
        assert call["predict"](*arguments) >= 0
        return lambda: call["predict"](*arguments)

    rgb, frame = np.array(photo), as_nv12(photo)
    calls = (lambda: model(rgb), in_c(rgb, 3 * WIDTH, Format.RGB), in_c(frame, WIDTH, Format.NV12))
    cells = [
        f"{model.spec.name} {model.precision}",
        build,
        f"{(export.code_bytes or 0) / 1e3:.0f}",
        f"{(export.weights_bytes or 0) / 1e6:.2f}",
        f"{len(workspace) / 1e3:.0f}",
        *(f"{time:.2f}" for time in (load_ms, *race(calls, rounds))),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.c_library", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=["mobilenet_v2"])
    parser.add_argument("--precision", choices=["float32", "int8"], default="int8")
    parser.add_argument("--rounds", type=int, default=7, metavar="N")
    arguments = parser.parse_args()
    photo = Image.fromarray(sample_photos()[0]).resize((WIDTH, HEIGHT))
    print(HEADER)
    for name in arguments.models:
        model = falconet.load(name, precision=arguments.precision, threads=1)
        for build in BUILDS:
            print(measure(model, build, photo, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
