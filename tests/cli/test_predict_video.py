import itertools
import json
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from support.detectors import single_shot
from support.toy_models import colour_model
from support.videos import decoded, write_video

import falconet
from benchmarks.loopback import Camera
from falconet.cli import main
from falconet.formats.falconet_file import write_model

COLOURS = [np.full((48, 64, 3), colour, np.uint8) for colour in 200 * np.eye(3)]
NAMES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "colours.falconet"
    write_model(colour_model(), path)
    return str(path)


def test_stream_answers_frames_and_photos_in_order(model, tmp_path):
    video = write_video(tmp_path / "a.mp4", COLOURS)
    Image.fromarray(COLOURS[2]).save(photo := tmp_path / "a.png")
    results = list(falconet.load(model, threads=1).stream([photo, video, photo]))
    assert [result.label[0] for result in results] == ["blue", *NAMES, "blue"]
    assert [result.frame for result in results] == [None, 0, 1, 2, None]


def test_each_frame_is_a_line_and_each_video_a_new_file(model, tmp_path, capsys):
    first = write_video(tmp_path / "door.mp4", COLOURS)
    second = write_video(tmp_path / "b" / "door.mkv", COLOURS[:2])
    (broken := tmp_path / "broken.mp4").write_bytes(first.read_bytes()[:200])
    original, sources = first.read_bytes(), map(str, (first, broken, second))
    assert main(["predict", model, *sources, "--json", "--save", str(tmp_path)]) == 1
    out, err = capsys.readouterr()
    lines = [json.loads(line) for line in out.splitlines()]
    assert [(line["source"], line["frame"], line["time"], line["label"][0]) for line in lines] == [
        (str(path), index, index / 25, NAMES[index])
        for path, count in ((first, 3), (second, 2))
        for index in range(count)
    ]
    assert err == f"error: {broken}: not a video, or one that is damaged or cut short\n"
    assert first.read_bytes() == original
    assert [len(decoded(tmp_path / f"door-{number}.mp4")) for number in (2, 3)] == [3, 2]
    assert not (tmp_path / "broken-2.mp4").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_a_playable_file_and_no_password(model, tmp_path, stop):
    with closing(Camera(lambda: itertools.cycle(COLOURS))) as camera:
        address = f"http://me:hunter2@{camera.host}/door?key=hunter2"
        command = [sys.executable, "-m", "falconet", "predict", model, address, "--json"]
        with subprocess.Popen(
            [*command, "--threads", "1", "--save", tmp_path],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            lines = list(itertools.islice(process.stdout, 10 if stop == signal.SIGINT else 70))
            process.send_signal(stop)
            lines += filter(str.strip, process.stdout)
    (saved,) = tmp_path.iterdir()
    assert "hunter" not in "".join([*lines, saved.name])
    times = np.array([json.loads(line)["time"] for line in lines])
    frames = decoded(saved)
    assert len(frames) >= (len(lines) if stop == signal.SIGINT else 1)
    count = min(len(frames), len(times))
    assert [frame.time for frame in frames[:count]] == pytest.approx(times[:count] - times[0])
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)


def test_an_address_in_the_wrong_place_is_not_quoted_back(model, tmp_path, capsys):
    photo = tmp_path / "a.png"
    Image.fromarray(COLOURS[0]).save(photo)
    with closing(Camera(lambda: iter(COLOURS))) as camera:
        address = f"rtsp://me:hunter2@{camera.host}/door"
        assert main(["predict", address, str(photo)]) == 1
        assert main(["predict", model, str(photo), "--top", address]) == 2
        assert main(["predict", model, address, str(photo)]) == 1
    err = capsys.readouterr().err
    assert "hunter" not in err
    assert "is live and never ends" in err
    assert not camera.requests


def test_a_detector_gives_a_frame_the_boxes_of_its_picture(tmp_path, capsys):
    write_model(single_shot(), path := tmp_path / "boxes.falconet")
    video = write_video(tmp_path / "a.mp4", 2, prepare=lambda x: x.set_display_rotation(90))
    Image.fromarray(list(falconet.Video(video))[1].pixels).save(photo := tmp_path / "a.png")
    command = ["predict", str(path), str(photo), str(video), "--threads", "1"]
    assert main([*command, "--json", "--conf", "0.4", "--save", str(tmp_path / "out")]) == 0
    still, _, frame = map(json.loads, capsys.readouterr().out.splitlines())
    assert frame == still | {"source": str(video), "frame": 1, "time": 0.04}
    assert min(frame["confidence"]) >= 0.4
    assert 64 < np.max(frame["xyxy"]) <= 256
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["a.mp4", "a.png"]

    assert main([*command, "--top", "1"]) == 0
    *_, title, line = capsys.readouterr().out.splitlines()
    assert title == f"{video}  frame 1, 0.040 s"
    box = "({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*frame["xyxy"][0])
    assert line == f"{frame['confidence'][0]:8.1%}  {frame['label'][0]}  {box}"
