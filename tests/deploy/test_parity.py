"""The parity check passes what rounding explains, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from support.detectors import single_shot, two_stage
from support.libraries import SPECS, in_python
from support.pictures import scene

from falconet.deploy.parity import EXACT, FLOAT, Answer, ParityError, Runner, check_parity, compare
from falconet.vision.results import Classification, Detections

DETECTOR = single_shot()
A, B, FAINT = (0, 0.9, 0, 0, 10, 10), (1, 0.5, 20, 20, 40, 40), (2, 0.0055, 0, 0, 5, 5)


def classes(*rows, outputs=()):
    ids, scores = zip(*rows, strict=True)
    return Answer(Classification(np.int32(ids), [*map(str, ids)], np.float32(scores)), outputs)


def boxes(*rows):
    table = np.float32(rows).reshape(-1, 6)
    ids = np.int32(table[:, 0])
    return Answer(Detections(table[:, 2:], table[:, 1], ids, [*map(str, ids)]))


def agree(expected, given, tolerance=FLOAT):
    spec = DETECTOR if isinstance(expected.result, Detections) else SPECS["classifier"]()
    try:
        compare(spec, expected, given, tolerance)
    except ParityError:
        return False
    return True


def test_int8_allows_no_difference_at_all():
    expected = classes((0, 0.7), (1, 0.3), outputs=[np.float32([1, 2])])
    assert agree(expected, expected, EXACT)
    assert not agree(expected, classes((0, 0.7000001), (1, 0.3)), EXACT)
    assert not agree(expected, replace(expected, outputs=[np.float32([1, 2.000001])]), EXACT)


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ([(0, 0.4009), (1, 0.3995), (2, 0.1)], True),
        ([(1, 0.4), (0, 0.3999), (2, 0.1)], True),
        ([(0, 0.4), (1, 0.3999), (3, 0.1004)], True),
        ([(0, 0.402), (1, 0.3999), (2, 0.1)], False),
        ([(0, 0.4), (3, 0.3999), (2, 0.1)], False),
        ([(0, 0.4), (1, 0.3999), (2, 0.05)], False),
        ([(2, 0.1), (0, 0.4), (1, 0.3999)], False),
        ([(0, 0.4), (1, 0.3999)], False),
        ([(0, np.nan), (1, np.nan), (2, np.nan)], False),
    ],
)
def test_classes_may_swap_only_where_they_tie(given, verdict):
    assert agree(classes((0, 0.4), (1, 0.3999), (2, 0.1)), classes(*given)) == verdict


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ([(0, 0.9005, 0.4, 0, 10, 10), B], True),
        ([A, B, FAINT], True),
        ([(0, 0.9, 0.6, 0, 10, 10), B], False),
        ([(0, 0.9, 2, 0, 12, 10), B], True),
        ([(0, 0.9, 2, 0, 12, 10), (1, 0.5, 22, 20, 42, 40)], False),
        ([(0, 0.898, 0, 0, 10, 10), B], False),
        ([(2, *A[1:]), B], False),
        ([A], False),
        ([], False),
        ([A, B, (1, 0.2, 21, 21, 40, 40)], False),
        ([A, B, (1, 0.2, 20, 20, 40, 29)], True),
    ],
)
def test_boxes_may_differ_only_at_a_threshold(given, verdict):
    assert agree(boxes(A, B), boxes(*given)) == verdict


def test_a_two_stage_detector_may_have_one_stray_box_in_twenty():
    rows = [(0, 0.9 - x / 100, 10 * x, 0, 10 * x + 5, 5) for x in range(25)]
    assert len(compare(two_stage(), boxes(*rows), boxes(*rows[1:]), FLOAT)) == 24
    for spec, given in ((two_stage(), rows[2:]), (DETECTOR, rows[1:])):
        with pytest.raises(ParityError, match="the export lacks"):
            compare(spec, boxes(*rows), boxes(*given), FLOAT)


def test_each_runner_is_reported():
    def run(photos, conf):
        return [Answer(in_python("classifier")(x)) for x in photos]

    runners = [Runner("same", run, most_photos=1), Runner("absent", missing="it needs a phone")]
    passed, absent = check_parity(SPECS["classifier"](), runners, [scene(), scene(seed=1)])
    assert (passed.status, passed.photos, passed.answers, passed.identical) == (
        "passed",
        1,
        5,
        True,
    )
    assert (absent.status, absent.reason, absent.identical) == ("not run", "it needs a phone", None)
