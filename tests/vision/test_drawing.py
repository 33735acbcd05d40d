import numpy as np
import pytest
from PIL import Image
from support.pictures import scene, write

from falconet.errors import FalconetError
from falconet.vision.drawing import DrawingFolder, draw, encode_drawing
from falconet.vision.results import Classification


def answer(*labels, source=None):
    confidence = np.linspace(0.8, 0.1, len(labels), dtype=np.float32)
    return Classification(np.arange(len(labels), dtype=np.int32), [*labels], confidence, source)


def test_the_answer_is_drawn_in_a_corner_of_a_copy():
    pixels = scene(400, 330)
    image = Image.fromarray(pixels)
    changed = (np.asarray(draw(image, answer("cat", "dog"))) != pixels).any(axis=2)
    assert changed[:30, :50].mean() > 0.9
    assert not changed[60:].any()
    np.testing.assert_array_equal(image, pixels)


def test_tiny_pictures_odd_labels_and_empty_answers_are_drawn():
    assert draw(scene(1, 1), answer('a\n"b\x00', "猫" * 500)).size == (320, 320)
    assert draw(scene(900, 1), answer("cat")).size == (900, 1)
    np.testing.assert_array_equal(draw(scene(400, 330), answer()), scene(400, 330))


def test_no_file_is_replaced_and_each_holds_what_its_name_says(tmp_path):
    kept = write(tmp_path / "cat.jpg", b"the user's own")
    folder = DrawingFolder(tmp_path)
    saved = {}
    for source in ("a/cat.jpg", "b/cat.jpg", "cat.heic", "cat-2.jpg", "cat.PNG", None):
        path = folder.save(encode_drawing(scene(), answer("cat", source=source)), source)
        with Image.open(path) as image:
            saved[path.name] = image.format
    jpegs = ["cat-2.jpg", "cat-3.jpg", "cat-4.jpg", "cat-2-2.jpg", "image.jpg"]
    assert saved == dict.fromkeys(jpegs, "JPEG") | {"cat.PNG": "PNG"}
    assert kept.read_bytes() == b"the user's own"
    with pytest.raises(FalconetError, match="is a file"):
        DrawingFolder(kept)


def test_results_compare_by_answer_and_filter_by_confidence():
    result = answer("cat", "dog", "eel", source="a.jpg")
    assert result == answer("cat", "dog", "eel") != answer("cat", "dog", "elk")
    assert result.above(0.4).to_dict() == {
        "source": "a.jpg",
        "class_id": [0, 1],
        "label": ["cat", "dog"],
        "confidence": pytest.approx([0.8, 0.45]),
    }
