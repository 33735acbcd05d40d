"""Headless Chromium with a fake camera, and a plain static server on the loopback address."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
)


class _Plain(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        """As a server that has heard of neither modules nor WebAssembly."""
        return "text/html" if str(path).endswith(".html") else "application/octet-stream"

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """Gives the folder's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Plain, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_film(path, pictures, repeats=3):
    """A YUV4MPEG file of RGB arrays with even sides, which Chromium's camera plays in a loop."""
    height, width, _ = pictures[0].shape
    parts = [f"YUV4MPEG2 W{width} H{height} F10:1 Ip A1:1 C420jpeg\n".encode()]
    for picture in pictures:
        luma, *chroma = Image.fromarray(picture).convert("YCbCr").split()
        planes = [np.array(luma) / 255 * 219 + 16, *(np.array(x.reduce(2)) for x in chroma)]
        parts += [b"FRAME\n", *(x.astype(np.uint8).tobytes() for x in planes)] * repeats
    path.write_bytes(b"".join(parts))
    return path


@contextmanager
def chromium(film):
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or pytest.skip("chromium is not installed")
    flags = [*_FLAGS, f"--use-file-for-fake-video-capture={film}"]
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=flags) as browser,
    ):
        yield browser
