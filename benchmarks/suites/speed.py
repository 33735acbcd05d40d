"""Latency against the peers, and against Falconet's other configurations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import cv2
import numpy as np
from PIL import Image

from benchmarks import peers
from benchmarks.entrant import Entrant
from benchmarks.networks import PHOTO, MissingInputError, Network
from benchmarks.peers import open_vino
from benchmarks.results import Row, Timing
from benchmarks.suites.suite import Findings, Settings
from benchmarks.timing import race
from falconet.compiler.targets import host_targets
from falconet.graph import Array, Precision
from falconet.graph.costs import mult_adds
from falconet.runtime.model import Model
from falconet.runtime.peak import multiply_peak

FALCONET = "Falconet"
PRECISIONS: tuple[Precision, ...] = ("int8", "float32")

# The speed-up to show: int8 against any peer, and float32 against float32 peers.
TARGETS = {
    "mobilenet_v1": (1.45, 1.15),
    "mobilenet_v2": (2.0, 1.15),
    "mobilenet_v3_small": (2.0, 1.15),
    "squeezenet1_1": (1.25, 1.3),
    "googlenet": (1.1, 1.4),
    "resnet18": (1.0, 1.6),
    "vgg16": (1.0, 2.0),
    "efficientnet_b0": (1.7, 1.15),
    "mobilenet_v4": (1.7, 1.15),
    "ultraface": (1.7, 1.15),
}
MOBILENETS = ("mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small")
# This share of the multiply peak meets a target, except where float32 counts on Winograd.
NEAR_PEAK = 0.85
WINOGRAD = ("squeezenet1_1", "googlenet", "resnet18", "vgg16")


def latency(network: Network, settings: Settings) -> Findings:
    threads = settings.threads
    ours = [our_entrant(network, precision, threads) for precision in PRECISIONS]
    timings = _time(network, [*ours, *peers.entrants(network, threads)], settings)
    yield from timings
    int8, float32, *others = timings
    int8_target, float_target = TARGETS[network.name]
    yield against_best("int8 against any peer", network, int8, others, int8_target)

    floats = [timing for timing in others if timing.precision == "float32"]
    if network.name in MOBILENETS:
        named = [timing for timing in floats if timing.engine in ("ONNX Runtime", "OpenVINO")]
        measure = "float32 against ONNX Runtime and OpenVINO"
        yield against_best(measure, network, float32, named, float_target)
        yield speedup("float32 against float32 peers", float32, fastest(floats))
    else:
        yield against_best("float32 against float32 peers", network, float32, floats, float_target)


def frame(network: Network, settings: Settings) -> Findings:
    """The peers' side is spared normalising and sorting."""
    model = Model(network.spec("int8"), threads=settings.threads)
    pixels = np.asarray(Image.open(PHOTO).resize((1280, 720)))
    _, size, _ = model.input_shape
    assert model.spec.preprocessing
    short = model.spec.preprocessing.resize or size
    assert isinstance(short, int)
    side = round(720 * size / short)
    crop = pixels[(720 - side) // 2 :, (1280 - side) // 2 :][:side, :side]
    cv2.setNumThreads(settings.threads)
    # The target is for the usual resize and then crop. Cropping first is less work.
    recipes = {
        "OpenCV": (partial(cv2.resize, pixels, (1280 * short // 720, short)), 2.5),
        "OpenCV on the crop alone": (partial(cv2.resize, crop, (size, size)), None),
    }

    def resize_and_run(resize: Callable[..., object], peer: Entrant) -> Sequence[Array]:
        resize(interpolation=cv2.INTER_AREA)
        return peer.run()

    engines = list(peers.entrants(network, settings.threads))
    entrants = [Entrant(FALCONET, "int8", lambda: [model(pixels).class_id], comparable=False)]
    entrants += [
        replace(peer, engine=f"{name} + {peer.engine}", run=partial(resize_and_run, resize, peer))
        for name, (resize, _) in recipes.items()
        for peer in engines
    ]
    ours, *others = _time(network, entrants, settings)
    yield from (ours, *others)
    for name, (_, target) in recipes.items():
        theirs = [timing for timing in others if timing.engine.startswith(f"{name} + ")]
        yield speedup(f"1280x720 frame to top-5, against {name}", ours, fastest(theirs), target)


def two_threads(network: Network, settings: Settings) -> Findings:
    for precision in PRECISIONS:
        entrants = [our_entrant(network, precision, threads) for threads in (2, 1)]
        two, one = _time(network, entrants, settings)
        two.threads, one.threads = 2, 1
        yield from (two, one)
        yield speedup(f"two threads against one, {precision}", two, one, 1.7)


def avx2(network: Network, settings: Settings) -> Findings:
    """Needs a process that started with ONEDNN_MAX_CPU_ISA=AVX2."""
    if all(target.name != "avx2" for target in host_targets()):
        raise MissingInputError("this CPU has no AVX2")
    threads = settings.threads
    entrants = [
        our_entrant(network, "int8", threads, "avx2"),
        open_vino.int8_entrant(network, threads),
    ]
    ours, theirs = _time(network, entrants, settings)
    yield from (ours, theirs)
    yield speedup("int8, both held to AVX2", ours, theirs, 1.0)


def imported(network: Network, settings: Settings) -> Findings:
    """The zoo's network against the same checkpoint, exported by PyTorch and read back."""
    zoo = Network(network.name.removesuffix("_onnx"))
    for precision in PRECISIONS:
        native = replace(our_entrant(zoo, precision, settings.threads), engine="Falconet's zoo")
        timings = _time(
            network, [our_entrant(network, precision, settings.threads), native], settings
        )
        yield from timings
        # Level, to within the noise of a run.
        yield speedup(f"imported against the zoo's, {precision}", timings[0], timings[1], 0.97)


def our_entrant(
    network: Network, precision: Precision, threads: int, target: str | None = None
) -> Entrant:
    model = Model(network.spec(precision), threads=threads, target=target)
    return Entrant(FALCONET, precision, partial(model.run, network.sample))


def _time(network: Network, entrants: Sequence[Entrant], settings: Settings) -> list[Timing]:
    expected = our_entrant(network, "float32", settings.threads).run()
    cosines = [entrant.check(expected) for entrant in entrants]
    return take_turns(network, entrants, cosines, settings)


def take_turns(
    network: Network,
    entrants: Sequence[Entrant],
    cosines: Sequence[float | None],
    settings: Settings,
) -> list[Timing]:
    times = race([entrant.run for entrant in entrants], settings.rounds)
    about = settings.suite, network.name, network.weights or "random"
    return [
        Timing(*about, entrant.engine, entrant.precision, settings.threads, ms, cosine)
        for entrant, ms, cosine in zip(entrants, times, cosines, strict=True)
    ]


def fastest(timings: Sequence[Timing]) -> Timing:
    return min(timings, key=attrgetter("ms"))


def speedup(measure: str, ours: Timing, theirs: Timing, target: float | None = None) -> Row:
    ratio = theirs.ms / ours.ms
    row = Row(measure, ours.network, ratio, f"{ratio:.2f}x: {ours.ms:.2f} ms against {theirs}")
    if target is not None:
        row.target, row.met = f"{target}x", ratio >= target
    return row


def against_best(
    measure: str, network: Network, ours: Timing, others: Sequence[Timing], target: float
) -> Row:
    row = speedup(measure, ours, fastest(others), target)
    peak = multiply_peak("int8" if ours.precision == "int8" else "float32") * ours.threads
    row.share_of_peak = mult_adds(network.graph) / (ours.ms / 1000) / peak
    needs_winograd = ours.precision == "float32" and network.name in WINOGRAD
    if not row.met and row.share_of_peak >= NEAR_PEAK and not needs_winograd:
        row.met, row.target = True, f"{row.target}, or {NEAR_PEAK:.0%} of peak"
    return row
