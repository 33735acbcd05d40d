"""Detectors against the peers: the network, and a frame to its final boxes."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

from benchmarks.detectors import FRAME, HeadMaps, RandomDetector
from benchmarks.entrant import FLOAT_TOLERANCE, Entrant
from benchmarks.networks import Network
from benchmarks.peers import final_boxes, litert, ncnn_float, onnx_runtime, open_vino
from benchmarks.suites.speed import (
    FALCONET,
    PRECISIONS,
    against_best,
    fastest,
    our_entrant,
    speedup,
    take_turns,
)
from benchmarks.suites.suite import Findings, Settings
from benchmarks.timing import race
from falconet.graph import Array
from falconet.runtime.model import Model

TARGETS = {"ssdlite320": 2.5, "faster_rcnn": 2.0}
FRAME_TARGET = 3.0
_SHARED_REGIONS = 0.95


def speed(network: Network, settings: Settings) -> Findings:
    detector = RandomDetector(network.name)
    return (_two_stages if network.name == "faster_rcnn" else _one_stage)(detector, settings)


def _one_stage(network: RandomDetector, settings: Settings) -> Findings:
    threads, maps = settings.threads, HeadMaps(network)
    ours = [our_entrant(network, precision, threads) for precision in PRECISIONS]
    tables = ours[1].run()
    cosines = [entrant.check(tables) for entrant in ours]
    peers: list[Entrant] = []
    for form, engines in ((network, [litert]), (maps, [onnx_runtime, open_vino, ncnn_float])):
        expected = our_entrant(form, "float32", threads).run()
        entrants = [entrant for peer in engines for entrant in peer.entrants(form, threads)]
        cosines += [entrant.check(expected) for entrant in entrants]
        peers += entrants
    int8, float32, *others = take_turns(network, ours + peers, cosines, settings)
    yield from (int8, float32, *others)
    yield against_best("int8 against any peer", network, int8, others, TARGETS[network.name])
    floats = [timing for timing in others if timing.precision == "float32"]
    yield speedup("float32 against float32 peers", float32, fastest(floats))
    yield from _frame(network, peers[others.index(fastest(others))], tables, settings)


def _frame(
    network: RandomDetector, peer: Entrant, tables: Sequence[Array], settings: Settings
) -> Findings:
    """The peer's side is spared normalising, and any change of layout between its steps."""
    spec, threads = network.spec("float32"), settings.threads
    assert spec.preprocessing
    assert spec.preprocessing.interpolation == "linear"
    cv2.setNumThreads(threads)
    resize = partial(
        cv2.resize, FRAME, spec.graph.input_shape[:0:-1], interpolation=cv2.INTER_LINEAR
    )
    ways = final_boxes.ways(spec, tables, (FRAME.shape[0], FRAME.shape[1]), threads)
    expected = Model(spec, threads=threads)(FRAME).confidence
    for name, way in ways.items():
        np.testing.assert_allclose(way()[1], expected, atol=FLOAT_TOLERANCE, err_msg=name)
    _, name = min(zip(race(list(ways.values()), settings.rounds), ways, strict=True))

    def in_turn(*steps: Callable[[], object]) -> Sequence[Array]:
        for step in steps:
            step()
        return []

    model = Model(network.spec("int8"), threads=threads)
    their_steps = partial(in_turn, resize, peer.run, ways[name])
    entrants = [
        Entrant(FALCONET, "int8", lambda: [model(FRAME).class_id]),
        Entrant(f"OpenCV + {name} + {peer.engine}", peer.precision, their_steps),
    ]
    ours, theirs = take_turns(network, entrants, [None, None], settings)
    yield from (ours, theirs)
    row = speedup("1280x720 frame to final boxes", ours, theirs, FRAME_TARGET)
    row.measured += f", with {len(model(FRAME).class_id)} boxes against {len(expected)}"
    yield row


def _two_stages(network: RandomDetector, settings: Settings) -> Findings:
    """Both sides propose regions, pool them and run the head, and stop before the last NMS."""
    ours = [our_entrant(network, precision, settings.threads) for precision in PRECISIONS]
    peers = list(onnx_runtime.entrants(network, settings.threads))
    _check_regions(ours[1].run(), peers[0].run())
    int8, float32, *others = take_turns(network, ours + peers, [None] * 4, settings)
    yield from (int8, float32, *others)
    yield against_best("int8 against ONNX Runtime", network, int8, others, TARGETS[network.name])
    yield speedup("float32 against ONNX Runtime's", float32, others[0])


def _check_regions(ours: Sequence[Array], theirs: Sequence[Array]) -> None:
    """Regions with all but equal scores may come in either order, so rows are paired first."""
    a, b = (
        np.concatenate([x[0] / np.abs(y).max() for x, y in zip(side, ours, strict=True)], 1)
        for side in (ours, theirs)
    )
    share = np.mean([np.abs(b - row).max(axis=1).min() <= FLOAT_TOLERANCE for row in a])
    if share < _SHARED_REGIONS:
        raise ValueError(f"ONNX Runtime float32 gives only {share:.0%} of Falconet's regions")
