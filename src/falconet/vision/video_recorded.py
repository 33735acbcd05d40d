"""Every frame of a recording, decoded ahead of the reader, and then word of any that were lost."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from queue import Empty, Queue
from threading import Event, Thread
from typing import TypeVar

import av

from falconet.vision.video import VideoError
from falconet.vision.video_input import Clock, Connection, DecodedFrame

T = TypeVar("T")

_AHEAD = 3
_SLACK = Fraction(1, 4)  # Seconds by which a header's duration may pass the last packet's end.


def every_frame(connection: Connection) -> Iterator[DecodedFrame]:
    return _ahead(_frames(connection))


def interruptibly(action: Callable[[], T]) -> T:
    """Wait for it on another thread, since FFmpeg's own waits ignore Ctrl-C."""
    (result,) = _ahead(action() for _ in range(1))
    return result


def let_finish(thread: Thread) -> None:
    """Give a thread time to release its source. One stuck in a read ends with its timeout."""
    if not sys.is_finalizing():
        thread.join(1)


def _ahead(items: Generator[T, None, None]) -> Iterator[T]:
    queue: Queue[tuple[T] | Exception | None] = Queue(_AHEAD)
    stopped = Event()

    def work() -> None:
        try:
            with closing(items):
                for item in items:
                    queue.put((item,))
                    if stopped.is_set():
                        break
            queue.put(None)
        except Exception as error:
            queue.put(error)

    thread = Thread(target=work, name="falconet-video", daemon=True)
    thread.start()
    try:
        while (entry := queue.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
    finally:
        stopped.set()
        with suppress(Empty):
            for _ in range(_AHEAD):
                queue.get_nowait()
        let_finish(thread)


def _frames(connection: Connection) -> Generator[DecodedFrame, None, None]:
    clock, count = Clock(), 0
    with connection.container:
        reader = _Reader(connection)
        for count, frame in enumerate(reader.frames(), 1):
            stamp, duration = connection.timing(frame)
            yield connection.present(frame, count - 1, clock.tell(stamp, duration), duration)
        fault = reader.fault() or (None if count else "it holds no frames")
    if fault:
        read = f"; {count:,} frames were read, to {float(clock.now):.1f} s" if count else ""
        raise VideoError(f"{connection.video.name}: {fault}{read}")


class _Reader:
    """Reads on past damage, and notes it. FFmpeg itself ends a truncated file without a word."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._damaged = False
        self._failure: str | None = None
        self._reached = Fraction(0)

    def frames(self) -> Iterator[av.VideoFrame]:
        connection, begun = self._connection, False
        try:
            for packet in connection.packets(every_stream=True):
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = (ticks + (packet.duration or 0)) * packet.time_base
                    self._reached = max(self._reached, end)
                if packet.stream_index != connection.stream.index:
                    continue
                # A recorded broadcast starts among frames that refer to ones before it.
                begun = begun or packet.is_keyframe
                self._damaged |= begun and packet.is_corrupt
                yield from self._decode(packet, begun)
        except VideoError as error:
            self._failure = str(error).removeprefix(f"{connection.video.name}: ")
        yield from self._decode(None, begun)

    def _decode(self, packet: "av.Packet | None", begun: bool) -> list[av.VideoFrame]:  # type: ignore[type-arg]
        try:
            frames = self._connection.decoder.decode(packet)
        except av.FFmpegError:
            self._damaged |= begun
            return []
        self._damaged |= begun and any(frame.is_corrupt for frame in frames)
        return frames

    def fault(self) -> str | None:
        if self._is_cut_short():
            return "the video is cut short"
        return self._failure or ("the video is damaged or cut short" if self._damaged else None)

    def _is_cut_short(self) -> bool:
        container, stream = self._connection.container, self._connection.stream
        match self._connection.format:
            case "mov" if len(stream.index_entries) and container.size:
                last = stream.index_entries[len(stream.index_entries) - 1]
                return last.pos + last.size > container.size
            case "avi" if stream.time_base:
                return self._reached + _SLACK < stream.frames * stream.time_base
            case "matroska" | "flv" if container.duration:
                return self._reached + _SLACK < Fraction(container.duration, av.time_base)
            case "mpegts" if container.size:
                return all(container.size % packet_size for packet_size in (188, 192, 204))
        return False
