"""A video file, a camera or a network stream, as a source of frames."""

import copy
import os
import re
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from falconet.errors import InputError, MissingExtraError
from falconet.vision import addresses
from falconet.vision.images import ImageError, is_image_file
from falconet.vision.sources import is_image_name, is_video_name, user_path

if TYPE_CHECKING:
    from falconet.vision.video_input import DecodedFrame

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp")
_CAMERA = re.compile(r"[0-9]{1,2}|/dev/video[0-9]+|/dev/v4l/.+")
# MP4 and QuickTime, Matroska and WebM, AVI, FLV.
_VIDEO_HEADER = re.compile(rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01", re.DOTALL)


class VideoError(ImageError):
    """A video that cannot be opened, or not read to its end."""


class Video:
    """The frames of a file, a camera's number or device, or a stream's address.

    Nothing is opened until it is iterated. A file gives every frame. A live source gives its
    newest frame each time, and reconnects when it is lost. `options` go to FFmpeg as it opens the
    source, as in `Video(0, video_size="1280x720")`. `name` never holds a password.
    """

    kind: Literal["file", "camera", "address"]

    def __init__(self, source: str | os.PathLike[str] | int, /, **options: object) -> None:
        text = str(source) if isinstance(source, int) else os.fspath(source)
        self.options = {key: str(value) for key, value in options.items()}
        self.format: str | None = None
        if isinstance(source, int) or _is_camera(text):
            self._set_camera(text)
        elif addresses.is_remote(text):
            self._set_address(text)
        else:
            path = user_path(text)
            self.kind, self.name, self.stem = "file", str(path), path.stem
            self.location = f"file:{path}"  # Or FFmpeg would take "12:30.mp4" for an address.

    def _set_camera(self, text: str) -> None:
        self.kind, self.stem = "camera", f"camera{text}" if text.isdigit() else Path(text).name
        if sys.platform == "darwin":
            self.format, self.location, self.name = "avfoundation", text, f"camera {text}"
            self.options.setdefault("framerate", "30")  # Its cameras refuse FFmpeg's 29.97.
        else:
            self.format = "v4l2"
            self.location = self.name = f"/dev/video{text}" if text.isdigit() else text

    def _set_address(self, text: str) -> None:
        if addresses.scheme_of(text) not in SCHEMES:
            raise VideoError(f"a stream's address begins with one of {'://, '.join(SCHEMES)}://")
        try:
            self.location = addresses.normalised(text)
        except InputError as error:
            raise VideoError(str(error)) from None
        self.kind, self.name = "address", addresses.shown(self.location)
        place = self.name.partition("://")[2]
        place = place.rpartition(".")[0] if is_video_name(place) else place
        self.stem = re.sub(r"[^A-Za-z0-9.]+", "-", place).strip("-.")[:100] or "stream"

    @property
    def may_end(self) -> bool:
        """False for what is certainly live. A web address may hold a recording."""
        return self.kind == "file" or self.name.startswith("http")

    def with_options(self, options: Mapping[str, object]) -> "Video":
        """A copy that adds these options."""
        other = copy.copy(self)
        other.options = self.options | {key: str(value) for key, value in options.items()}
        return other

    def __repr__(self) -> str:
        return f"<Video {self.name}>"

    def __iter__(self) -> "Generator[DecodedFrame, None, None]":
        if find_spec("av") is None:
            raise MissingExtraError(f"{self.name}: reading video", "video")
        from falconet.vision.video_input import Connection
        from falconet.vision.video_live import newest_frames
        from falconet.vision.video_recorded import every_frame, interruptibly

        connection = interruptibly(lambda: Connection(self))
        yield from newest_frames(connection) if connection.is_live else every_frame(connection)


def names_a_stream(name: str) -> bool:
    """Whether this is a camera or an address, and neither a file nor the address of a photo."""
    if addresses.is_remote(name):
        return not is_image_name(addresses.shown(name))
    return _is_camera(name)


def is_video_file(path: Path) -> bool:
    """Its name or its first bytes say so, and it is not a picture after all."""
    if is_image_name(path.name):
        return False
    with suppress(OSError):  # Reading it will meet the same fault, and report it.
        if path.is_file():
            with path.open("rb") as file:
                likely = is_video_name(path.name) or _VIDEO_HEADER.match(file.read(12))
                return bool(likely) and not is_image_file(file)
    return is_video_name(path.name)


def _is_camera(name: str) -> bool:
    return bool(_CAMERA.fullmatch(name)) and not (name.isdigit() and os.path.lexists(name))
