"""Made-up video whose frames carry a number, and a camera that serves it on this machine."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import av
import numpy as np

from falconet.vision.images import Pixels

RATE = 30
BITS = 32


def marked(number: int, width: int = 256, height: int = 64) -> Pixels:
    """A picture of the number's bits, as stripes that survive compression."""
    bits = (number >> np.arange(width) * BITS // width) & 1
    row = np.repeat(255 * bits, 3).astype(np.uint8)
    return np.tile(row, height).reshape(height, width, 3)


def read_mark(pixels: Pixels) -> int:
    centres = ((np.arange(BITS) + 0.5) * pixels.shape[1] / BITS).astype(int)
    return int((pixels[-1, centres, 1] > 127) @ (1 << np.arange(BITS)))


def send(container: Any, pictures: Iterator[Pixels], codec: str = "h264") -> None:
    """Encode pictures as a camera does: at its own pace, holding none back."""
    stream = container.add_stream(codec, RATE, {"preset": "ultrafast", "tune": "zerolatency"})
    stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    stream.gop_size, stream.thread_count = RATE, 1
    start = time.monotonic()
    for index, pixels in enumerate(pictures):
        if not index:
            stream.height, stream.width, _ = pixels.shape
        frame = av.VideoFrame.from_ndarray(pixels)
        frame.pts = index
        container.mux(stream.encode(frame))
        time.sleep(max(0, start + (index + 1) / RATE - time.monotonic()))


class Camera:
    """Answers each HTTP request with `status` and then `pictures()`, live, until those end."""

    def __init__(self, pictures: Callable[[], Iterator[Pixels]], form: str = "mpegts") -> None:
        self.status, self._pictures, self._form = 200, pictures, form
        self.requests: list[str] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with client, suppress(OSError, av.FFmpegError):
                    self._answer(client)

    def _answer(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.requests.append(client.recv(4096).decode("latin-1"))
        status = self.status
        client.sendall(f"HTTP/1.0 {status} Status\r\n\r\n".encode())
        if status == 200:
            options = {"flush_packets": "1"}
            with av.open(_Sink(client), "w", self._form, options) as container:
                send(container, self._pictures(), "mjpeg" if self._form == "mpjpeg" else "h264")


class _Sink:
    def __init__(self, client: socket.socket) -> None:
        self._client = client

    def write(self, data: bytes) -> int:
        self._client.sendall(data)
        return len(data)
