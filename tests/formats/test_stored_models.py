"""Files written by earlier releases, which every later one must open with the same answers.

They hold small networks with seeded random weights, and between them every operation. Never write
them again: when the format grows, add a file.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import falconet
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import reference

STORED = Path(__file__).with_name("stored_models")
ANSWERS = json.loads((STORED / "answers.json").read_text("utf-8"))
BOXES = json.loads((STORED / "boxes.json").read_text("utf-8"))


def pattern(*shape):
    """Bytes that depend on no library's random numbers."""
    return (np.arange(np.prod(shape)) ** 2 % 251).astype(np.uint8).reshape(shape)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_model_gives_its_first_answers(name):
    model, expected = falconet.load(STORED / name), ANSWERS[name]
    assert model.precision == expected["precision"]
    x = pattern(1, *model.input_shape).astype(np.float32) / 64 - 2
    tolerance = 0 if model.precision == "int8" else 1e-4
    for (scores,) in (model.run(x), reference.run(model.spec.graph, x)):
        np.testing.assert_allclose(scores[0], np.float32(expected["scores"]), rtol=tolerance)
    answer = model(pattern(30, 40, 3))
    assert answer.label == expected["label"]
    np.testing.assert_allclose(answer.confidence, expected["confidence"], atol=0.01)


@pytest.mark.parametrize("name", BOXES)
def test_a_stored_detector_gives_its_first_boxes(name):
    model, expected = falconet.load(STORED / name), BOXES[name]
    assert (model.task, model.precision) == ("detect", expected["precision"])
    found = model(pattern(50, 40, 3), top=5)
    assert found.label == expected["label"]
    tolerance = 0 if model.precision == "int8" else 1e-3
    np.testing.assert_allclose(found.xyxy, np.float32(expected["xyxy"]), 0, 10 * tolerance)
    np.testing.assert_allclose(found.confidence, np.float32(expected["confidence"]), 0, tolerance)


@pytest.mark.parametrize("name", [*ANSWERS, *BOXES])
def test_a_model_is_written_in_the_first_version_that_holds_it(name, tmp_path):
    write_model(read_model(STORED / name), tmp_path / name)
    with safe_open(tmp_path / name, "numpy") as file:
        assert name.startswith(f"version{json.loads(file.metadata()['falconet'])['version']}")
