"""The newest frame of a camera or a stream, however slow the reader, across lost connections.

One thread empties the socket and another decodes, so that a backlog lies where it can be seen
and dropped. Only the frames that the reader takes are converted to RGB.
"""

import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from threading import Condition, Event, Thread

import av

from falconet.vision.video import VideoError
from falconet.vision.video_input import Clock, Connection, DecodedFrame, RefusedError
from falconet.vision.video_recorded import let_finish

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0  # Seconds between attempts to reconnect.
_STALE = 0.1  # Seconds after which a packet or a frame has waited too long.
_SETTLE = 0.05  # Seconds for what piled up while connecting to reach the backlog.
_CATCH_UP = 0.5  # Seconds for which the decoder may withhold frames, because newer ones wait.
_MAX_BACKLOG = 1000  # Packets, for a stream that has no key frames to skip to.
_SWITCH_INTERVAL = 0.001
_usual_intervals: list[float] = []


@dataclass(frozen=True)
class _Arrival:
    connection: Connection
    packet: "av.Packet"  # type: ignore[type-arg]
    index: int
    moment: float


@dataclass(frozen=True)
class _Offer:
    connection: Connection
    frame: av.VideoFrame
    index: int
    start: Fraction
    duration: Fraction
    moment: float

    def is_stale(self) -> bool:
        """Also when its successor is due within 10 ms, which is worth the wait."""
        patience = min(max(self.duration - 0.01, 0.02), _STALE)
        if self.connection.lags:
            patience = 0.005
        return time.monotonic() - self.moment > patience


def newest_frames(connection: Connection) -> Iterator[DecodedFrame]:
    feed = _Feed(connection)
    with _quick_thread_switches():
        try:
            while True:
                offer = feed.take()
                yield offer.connection.present(
                    offer.frame, offer.index, offer.start, offer.duration
                )
        finally:
            feed.stop()


@contextmanager
def _quick_thread_switches() -> Iterator[None]:
    """A frame takes the GIL a dozen times. At 5 ms each, a reader busy in Python would stall it."""
    _usual_intervals.append(sys.getswitchinterval())
    sys.setswitchinterval(min(_usual_intervals[-1], _SWITCH_INTERVAL))
    try:
        yield
    finally:
        sys.setswitchinterval(_usual_intervals.pop())


class _Feed:
    def __init__(self, connection: Connection) -> None:
        self._changed, self._stopped = Condition(), Event()
        self._backlog: deque[_Arrival] = deque()
        self._received = 0
        self._offer: _Offer | None = None
        self._news: deque[str] = deque(maxlen=8)
        self._failure: Exception | None = None
        self._threads = [self._start(lambda: self._receive(connection)), self._start(self._decode)]

    def take(self) -> _Offer:
        with self._changed:
            if self._offer and self._offer.is_stale():
                self._offer = None
            while True:
                self._changed.wait_for(lambda: self._offer or self._news or self._failure)
                while self._news:
                    warnings.warn(self._news.popleft(), RuntimeWarning, stacklevel=2)
                if self._offer:
                    offer, self._offer = self._offer, None
                    return offer
                if self._failure:
                    raise self._failure

    def stop(self) -> None:
        self._stopped.set()
        if sys.is_finalizing():  # The threads are frozen, and one may hold the lock.
            return
        with self._changed:
            self._changed.notify_all()
        for thread in self._threads:
            let_finish(thread)

    def _start(self, work: Callable[[], None]) -> Thread:
        def run() -> None:
            try:
                work()
            except Exception as error:
                with self._changed:
                    self._failure = error
                    self._changed.notify_all()

        thread = Thread(target=run, name="falconet-video", daemon=True)
        thread.start()
        return thread

    def _receive(self, first: Connection) -> None:
        connection: Connection | None = first
        pause = FIRST_PAUSE
        while True:
            if connection and self._read(connection) and not self._stopped.is_set():
                pause = FIRST_PAUSE
                with self._changed:
                    name, count = first.video.name, self._received
                    self._news.append(f"{name}: lost after {count:,} frames; reconnecting")
                    self._changed.notify_all()
            if self._stopped.is_set():
                return
            if not self._received:
                raise VideoError(f"{first.video.name}: it sent no frames")
            if self._stopped.wait(pause):
                return
            pause = min(2 * pause, LONGEST_PAUSE)
            try:
                connection = Connection(first.video)
            except RefusedError:
                raise
            except VideoError:
                connection = None

    def _read(self, connection: Connection) -> int:
        """Fill the backlog until the connection ends, and give the number of packets."""
        before, backlog = self._received, self._backlog
        with connection.container, suppress(VideoError):
            for packet in connection.packets():
                if self._stopped.is_set():
                    break
                now = time.monotonic()
                with self._changed:
                    behind = backlog and now - backlog[0].moment > _STALE
                    if (behind and packet.is_keyframe) or len(backlog) >= _MAX_BACKLOG:
                        backlog.clear()
                    backlog.append(_Arrival(connection, packet, self._received, now))
                    self._received += 1
                    self._changed.notify_all()
        return self._received - before

    def _arrivals(self) -> Iterator[_Arrival]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._stopped.is_set())
                if self._stopped.is_set():
                    return
                arrival = self._backlog.popleft()
            yield arrival

    def _decode(self) -> None:
        clock, settled, caught_up = Clock(), 0.0, 0.0
        last: _Arrival | None = None
        for arrival in self._arrivals():
            connection = arrival.connection
            if last is None or connection is not last.connection:
                if last:
                    clock.resume(arrival.moment - last.moment)
                self._stopped.wait(_SETTLE)
                settled = caught_up = time.monotonic()
            last = arrival
            try:
                frames = connection.decoder.decode(arrival.packet)
            except av.FFmpegError:  # The next key frame mends it.
                continue
            for frame in frames:
                stamp, duration = connection.timing(frame)
                if not connection.has_timestamps:
                    stamp = Fraction(round(arrival.moment * 1000), 1000)
                start = clock.tell(stamp, duration)
            if connection.lags and arrival.moment < settled:
                continue
            with self._changed:
                now = time.monotonic()
                if frames and (not self._backlog or now - caught_up > _CATCH_UP):
                    caught_up = caught_up if self._backlog else now
                    self._offer = _Offer(connection, frame, arrival.index, start, duration, now)
                    self._changed.notify_all()
