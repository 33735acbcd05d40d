import functools
import http.server
import itertools
import logging
import sys
import threading
import time
import traceback
from contextlib import closing

import av
import av.logging
import pytest
from support.videos import write_video

from benchmarks.loopback import Camera, marked, read_mark
from falconet import ImageError, Video, VideoError
from falconet.vision import addresses, video_input, video_live
from falconet.vision.images import read_pixels
from falconet.vision.streams import expand


class Numbers:
    """Numbered pictures that go on counting across connections. `cut` ends the present one."""

    def __init__(self):
        self.sent, self.cut = 0, False

    def __call__(self):
        while not self.cut:
            yield marked(self.sent)
            self.sent += 1
        self.cut = False

    def wait_for(self, count):
        deadline = time.monotonic() + 60
        while self.sent < count:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(video_live, "FIRST_PAUSE", 0.01)


@pytest.mark.parametrize("form", ["mpegts", "mpjpeg"])
def test_a_slow_reader_gets_new_frames_and_the_rest_are_dropped(form):
    numbers, usual = Numbers(), sys.getswitchinterval()
    with (
        closing(Camera(numbers, form)) as camera,
        closing(iter(Video(f"http://{camera.host}/door"))) as frames,
    ):
        first = next(frames)
        numbers.wait_for(read_mark(first.pixels) + 30)
        second = next(frames)
    assert read_mark(second.pixels) - read_mark(first.pixels) == second.index - first.index > 10
    assert second.time > first.time
    assert sys.getswitchinterval() == usual


def test_a_decoder_that_falls_behind_skips_to_a_key_frame(monkeypatch):
    numbers, decoded, timing = Numbers(), [], video_input.Connection.timing

    def stall_once(connection, frame):
        decoded.append(read_mark(frame.to_ndarray(format="rgb24")))
        numbers.wait_for(45)
        return timing(connection, frame)

    monkeypatch.setattr(video_input.Connection, "timing", stall_once)
    with (
        closing(Camera(numbers)) as camera,
        closing(iter(Video(f"http://{camera.host}/door"))) as frames,
    ):
        frame = next(frame for frame in frames if frame.index >= 40)
    assert read_mark(frame.pixels) == frame.index
    assert 20 not in decoded


def test_a_lost_stream_is_picked_up_again_but_a_refused_login_ends_it():
    numbers = Numbers()
    with closing(Camera(numbers)) as camera:
        frames = iter(Video(f"http://me:hunter2@{camera.host}/door?token=hunter2"))
        seen = [next(frames)]
        camera.status, numbers.cut = 503, True
        while len(camera.requests) < 3:
            time.sleep(0.01)
        last_sent, camera.status = numbers.sent, 200
        with pytest.warns(RuntimeWarning, match=f"^http://{camera.host}/door: lost after") as told:  # noqa: PT031
            while read_mark(seen[-1].pixels) <= last_sent:
                seen.append(next(frames))
        assert len(told) == 1
        assert all(a.time < b.time and a.index < b.index for a, b in itertools.pairwise(seen))
        camera.status, numbers.cut = 401, True
        with pytest.raises(VideoError, match="401"), pytest.warns(RuntimeWarning):
            list(frames)
    assert "/door?token=hunter2" in camera.requests[0]


def test_a_recording_on_a_web_server_drops_nothing_and_ends(tmp_path):
    write_video(tmp_path / "a.mkv", 40)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        frames = list(Video(f"http://127.0.0.1:{server.server_port}/a.mkv"))
        server.shutdown()
    assert [read_mark(frame.pixels) for frame in frames] == [*range(40)]


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp"])
def test_no_error_traceback_or_log_holds_the_password(scheme, caplog, capfd):
    caplog.set_level(logging.DEBUG, "libav")
    av.logging.set_level(av.logging.DEBUG)
    with closing(Camera(Numbers())) as camera:
        camera.status = 401
        video = Video(f"{scheme}://me:hunter#2@{camera.host}/door?token=hunter2")
        try:
            with pytest.raises(VideoError, match=f"^{scheme}://{camera.host}/door: ") as caught:
                list(video)
        finally:
            av.logging.set_level(None)
    assert camera.requests
    assert caught.value.__context__ is None
    printed = [*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()]
    assert "hunter" not in "".join([*printed, repr(video), video.stem])


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://cam.invalid:554/live", "rtsp://cam.invalid:554/live"),
        ("RTSP://me:secret@cam.invalid/live ", "rtsp://cam.invalid/live"),
        ("rtsp:/me:secret@cam.invalid/live", "rtsp://cam.invalid/live"),
        ("me:secret@cam.invalid/live", "cam.invalid/live"),
        ("rtsp://secret@cam.invalid", "rtsp://cam.invalid"),
        ("rtsp://me:s#e@cr/et 1@[::1]:554/a", "rtsp://[::1]:554/a"),
        ("http://cam.invalid/a?pwd=secret&channel=2", "http://cam.invalid/a?channel=2"),
        ("http://cam.invalid/a?secret#secret", "http://cam.invalid/a"),
        ("http://cam.invalid/a;token=secret", "http://cam.invalid/a"),
        ("http://cam.invalid/a?user=me@home&key=secret", "http://..."),
        ("rtsp://cam.invalid/user=me_password=secret_channel=1", "rtsp://cam.invalid/?channel=1"),
    ],
)
def test_an_address_is_shown_without_its_secrets(address, shown):
    assert addresses.shown(address) == shown
    if ":/" in address:
        hidden = addresses.hide_secrets(f"no file '{address.strip()}': try again")
        assert hidden == f"no file '{shown}': try again"
    with pytest.raises(ImageError) as caught:
        read_pixels(address)
    assert "secret" not in "".join(traceback.format_exception(caught.value)[-1:])
    assert "secret" not in str(caught.value.__cause__)


def test_a_password_may_be_typed_raw_unless_its_end_is_in_doubt():
    assert Video("rtsp://me:a#b/c@cam.invalid/x").location == "rtsp://me:a%23b%2Fc@cam.invalid/x"
    assert Video("rtsp://me:a@b@cam.invalid/x").location == "rtsp://me:a@b@cam.invalid/x"
    with pytest.raises(VideoError, match="write @ as %40"):
        Video("rtsp://me:12/34@cam.invalid/x")
    for address in ("me:secret@cam.invalid/x", "ftp://me:secret@cam.invalid/x"):
        with pytest.raises(VideoError, match=r"^a stream's address begins with one of rtsp://"):
            expand(address)


@pytest.mark.parametrize("source", [3, "3", "/dev/video3"])
def test_a_camera_is_opened_as_a_device_and_is_live(source, monkeypatch):
    opened, really_open = [], av.open

    def open_test_pattern(location, mode, form, options, **others):
        opened.append((location, form, options["video_size"]))
        return really_open("testsrc=size=64x48:rate=30,realtime", "r", "lavfi")

    monkeypatch.setattr(av, "open", open_test_pattern)
    monkeypatch.setattr(sys, "platform", "linux")
    (video,) = expand(source)
    with closing(iter(video.with_options({"video_size": "64x48"}))) as frames:
        frame = next(frames)
    assert opened == [("/dev/video3", "v4l2", "64x48")]
    assert (frame.pixels.shape, frame.source, video.may_end) == ((48, 64, 3), "/dev/video3", False)
