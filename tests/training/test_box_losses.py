"""Coding, matching and the published losses against torchvision's, and what ours add to them."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torchvision.models.detection import _utils as theirs
from torchvision.models.detection import roi_heads, rpn, ssd
from torchvision.ops import box_iou

from falconet.training import regions
from falconet.training.detection import losses, matching
from falconet.training.detection.objects import Objects

SCALE = torch.tensor([0.1, 0.1, 0.2, 0.2])
CODER = theirs.BoxCoder((10.0, 10.0, 5.0, 5.0))
NONE = torch.zeros(0, 4)
EMPTY = Objects(NONE, torch.zeros(0, dtype=torch.long), NONE)
seeds = pytest.mark.parametrize("seed", range(4))


def boxes(count):
    corners = torch.rand(count, 2) * 40
    return torch.cat([corners, corners + 12 + torch.rand(count, 2) * 25], 1)


def scene(seed, count=5, rows=200):
    """Objects of three classes, anchors, and a network's scores and offsets."""
    torch.manual_seed(seed)
    objects = Objects(boxes(count), torch.randint(3, (count,)), NONE)
    return objects, boxes(rows), torch.randn(rows, 4), torch.randn(rows, 4)


def as_indices(matches):
    """torchvision's form: -1 for background, and -2 for neither."""
    indices = torch.where(matches.background, -1, -2)
    indices[matches.rows] = matches.objects
    return indices


def mean(*terms):
    return sum(loss for loss, _ in terms) / sum(count for _, count in terms)


@seeds
def test_boxes_are_coded_as_torchvision_codes_them(seed):
    _, anchors, _, offsets = scene(seed)
    targets, offsets = boxes(len(anchors)), offsets * 15
    ours = regions.encode(targets, anchors) / SCALE
    torch.testing.assert_close(ours, CODER.encode_single(targets, anchors), atol=1e-4, rtol=1e-4)
    ours = regions.decode(offsets * SCALE, anchors)
    torch.testing.assert_close(ours, CODER.decode_single(offsets, anchors), atol=1e-3, rtol=1e-4)


@seeds
@pytest.mark.parametrize("rows", [4, 200])
def test_matches_are_torchvisions(seed, rows):
    objects, anchors, *_ = scene(seed, rows=rows)
    overlaps = box_iou(objects.xyxy, anchors)
    for ours, matcher in (
        (matching.for_multibox(objects, anchors), theirs.SSDMatcher(0.5)),
        (matching.for_proposals(objects, anchors), theirs.Matcher(0.7, 0.3, True)),
        (matching.by_overlap(objects, anchors, 0.5), theirs.Matcher(0.5, 0.5)),
    ):
        assert as_indices(ours).tolist() == matcher(overlaps).tolist()


@seeds
def test_the_multibox_loss_is_torchvisions(seed):
    photos = [scene([seed, seed + 9][index], count) for index, count in enumerate((1, 4))]
    objects, anchors, scores, offsets = zip(*photos, strict=True)
    expected = ssd.SSD.compute_loss(
        SimpleNamespace(box_coder=CODER, neg_to_pos_ratio=3),
        [{"boxes": each.xyxy, "labels": each.class_id + 1} for each in objects],
        {"cls_logits": torch.stack(scores), "bbox_regression": torch.stack(offsets)},
        anchors,
        [theirs.SSDMatcher(0.5)(box_iou(photo[0].xyxy, photo[1])) for photo in photos],
    )
    ours = mean(*(losses.multibox(s, o, a, SCALE, each) for each, a, s, o in photos))
    torch.testing.assert_close(ours, sum(expected.values()))


@seeds
def test_the_proposal_networks_loss_is_torchvisions(seed):
    # With fewer anchors than are sampled, chance plays no part.
    objects, anchors, scores, offsets = scene(seed)
    network = rpn.RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, {}, {}, 0.7)
    labels, matched = network.assign_targets_to_anchors([anchors], [{"boxes": objects.xyxy}])
    targets = network.box_coder.encode(matched, [anchors])
    expected = sum(network.compute_loss(scores[:, 1:2] - scores[:, :1], offsets, labels, targets))
    ours = mean(losses.proposing(scores[:, :2], offsets, anchors, objects))
    torch.testing.assert_close(ours, expected)


@seeds
def test_the_second_stages_loss_is_torchvisions(seed):
    objects, proposed, scores, _ = scene(seed)
    offsets = torch.randn(len(proposed), 16)
    indices = theirs.Matcher(0.5, 0.5)(box_iou(objects.xyxy, proposed))
    labels = torch.where(indices < 0, 0, objects.class_id[indices] + 1)
    targets = CODER.encode_single(objects.xyxy[indices], proposed)
    expected = sum(roi_heads.fastrcnn_loss(scores, offsets, [labels], [targets]))
    # Spare regions are zeros, and count for nothing.
    scores, offsets, proposed = (torch.cat([x, x[:9] * 0]) for x in (scores, offsets, proposed))
    ours = mean(losses.second_stage(scores, offsets, proposed, SCALE, objects))
    torch.testing.assert_close(ours, expected)


def test_a_sample_keeps_to_its_count_and_its_share():
    objects, anchors, *_ = scene(0)
    matches = matching.by_overlap(objects, anchors, 0.5)
    sample = matching.sampled(matches, 32, 0.25)
    assert (len(sample.rows), sample.background.sum()) == (8, 24)
    kept = as_indices(sample) != -2
    assert as_indices(sample)[kept].tolist() == as_indices(matches)[kept].tolist()


def cells_of(anchors):
    return torch.cat([(anchors[:, :2] + anchors[:, 2:]) / 2, torch.full((len(anchors), 1), 8.0)], 1)


LOSSES = {
    "multibox": lambda s, o, a, objects: losses.multibox(s, o, a, SCALE, objects),
    "proposing": lambda s, o, a, objects: losses.proposing(s[:, :2], o, a, objects),
    "second": lambda s, o, a, objects: losses.second_stage(s, o.tile(4), a, SCALE, objects),
    "quality": lambda s, o, a, objects: losses.quality(
        s[:, 1:], regions.decode(o * SCALE, a), cells_of(a), objects
    ),
}


def gradients(name, objects, anchors, scores, offsets):
    inputs = scores.clone().requires_grad_(), offsets.clone().requires_grad_()
    return torch.autograd.grad(LOSSES[name](*inputs, anchors, objects)[0], inputs)


@pytest.mark.parametrize("name", LOSSES)
def test_a_photo_without_objects_teaches_background(name):
    scores, offsets = gradients(name, EMPTY, *scene(0)[1:])
    assert scores[:, 1:].min() >= 0 < scores[:, 1:].max()
    assert not offsets.any()


@pytest.mark.parametrize("name", LOSSES)
def test_an_ignored_region_teaches_nothing(name):
    _, anchors, scores, offsets = scene(0)
    anchors[:100] += 200
    crowd = replace(EMPTY, ignored=torch.tensor([[190.0, 190, 300, 300]]))
    scores, _ = gradients(name, crowd, anchors, scores, offsets)
    assert not scores[:100].any()
    assert scores[100:].any()


@pytest.mark.parametrize("name", ["multibox", "quality"])
def test_a_mirrored_object_teaches_its_place_but_not_its_class(name):
    objects, *rest = scene(0)
    other = replace(objects, class_id=(objects.class_id + 1) % 3)
    named = [gradients(name, each, *rest)[0] for each in (objects, other)]
    blind = [gradients(name, replace(each, named=False), *rest) for each in (objects, other)]
    assert not named[0].equal(named[1])
    assert blind[0][0].equal(blind[1][0])
    assert blind[0][1].any()


def test_an_object_between_the_cells_is_matched_and_deserves_its_overlap():
    centres = torch.cartesian_prod(*[torch.arange(4.0, 32, 8)] * 2)
    anchors = torch.cat([centres - 5, centres + 5], 1)
    speck = Objects(torch.tensor([[13.0, 13, 18, 18]]), torch.tensor([0]), NONE)
    chances = torch.full((16, 1), 0.1)
    matches, deserved = matching.by_answers(speck, chances, anchors, cells_of(anchors))
    overlaps = box_iou(speck.xyxy, anchors)[0]
    assert matches.rows[deserved.argmax()] == overlaps.argmax()
    assert deserved.max() == pytest.approx(overlaps.max())


def test_imitation_is_zero_for_the_teachers_own_answers_and_grows_away_from_them():
    _, found, logits, _ = scene(0)
    assert losses.imitation(logits, found, logits, found)[0] == pytest.approx(0, abs=1e-3)
    assert losses.imitation(logits + 1, found, logits, found)[0] > 1
    assert losses.imitation(logits, found + 3, logits, found)[0] > 1
