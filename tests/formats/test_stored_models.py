"""Files written by the first release, which every later one must open with the same answers.

They hold small networks with seeded random weights, and between them every operation. Never write
them again: when the format grows, add a file.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import falconet
from falconet.graph import reference

STORED = Path(__file__).with_name("stored_models")
ANSWERS = json.loads((STORED / "answers.json").read_text("utf-8"))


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
