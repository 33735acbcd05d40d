from enum import Enum

import numpy as np
import pytest

from falconet import Detections, InputError, draw
from falconet.vision.drawing import class_colour


@pytest.fixture
def found():
    xyxy = np.float32([[100, 100, 200, 160], [0, 0, 40, 20], [250, 200, 900, 900]])
    return Detections(xyxy, np.float32([0.75, 0.5, 0.25]), np.int32([1, 0, 1]), [*"bab"], "x.jpg")


@pytest.mark.parametrize(
    ("which", "rows"),
    [
        (1, [1]),
        (np.int64(-1), [2]),
        (slice(2), [0, 1]),
        ([2, 0], [2, 0]),
        ([], []),
        ([True, False, True], [0, 2]),
    ],
)
def test_a_mask_a_slice_or_indices_select_objects(found, which, rows):
    found.tracker_id = np.array([7, 8, 9])
    some = found[which]
    np.testing.assert_array_equal(some.xyxy, found.xyxy[rows], strict=True)
    assert some.label == [found.label[row] for row in rows]
    assert some.tracker_id.tolist() == [7 + row for row in rows]
    assert (some.source, some.is_empty()) == ("x.jpg", not rows)


def test_the_record_holds_a_frames_place_only_for_video(found):
    assert found.above(0.6) == found[0] != found[2]
    record = {"source": "x.jpg", "class_id": [1], "label": ["b"], "confidence": [0.75]}
    record["xyxy"] = [[100, 100, 200, 160]]
    assert found[0].to_dict() == record
    found.frame, found.time = 0, 0.0
    assert found[0].to_dict() == record | {"frame": 0, "time": 0.0}


def test_fields_of_different_lengths_are_refused(found):
    with pytest.raises(InputError, match=r"2 labels need xyxy of shape \(2, 4\)"):
        Detections(found.xyxy, found.confidence, found.class_id, ["a", "b"])


def test_it_has_what_supervision_reads(found):
    position = Enum("Position", "CENTER BOTTOM_CENTER CENTER_LEFT TOP_RIGHT")
    points = [found.get_anchors_coordinates(each)[0].tolist() for each in position]
    assert points == [[150, 130], [150, 160], [100, 130], [200, 100]]
    assert found.area[:2].tolist() == [6000, 800]
    assert found.data["class_name"].tolist() == found.label
    assert next(iter(found))[1:] == (None, 0.75, 1, None, {"class_name": "b"})


@pytest.mark.parametrize("zoom", [1, 4])
def test_boxes_are_drawn_on_their_objects_also_where_a_picture_is_enlarged(found, zoom):
    found.xyxy /= zoom
    found.label[2] = "\x00\n猫" * 999
    pixels = np.asarray(draw(np.zeros((240 // zoom, 320 // zoom, 3), np.uint8), found))
    for edge in (pixels[160, 100:200], pixels[100:160, 200], pixels[239, 250:]):
        assert (edge == class_colour(1)).all()
    assert not pixels[105:155, 105:195].any()
    assert pixels[90:100, 100:110].any(axis=2).mean() > 0.5
