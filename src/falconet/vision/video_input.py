"""One open connection to a video, through PyAV: its packets, its clock and its upright frames."""

import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeVar

import av
import av.logging
import numpy as np
from av.video.reformatter import VideoReformatter

from falconet.vision.images import MAX_PIXELS, Frame, Pixels, Turn, turn
from falconet.vision.video import Video, VideoError

T = TypeVar("T")

TIMEOUT_SECONDS = 10
UPRIGHT: Turn = (False, 1, 1)
_USUAL_RATE = Fraction(25)


class RefusedError(VideoError):
    """The server wants another login. Trying again could lock the account."""


@dataclass(frozen=True)
class Look:
    """How a video is to be shown, which a saved copy repeats."""

    matrix: tuple[int, ...] | None  # FFmpeg's display matrix.
    pixel_shape: Fraction | None
    primaries: int
    transfer: int
    rate: Fraction
    time_base: Fraction

    @property
    def turn(self) -> Turn:
        if self.matrix is None:
            return UPRIGHT
        a, b, _, c, d = self.matrix[:5]
        swap = abs(b) > abs(a)
        down, across = (b, c) if swap else (d, a)
        return swap, -1 if down < 0 else 1, -1 if across < 0 else 1


@dataclass(frozen=True, eq=False)
class DecodedFrame(Frame):
    """A frame with its exact timing."""

    start: Fraction = field(repr=False)
    duration: Fraction = field(repr=False)
    look: Look = field(repr=False)


class Clock:
    """Seconds from the first frame. They never run backward, though timestamps may."""

    def __init__(self) -> None:
        self.now = self._next = Fraction(0)
        self._offset: Fraction | None = None

    def tell(self, stamp: Fraction | None, duration: Fraction) -> Fraction:
        if stamp is not None and (self._offset is None or stamp + self._offset < self.now):
            self._offset = self._next - stamp
        self.now = self._next if stamp is None or self._offset is None else stamp + self._offset
        self._next = self.now + duration
        return self.now

    def resume(self, gap: float) -> None:
        """The next frame comes this much later, and its timestamps start afresh."""
        self._next = max(self._next, self.now + Fraction(round(gap * 1000), 1000))
        self._offset = None


class Connection:
    """One thread may read `packets` while another decodes them."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self.container = self._call(
            lambda: av.open(
                video.location, "r", video.format, _options(video), metadata_errors="replace"
            )
        )
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self.container.close()
            raise VideoError(f"{video.name}: it holds no video that can be decoded")
        self.stream, self.decoder = stream, stream.codec_context
        self.format = self.container.format.name.partition(",")[0]
        self.is_live = video.kind != "file" and not (
            # A playlist comes in segments, of which the newest frame alone would be of no use.
            video.may_end and (self.container.size or self.format == "hls")
        )
        # A thread for each frame would hold as many frames back.
        self.decoder.thread_type = "SLICE" if self.is_live else "AUTO"
        self.decoder.options = {"max_pixels": str(MAX_PIXELS)}
        # Without timestamps FFmpeg assumes a rate, which a live source does not keep.
        self.has_timestamps = self.format != "mpjpeg" and not (
            self.container.format.flags & av.format.Flags.no_timestamps.value  # type: ignore[operator]
        )
        # FFmpeg ends a transport stream's frame only two frames later, so it has no time to spare.
        self.lags = self.format == "mpegts"
        self._rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
        self._time_base = stream.time_base or 1 / self._rate
        self._pixel_shape = stream.sample_aspect_ratio
        self._look: Look | None = None
        self._reformatter = VideoReformatter()

    def packets(self, every_stream: bool = False) -> "Iterator[av.Packet[Any]]":
        packets: Iterator[av.Packet[Any]] = (
            self.container.demux() if every_stream else self.container.demux(self.stream)
        )

        def read() -> "av.Packet[Any] | None":
            return next(packets, None)

        while (packet := self._call(read)) is not None:
            if packet.size:
                yield packet

    def timing(self, frame: av.VideoFrame) -> tuple[Fraction | None, Fraction]:
        """A frame's timestamp and duration in seconds."""
        ticks = frame.best_effort_timestamp
        duration = frame.duration * self._time_base if frame.duration > 0 else 1 / self._rate
        return None if ticks is None else ticks * self._time_base, duration

    def present(
        self, frame: av.VideoFrame, index: int, start: Fraction, duration: Fraction
    ) -> DecodedFrame:
        """The frame in RGB and upright. The engine reads the converted frame where it lies."""
        look = self._look = self._look or self._read_look(frame)
        layout = "rgb24" if look.turn == UPRIGHT else "rgba"  # Whole words turn much faster.
        converted = self._call(lambda: self._reformatter.reformat(frame, format=layout, threads=1))
        pixels: Pixels = converted.to_ndarray()  # type: ignore[assignment]
        upright = turn(pixels, look.turn)[..., :3]
        return DecodedFrame(upright, self.video.name, index, float(start), start, duration, look)

    def _read_look(self, frame: av.VideoFrame) -> Look:
        """Read once: side data ties a frame in a cycle, which only the collector frees."""
        side = frame.side_data.get("DISPLAYMATRIX")
        matrix = None if side is None else tuple(np.frombuffer(bytes(side), np.int32).tolist())
        colours = frame.color_primaries, frame.color_trc
        return Look(matrix, self._pixel_shape, *colours, self._rate, self._time_base)

    def _call(self, action: Callable[[], T]) -> T:
        """FFmpeg's log and PyAV's errors quote the whole address, so neither gets out."""
        with av.logging.Capture():
            try:
                return action()
            except av.FFmpegError as error:
                refused = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
                reason = _reason(error, self.video)
        raise (RefusedError if refused else VideoError)(f"{self.video.name}: {reason}")


def _reason(error: av.FFmpegError, video: Video) -> str:
    if isinstance(error, av.InvalidDataError | EOFError):
        return "not a video, or one that is damaged or cut short"
    if video.kind == "camera" and isinstance(error, FileNotFoundError):
        return "no such camera"
    if (
        video.name.startswith(("https", "rtsps", "rtmps"))
        and error.strerror == "Input/output error"
    ):
        return "no secure connection: the host is unknown, or its certificate is not trusted"
    return str(error.strerror)


def _options(video: Video) -> dict[str, str]:
    """FFmpeg's own timeouts are used, since PyAV's takes the GIL for every read."""
    options = {}
    if video.kind == "address":
        timeout = str(round(TIMEOUT_SECONDS * 1e6))
        options = {"rw_timeout": timeout, "tls_verify": "1"}
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
        if not video.name.startswith("rtmp"):  # There it would mean waiting for a caller.
            options["timeout"] = timeout
        if video.name.startswith("rtsp"):  # Over UDP, a lost packet smears the picture.
            options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    if video.kind != "file":
        options["analyzeduration"] = "500000"  # Frames wait while FFmpeg studies the stream.
    return options | video.options
