import re
import sys
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support.videos import decoded, write_video

from benchmarks.loopback import marked, read_mark
from falconet import Detections, MissingExtraError, Video, VideoError
from falconet.vision.drawing import DrawingFolder
from falconet.vision.streams import expand, frames_of
from falconet.vision.video_input import Clock
from falconet.vision.video_output import VideoWriter

NOTHING = Detections(np.zeros((0, 4), "f4"), np.zeros(0, "f4"), np.zeros(0, "i4"), [])
UNEVEN = [0, 33, 67, 500, 510, 1500, 1533, 4000]
FORMS = [
    ("a.mp4", "h264", {"movflags": "faststart"}),
    ("a.mov", "hevc", {"movflags": "faststart"}),
    ("a.mkv", "h264", None),
    ("a.webm", "libvpx", None),
    ("a.avi", "mpeg4", None),
    ("a.flv", "h264", None),
    ("a.ts", "h264", None),
]


def noisy(count):
    """Numbered pictures whose frames outweigh the file's headers."""
    pictures = np.array([marked(index) for index in range(count)])
    pictures[:, :32] = np.random.default_rng(0).integers(0, 255, (count, 32, 256, 3))
    return list(pictures)


def save(video, folder, result=NOTHING):
    writer = VideoWriter(DrawingFolder(folder), "copy")
    for frame in video:
        writer.write(frame, result)
    writer.close()
    return folder / "copy.mp4"


@pytest.mark.parametrize(("name", "codec", "options"), [*FORMS, ("a.h264", "h264", None)])
def test_a_file_gives_every_frame_in_order_with_its_time(tmp_path, name, codec, options):
    frames = list(Video(write_video(tmp_path / name, 20, codec=codec, options=options)))
    assert [read_mark(frame.pixels) for frame in frames] == [*range(20)]
    assert [frame.index for frame in frames] == [*range(20)]
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) * 0.04)
    assert {frame.source for frame in frames} == {str(tmp_path / name)}


@pytest.mark.parametrize(("name", "codec", "options"), FORMS)
def test_a_truncated_file_gives_what_it_has_and_is_then_named(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, noisy(40), codec=codec, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 + 1])
    errors = []
    frames = list(frames_of(Video(path), errors.append))
    assert 5 < len(frames) < 40
    assert [read_mark(frame.pixels) for frame in frames[:5]] == [*range(5)]
    (error,) = errors
    assert str(error).startswith(f"{path}: the video is cut short; {len(frames)} frames were read")


def test_sound_that_outlasts_the_picture_is_no_truncation(tmp_path):
    def add_sound(stream):
        sound = stream.container.add_stream("pcm_s16le", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), "i2"), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        stream.container.mux(sound.encode(silence))

    assert len(list(Video(write_video(tmp_path / "a.mkv", 5, prepare=add_sound)))) == 5


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_without_its_index_is_named(tmp_path, kept):
    path = write_video(tmp_path / "a.mp4", noisy(5))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(VideoError, match=f"^{re.escape(str(path))}: .*cut short"):
        list(Video(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_frame_rate_is_read_and_saved_as_it_is(tmp_path, name):
    video = Video(write_video(tmp_path / name, len(UNEVEN), UNEVEN))
    assert [frame.time * 1000 for frame in video] == pytest.approx(UNEVEN)
    copy = decoded(save(video, tmp_path))
    assert [frame.time * 1000 for frame in copy] == pytest.approx(UNEVEN)
    assert [read_mark(frame.to_ndarray(format="rgb24")) for frame in copy] == [*range(8)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_rotated_video_is_seen_upright_and_saved_with_its_rotation(tmp_path, degrees, mirrored):
    stored = np.zeros((48, 80, 3), np.uint8)
    stored[:24, :32], stored[24:, 48:] = (220, 30, 30), (30, 30, 220)
    path = write_video(
        tmp_path / "a.mp4",
        [stored] * 2,
        prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    upright = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1].astype(int)
    assert np.abs(next(iter(Video(path))).pixels - upright).mean() < 4

    box = Detections(np.float32([[4, 20, 40, 44]]), np.float32([1]), np.int32([0]), [""])
    copy = save(Video(path), tmp_path, box)
    (source, _), (saved, _) = decoded(path), decoded(copy)
    assert (saved.width, saved.height, saved.rotation) == (80, 48, source.rotation)
    changed = np.abs(next(iter(Video(copy))).pixels - upright).max(axis=2) > 60
    assert changed[43, 6:38].all()
    assert not changed[24:40, 10:34].any()


def test_a_copy_keeps_colours_length_and_pixel_shape_at_any_size(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    picture = np.full((33, 65, 3), (200, 60, 20), np.uint8)
    copy = save(Video(write_video(tmp_path / "a.mp4", [picture] * 5, prepare=widen)), tmp_path)
    assert np.abs(next(iter(Video(copy))).pixels - np.array([200, 60, 20])).max() < 6
    with av.open(copy) as container:
        stream = container.streams.video[0]
        assert (stream.width, stream.height, stream.frames) == (66, 34, 5)
        assert (stream.sample_aspect_ratio, container.duration) == (Fraction(4, 3), 200_000)


def test_time_runs_on_where_timestamps_jump_back_or_are_missing():
    clock = Clock()
    assert [clock.tell(stamp, 1) for stamp in (50, 52, None, 7, 8)] == [0, 2, 3, 4, 5]
    clock.resume(10.0)
    assert [clock.tell(stamp, 1) for stamp in (900, 901)] == [15, 16]


def test_leaving_early_ends_the_decoding_thread(tmp_path):
    frames = iter(Video(write_video(tmp_path / "a.mp4", 30)))
    next(frames)
    threads = [thread for thread in threading.enumerate() if thread.name == "falconet-video"]
    frames.close()
    for thread in threads:
        thread.join(30)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


def test_contents_decide_what_is_a_video_and_photos_come_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(Path("clips/12:30 é.MP4"), 2)
    write_video(Path("mixed/a.mp4"), 2).rename("recording")
    write_video(Path("mixed/b.mp4"), 2)
    for name in ("mixed/a.png", "photo.mp4", "7"):
        Image.new("RGB", (4, 4)).save(name, "PNG")

    def found(source):
        return [len(list(item)) if isinstance(item, Video) else item for item in expand(source)]

    assert found(["clips", "clips/*", "mixed/*.mp4", "recording"]) == [2] * 4
    assert found(["mixed", "mixed/*"]) == [Path("mixed/a.png")] * 2
    assert found(["photo.mp4", "7"]) == [Path("photo.mp4"), Path("7")]
    Path("clips/12:30 é.MP4").rename("12:30.mp4")
    assert found("12:30.mp4") == [2]


def test_without_pyav_the_extra_is_named(tmp_path, monkeypatch):
    video = Video(write_video(tmp_path / "a.mp4", 1))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingExtraError, match=r'a\.mp4: reading video .* "\.\[video\]"'):
        list(video)
