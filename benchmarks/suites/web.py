"""The web bundle against onnxruntime-web, on one thread of one Node process."""

import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.networks import CACHE, PHOTO, MissingInputError, Network
from benchmarks.peers.onnx_runtime import int8_file
from benchmarks.results import Row, Timing
from benchmarks.suites.speed import fastest, speedup
from benchmarks.suites.suite import Findings, Settings
from benchmarks.timing import race
from falconet.api.export import export
from falconet.graph import Precision
from falconet.runtime.model import Model

PEER, PEER_VERSION = "onnxruntime-web", "1.31.1"
SPEEDUP, MOST_CODE_BYTES = 2.5, 400_000
# V8 optimises a function only once it has run for a while.
WARM_UP_RUNS = 20
PHOTO_SIZE, FRAME_SIZE = (256, 256), (1280, 720)


def against_onnxruntime_web(network: Network, settings: Settings) -> Findings:
    """Ours is the whole of `predict`. Theirs is the network alone, on the input that ours makes."""
    packages = _install_peer()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        precisions: tuple[Precision, ...] = ("int8", "float32")
        small, _ = (export(network.spec(x), folder / x, target="web") for x in precisions)
        entrants = {
            ("Falconet", "int8"): _ours(folder / "int8", PHOTO_SIZE),
            ("Falconet", "float32"): _ours(folder / "float32", PHOTO_SIZE),
            ("Falconet, from a 1280x720 frame", "int8"): _ours(folder / "int8", FRAME_SIZE),
            (PEER, "float32"): {"onnx": str(network.onnx)},
            (PEER, "int8"): {"onnx": str(int8_file(network))},
        }
        model, photo = Model(network.spec("float32"), threads=1), _photo(PHOTO_SIZE)
        (batch := model.preprocess(photo)).tofile(folder / "input")
        plan = {
            "packages": str(packages),
            "shape": batch.shape,
            "input": str(folder / "input"),
            "entrants": list(entrants.values()),
        }
        classes, times = _race(plan, settings.rounds)
    expected = int(model(photo).class_id[0])
    for (engine, precision), best in zip(entrants, classes, strict=True):
        if precision == "float32" and best != expected:
            raise ValueError(f"{engine} in float32 gives class {best}, not {expected}")

    about = settings.suite, network.name, network.weights or "random"
    timings = [Timing(*about, *x, 1, ms, None) for x, ms in zip(entrants, times, strict=True)]
    yield from timings
    int8, float32, _, *peers = timings
    yield speedup(f"WebAssembly int8 against {PEER}", int8, fastest(peers), SPEEDUP)
    yield speedup(f"WebAssembly float32 against {PEER}", float32, fastest(peers))
    assert small.code_bytes is not None
    engine_bytes = (packages / PEER / "dist" / "ort-wasm-simd-threaded.wasm").stat().st_size
    yield Row(
        "WebAssembly int8 code, beside the weights",
        network.name,
        small.code_bytes,
        f"{small.code_bytes / 1e3:.0f} kB against {engine_bytes / 1e6:.1f} MB",
        f"under {MOST_CODE_BYTES // 1000} kB",
        small.code_bytes < MOST_CODE_BYTES,
    )


def _install_peer() -> Path:
    if not (shutil.which("node") and shutil.which("npm")):
        raise MissingInputError("node and npm are not installed")
    home = CACHE / f"{PEER}-{PEER_VERSION}"
    if not (home / "node_modules" / PEER).exists():
        flags = ["--prefix", str(home), "--no-package-lock", "--ignore-scripts", "--no-audit"]
        subprocess.run(["npm", "install", *flags, f"{PEER}@{PEER_VERSION}"], check=True)
    return home / "node_modules"


def _photo(size: tuple[int, int]) -> Image.Image:
    return Image.open(PHOTO).resize(size).convert("RGBA")


def _ours(bundle: Path, size: tuple[int, int]) -> dict[str, object]:
    width, height = size
    (pixels := bundle / f"{width}x{height}.rgba").write_bytes(_photo(size).tobytes())
    module = bundle / "model.mjs"
    return {"module": str(module), "pixels": str(pixels), "width": width, "height": height}


def _race(plan: dict[str, Any], rounds: int) -> tuple[list[int], list[float]]:
    """Each entrant's best class, and its time."""
    command = ["node", str(Path(__file__).with_suffix(".mjs")), json.dumps(plan)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as node:

        def run(entrant: int) -> int:
            assert node.stdout is not None
            print(entrant, file=node.stdin, flush=True)
            return int(node.stdout.readline())

        calls = [partial(run, index) for index in range(len(plan["entrants"]))]
        answers = [[call() for call in calls] for _ in range(WARM_UP_RUNS)]
        return answers[-1], race(calls, rounds)
