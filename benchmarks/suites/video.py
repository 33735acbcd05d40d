"""How old a live stream's frames get, and whether memory grows over a long video."""

import itertools
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import psutil

from benchmarks.loopback import BITS, RATE, Camera, marked, read_mark, send
from benchmarks.networks import MissingInputError, Network
from benchmarks.results import Row
from benchmarks.suites.suite import Findings, Settings
from falconet.api.predict import predict
from falconet.runtime.model import Model
from falconet.vision.images import Pixels
from falconet.vision.video import Video

FRAMES, WARM_UP = 10_000, 1_000
READER_SECONDS = 0.21  # No multiple of a frame's time, so that it meets frames at every age.
MAX_AGE_MS, MAX_GROWTH_MB = 100, 5
# Every other listener of MediaMTX is off, and RTSP's is on loopback.
MEDIAMTX = """
logLevel: error
rtspAddress: {host}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
paths: {{door: {{}}}}
"""


def age_over_http(network: Network, settings: Settings) -> Findings:
    return _ages("H.264 over HTTP", partial(_in_process, _serve_http), network, settings)


def age_over_rtsp(network: Network, settings: Settings) -> Findings:
    if not shutil.which("mediamtx"):
        raise MissingInputError("mediamtx, an RTSP server, is not on the PATH")
    return _ages("RTSP", _rtsp_camera, network, settings)


def memory(network: Network, settings: Settings) -> Findings:
    model, sizes, process = (
        Model(network.spec("int8"), threads=settings.threads),
        {},
        psutil.Process(),
    )

    def note(done: int, total: int) -> None:
        if done in (WARM_UP, FRAMES):
            sizes[done] = process.memory_info().rss / 1e6

    with TemporaryDirectory() as folder:
        _write_long_video(path := Path(folder, "long.mp4"))
        predict(model, path, save=folder, on_result=lambda _: None, progress=note)
    growth = sizes[FRAMES] - sizes[WARM_UP]
    measure = f"memory's growth from frame {WARM_UP:,} to {FRAMES:,}, with `--save`"
    measured = f"{growth:+.1f} MB, from {sizes[WARM_UP]:.0f} MB"
    target = f"under {MAX_GROWTH_MB} MB"
    yield Row(measure, network.name, growth, measured, target, growth < MAX_GROWTH_MB)


def _ages(
    name: str,
    camera: Callable[[], AbstractContextManager[str]],
    network: Network,
    settings: Settings,
) -> Findings:
    """From a frame's capture, before it is encoded, to its answer, less the inference."""
    model = Model(network.spec("int8"), threads=settings.threads)
    readers: dict[str, Callable[[float], None]] = {"waits": time.sleep, "computes in Python": _spin}
    with camera() as address:
        for manner, work in readers.items():
            ages = []
            with closing(iter(Video(address))) as frames:
                for frame in itertools.islice(frames, 5 * settings.rounds):
                    ages.append((_now() - read_mark(frame.pixels)) % 2**BITS)
                    model(frame)
                    work(READER_SECONDS)
            measure = f"oldest frame of {RATE} a second, {name}, for a slow reader that {manner}"
            measured = f"{max(ages)} ms, median {np.median(ages):.0f} ms, of {len(ages)} frames"
            target = f"inference + {MAX_AGE_MS} ms"
            yield Row(measure, network.name, max(ages), measured, target, max(ages) <= MAX_AGE_MS)


def _now() -> int:
    return round(time.monotonic() * 1000)


def _spin(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def _clock_pictures() -> Iterator[Pixels]:
    while True:
        yield marked(_now(), 1280, 720)


def _serve_http(addresses: "SimpleQueue[str]") -> None:
    addresses.put(f"http://{Camera(_clock_pictures).host}/door")
    while True:
        time.sleep(1)


def _publish_rtsp(address: str, addresses: "SimpleQueue[str]") -> None:
    def pictures() -> Iterator[Pixels]:
        yield from itertools.islice(_clock_pictures(), RATE)
        addresses.put(address)
        yield from _clock_pictures()

    send(av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}), pictures())


@contextmanager
def _in_process(serve: Callable[["SimpleQueue[str]"], None]) -> Iterator[str]:
    """The camera has a process of its own, so that the reader's GIL does not slow it."""
    context = get_context("spawn")
    addresses: SimpleQueue[str] = context.SimpleQueue()
    process = context.Process(target=serve, args=(addresses,))
    process.start()
    try:
        while addresses.empty():
            process.join(0.05)
            if not process.is_alive():
                raise RuntimeError("the camera did not start")
        yield addresses.get()
    finally:
        process.kill()
        process.join()


@contextmanager
def _rtsp_camera() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    with TemporaryDirectory() as folder:
        Path(folder, "mediamtx.yml").write_text(MEDIAMTX.format(host=host))
        with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder) as server:
            try:
                time.sleep(1)
                with _in_process(partial(_publish_rtsp, f"rtsp://{host}/door")) as address:
                    yield address
            finally:
                server.terminate()


def _write_long_video(path: Path) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", RATE, {"preset": "ultrafast"})
        stream.width, stream.height = 320, 180
        for index in range(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(marked(index, 320, 180))))
        container.mux(stream.encode())
