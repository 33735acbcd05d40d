import numpy as np
import pytest

from falconet.quantization.comparison import compare, worst_first

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(200, 50)) * 3
JITTER = RANDOM.normal(size=(200, 50))
UNLABELLED = [None] * 200


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("ending", [np.asarray, softmax])
def test_rounding_that_swaps_near_ties_passes_and_collapse_does_not(ending):
    harmless = compare([ending(LOGITS)], [ending(LOGITS + 0.3 * JITTER)], UNLABELLED)
    assert harmless.agreement < 0.93
    assert harmless.shortfall() is None
    collapsed = compare([ending(LOGITS)], [ending(LOGITS + 3 * JITTER)], UNLABELLED)
    assert "of the answers" in collapsed.shortfall()


def test_points_are_counted_on_the_labelled_photos():
    right = [frozenset([index]) for index in LOGITS.argmax(axis=1)[:100]] + [None] * 100
    changed = LOGITS.copy()
    changed[range(2), LOGITS.argmax(axis=1)[:2]] -= 10
    result = compare([LOGITS], [changed], right)
    assert (result.labelled, result.float32_top1, result.int8_top1) == (100, 1, 0.98)
    assert "loses 2.0 points" in result.shortfall()
    assert result.shortfall(max_points_lost=2) is None


def test_a_single_logit_is_judged_by_its_sign():
    logit = LOGITS[:, :1]
    assert compare([logit], [logit * 1.01], UNLABELLED).agreement == 1
    assert compare([logit], [-logit], UNLABELLED).agreement == 0


def test_boxes_that_ignore_the_photo_fail_however_right_their_anchors_are():
    anchors = RANDOM.uniform(size=(1, 25, 2))
    scores, boxes = LOGITS.reshape(200, 25, 2), anchors + 0.02 * JITTER.reshape(200, 25, 2)
    assert compare([scores, boxes], [scores, boxes + 1e-3], UNLABELLED).shortfall() is None
    assert "similarity" in compare([scores, boxes], [scores, anchors + 0 * boxes], []).shortfall()


def test_nan_fails():
    assert compare([LOGITS], [LOGITS * np.nan], UNLABELLED).shortfall() is not None


def test_the_photos_that_moved_most_come_first():
    moved = LOGITS.copy()
    moved[[7, 3]] += [[2], [1]]
    assert worst_first([LOGITS], [moved])[:2] == [7, 3]
