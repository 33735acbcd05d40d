"""A copy of a video with the answers drawn on: H.264 in MP4, timed and rotated as its source."""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image

from falconet.errors import FalconetError
from falconet.vision.drawing import DrawingFolder, draw_on
from falconet.vision.results import Result
from falconet.vision.video_input import DecodedFrame

_PENDING = 2
_MIN_TICKS, _MAX_TICKS = 10_000, 1_000_000  # In a second.
_BT709 = 1
# Written a second at a time, so that even a killed run leaves what plays; closing joins the parts.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_H264 = {"preset": "veryfast", "crf": "21", "bf": "0"}
# What undoes each turn, as Pillow names it.
_TURN_BACK = {
    (False, 1, -1): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, -1, 1): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, -1, -1): Image.Transpose.ROTATE_180,
    (True, 1, 1): Image.Transpose.TRANSPOSE,
    (True, 1, -1): Image.Transpose.ROTATE_90,
    (True, -1, 1): Image.Transpose.ROTATE_270,
    (True, -1, -1): Image.Transpose.TRANSVERSE,
}


class VideoWriter:
    """Draws and encodes on a thread of its own, which Ctrl-C cannot stop in mid-frame.

    The file is made with the first frame, under a name that was free.
    """

    def __init__(self, folder: DrawingFolder, stem: str) -> None:
        self._folder, self._stem = folder, stem
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="falconet-encode")
        self._pending: deque[Future[None]] = deque()
        self._encoder: _Encoder | None = None

    def write(self, frame: DecodedFrame, result: Result) -> None:
        self._pending.append(self._thread.submit(self._write, frame, result))

    def catch_up(self) -> None:
        """Wait until few frames remain to be written, which bounds their memory."""
        self._wait(keep=_PENDING)

    def close(self) -> None:
        self._pending.append(self._thread.submit(self._finish))
        self._thread.shutdown()
        self._wait(keep=0)

    def _wait(self, keep: int) -> None:
        try:
            while len(self._pending) > keep:
                self._pending.popleft().result()
        except av.FFmpegError as error:
            name = self._encoder.path if self._encoder else self._stem
            raise FalconetError(f"{name}: cannot be written: {error.strerror}") from error

    def _write(self, frame: DecodedFrame, result: Result) -> None:
        picture = Image.fromarray(frame.pixels)
        draw_on(picture, result)
        if self._encoder is None:
            self._encoder = _Encoder(self._folder.claim(self._stem, ".mp4"), frame)
        self._encoder.add(picture, frame.start, frame.duration)

    def _finish(self) -> None:
        if self._encoder:
            self._encoder.finish()


class _Encoder:
    def __init__(self, path: Path, first: DecodedFrame) -> None:
        self.path, look = path, first.look
        ticks = look.time_base.denominator
        ticks = ticks * math.ceil(_MIN_TICKS / ticks) if ticks <= _MAX_TICKS else _MAX_TICKS
        self._tick, self._last = Fraction(1, ticks), -1
        self._origin = first.start
        self._durations: dict[int | None, int] = {}
        self._turn_back = _TURN_BACK.get(look.turn)
        self._reformatter = VideoReformatter()
        self._container = av.open(f"file:{path}", "w", "mp4", _MP4)
        stream = self._stream = self._container.add_stream("h264", look.rate, _H264)
        height, width = first.pixels.shape[:2]
        width, height = (height, width) if look.turn[0] else (width, height)
        stream.width, stream.height = width + width % 2, height + height % 2  # As 4:2:0 needs.
        stream.pix_fmt, stream.time_base = "yuv420p", self._tick
        stream.set_display_matrix(look.matrix)
        codec = stream.codec_context
        codec.time_base, codec.thread_type = self._tick, "AUTO"
        codec.colorspace, codec.color_range = _BT709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = look.primaries, look.transfer
        if look.pixel_shape:
            codec.sample_aspect_ratio = look.pixel_shape

    def add(self, picture: Image.Image, start: Fraction, duration: Fraction) -> None:
        if self._turn_back is not None:
            picture = picture.transpose(self._turn_back)
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.asarray(picture), "rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=_BT709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts = self._last = max(round((start - self._origin) / self._tick), self._last + 1)
        frame.time_base = self._tick
        self._durations[frame.pts] = max(round(duration / self._tick), 1)
        self._encode(frame)

    def finish(self) -> None:
        with self._container:
            self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)
