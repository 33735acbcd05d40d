"""Random views keep each box on its object, and the network is shaped for the data."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.box_training import small_backbone

from falconet.data.box_records import BoxSample
from falconet.graph import Letterbox, Preprocessing
from falconet.graph.anchors import anchor_boxes
from falconet.training.detection import views
from falconet.training.detection.design import zoo_detector
from falconet.training.settings import BOX_AUGMENTATIONS

BLACK = (0, 0, 0)


def whole_view():
    pixels = np.zeros((90, 120, 3), np.uint8)
    pixels[20:50, 66:102] = (250, 120, 40)
    xyxy = np.array([[66, 20, 102, 50]]) / [120, 90, 120, 90]
    return views.View(Image.fromarray(pixels), (180, 240), xyxy, np.array([True]))


def changed(names, seed, strength=views.GENTLE):
    return views.random_view(whole_view(), names, strength, BLACK, np.random.default_rng(seed))


@pytest.mark.parametrize("strength", [views.GENTLE, views.PUBLISHED])
@pytest.mark.parametrize("resize", [None, Letterbox(True, BLACK), Letterbox(False, BLACK)])
def test_a_box_stays_on_its_object(strength, resize):
    for seed in range(25):
        view = changed(BOX_AUGMENTATIONS, seed, strength)
        pixels, xyxy = views.placed(view, (96, 160), Preprocessing(BLACK, (1, 1, 1), resize))
        rows, columns = np.nonzero(pixels.max(2) > (pixels.max() + pixels.max(2).min() * 1.0) / 2)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert view.present.all(), "a crop holds an object's centre"
        np.testing.assert_allclose(xyxy[0], seen, atol=1.1)


def test_each_augmentation_acts_only_when_named():
    def acts(names):
        return any(changed(names, seed).photo != whole_view().photo for seed in range(6))

    assert not acts(())
    assert all(acts([name]) for name in BOX_AUGMENTATIONS)


def test_only_flip_vouches_for_a_mirrored_class():
    assert all(changed(["flip"], seed).named for seed in range(6))
    for view in (changed(["mirror"], seed) for seed in range(6)):
        assert view.named == (view.photo == whole_view().photo)


def samples_of(size, *shapes):
    xyxy = np.array([(5.0, 5.0, 5 + width, 5 + height) for height, width in shapes])
    no = np.zeros(len(xyxy), bool)
    return [BoxSample(Path("x.jpg"), size, xyxy, ("thing",) * len(xyxy), no, no, no, 0)]


@pytest.mark.parametrize(
    ("photo", "shape", "size", "finest"),
    [
        ((480, 640), (12, 12), (448, 592), 4),
        ((320, 320), (12, 12), (320, 320), 8),
        ((3000, 4000), (1500, 2000), (192, 256), 32),
        ((200, 800), (100, 25), (112, 448), 8),
    ],
)
def test_the_input_the_maps_and_the_anchors_follow_the_data(photo, shape, size, finest):
    spec = zoo_detector("ssd", small_backbone(), "pretrained", samples_of(photo, shape), ["x"]).spec
    grid = spec.detector.anchors[0]
    assert (spec.graph.input_shape[1:], grid.step[0]) == (size, finest)
    np.testing.assert_allclose(grid.sizes[0], np.multiply(shape, size) / photo, rtol=0.05)


def test_the_user_sets_the_size_and_the_boxes_per_cell():
    samples = samples_of((100, 100), (50, 20), (20, 50))
    options = {"size": (40, 72), "boxes_per_cell": 3}
    spec = zoo_detector("ssd", small_backbone(), "pretrained", samples, ["x"], **options).spec
    assert len(anchor_boxes(spec.detector.anchors)) == spec.graph.output_shapes[0][0] == 5 * 9 * 3
