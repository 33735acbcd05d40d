import itertools
import threading

import numpy as np
import pytest
from support.pictures import write

from falconet.vision.images import ImageError, read_pixels
from falconet.vision.streams import expand, map_ahead


def first_pixels(images, workers=2, on_error=None):
    def first(image):
        return read_pixels(image)[0, 0].tolist()

    def ahead(image):
        pixel = first(image)
        return lambda: pixel

    return map_ahead(images, ahead, first, workers, on_error)


def test_results_keep_their_order_when_workers_finish_out_of_it():
    second_is_done = threading.Event()

    def ahead(name):
        assert name != "first" or second_is_done.wait(30)
        second_is_done.set()
        return lambda: name

    assert list(map_ahead(["first", "second", 3], ahead, str, 2)) == ["first", "second", "3"]


def test_an_endless_source_is_read_only_a_little_ahead_and_leaves_no_thread():
    pulled, before = itertools.count(), set(threading.enumerate())
    names = (str(number) for number in pulled)
    results = map_ahead(names, lambda name: lambda: name, str, workers=3)
    assert list(itertools.islice(results, 50)) == [str(number) for number in range(50)]
    assert next(pulled) <= 50 + 2 * 3
    results.close()
    assert set(threading.enumerate()) <= before


def test_a_source_may_reuse_its_buffer_or_its_file(tmp_path):
    def camera():
        frame = np.zeros((4, 4, 3), np.uint8)
        for level in range(20):
            frame[:] = level
            yield frame

    def still_camera():
        for level in range(20):
            yield write(tmp_path / "shot.png", (level,) * 3)
            (tmp_path / "shot.png").unlink()

    for source in (camera(), still_camera()):
        assert list(first_pixels(expand(source))) == [[level] * 3 for level in range(20)]


def test_a_failing_source_loses_no_earlier_result():
    def names():
        yield from "abc"
        raise ConnectionError

    results = map_ahead(names(), lambda name: lambda: name, str, workers=2)
    assert list(itertools.islice(results, 3)) == ["a", "b", "c"]
    with pytest.raises(ConnectionError):
        next(results)


def test_an_unreadable_picture_raises_in_its_turn_or_is_reported(tmp_path):
    for name, contents in {"1.png": "red", "2.png": b"junk", "3.png": "blue"}.items():
        write(tmp_path / name, contents)
    results = first_pixels(expand(tmp_path))
    assert next(results) == [255, 0, 0]
    with pytest.raises(ImageError, match=r"2\.png"):
        next(results)

    errors = []
    images = expand([tmp_path / "gone.png", tmp_path], errors.append)
    assert list(first_pixels(images, on_error=errors.append)) == [[255, 0, 0], [0, 0, 255]]
    names = [str(error).partition(": ")[0] for error in errors]
    assert names == [str(tmp_path / "gone.png"), str(tmp_path / "2.png")]
