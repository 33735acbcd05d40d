"""The time and memory that it takes to get going, each measured in a process of its own."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.networks import PHOTO, Network
from benchmarks.results import Row
from benchmarks.suites.suite import Findings, Settings
from benchmarks.timing import race
from falconet.graph.costs import parameters

# A child's peak starts from its parent's size, so a small process stands between.
MEASURE_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
TIME_COMPILE = """
import sys, time
from falconet.api.load import load_spec
from falconet.runtime.model import Model
spec = load_spec(sys.argv[1], precision=sys.argv[2])
start = time.perf_counter()
Model(spec)(sys.argv[3])
print(time.perf_counter() - start)
"""
LOAD = "import falconet, sys; falconet.load(sys.argv[1], precision=sys.argv[2])"


def whole_process(network: Network, settings: Settings) -> Findings:
    falconet = Path(sysconfig.get_path("scripts"), "falconet")
    predict = [str(falconet), "predict", network.name, str(PHOTO), "--precision", "int8"]
    commands = predict, [sys.executable, "-c", "import torchvision"]
    ours, theirs = race([partial(_output, command) for command in commands], settings.rounds)
    share = ours / theirs
    measured = f"{share:.2f}: {ours:.0f} ms against {theirs:.0f} ms"
    measure = "warm `predict` process, as a share of `import torchvision`"
    yield Row(measure, network.name, share, measured, "0.2", share <= 0.2)
    peak = _peak_megabytes(predict)
    measure = "warm `predict` process, peak memory"
    yield Row(measure, network.name, peak, f"{peak:.0f} MB", "under 150 MB", peak < 150)


def first_compile(network: Network, settings: Settings) -> Findings:
    """From a loaded graph and an empty cache to the first answer."""
    for precision in ("int8", "float32"):
        command = [sys.executable, "-c", TIME_COMPILE, network.name, precision, str(PHOTO)]
        times = []
        for _ in range(min(settings.rounds, 3)):
            with TemporaryDirectory() as cache:
                times.append(float(_output(command, FALCONET_CACHE=cache)))
        seconds = median(times)
        measure = f"first compile, {precision}"
        yield Row(measure, network.name, seconds, f"{seconds:.1f} s", "about 3 s", seconds < 3.5)


def load_memory(network: Network, settings: Settings) -> Findings:
    """The peak with an empty cache, against the size of the float32 checkpoint."""
    weights = 4 * parameters(network.graph) / 1e6
    for precision in ("float32", "int8"):
        with TemporaryDirectory() as cache:
            command = [sys.executable, "-c", LOAD, network.name, precision]
            peak = _peak_megabytes(command, FALCONET_CACHE=cache)
        ratio = peak / weights
        measured = f"{ratio:.2f}x: {peak:.0f} MB for {weights:.0f} MB of weights"
        measure = f"peak memory of a first load, {precision}"
        yield Row(measure, network.name, ratio, measured, "at most 2.5x", ratio <= 2.5)


def _output(command: Sequence[str], **environment: str) -> str:
    # Without cached bytecode, `import torchvision` would take several times as long as for a user.
    environment["PYTHONDONTWRITEBYTECODE"] = ""
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def _peak_megabytes(command: Sequence[str], **environment: str) -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return int(_output([sys.executable, "-c", MEASURE_CHILD, *command], **environment)) * unit / 1e6
