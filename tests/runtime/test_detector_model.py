"""A Model that detects."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from PIL import Image
from support.detectors import LABELS, single_shot, two_stage

from falconet.errors import FalconetError
from falconet.graph import Provenance
from falconet.runtime.model import Model

PHOTOS = [
    np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    for size in [(50, 40), (30, 200), (32, 48)]
]


@pytest.fixture(scope="module", params=[single_shot, two_stage])
def model(request):
    return Model(request.param(), threads=2)


def test_boxes_are_named_inside_the_photo_and_best_first(model):
    assert (model.task, model.labels, model.multi_label) == ("detect", LABELS, False)
    for pixels in PHOTOS:
        found = model(pixels)
        assert len(found)
        assert found.label == [LABELS[index] for index in found.class_id]
        assert found.confidence.tolist() == sorted(found.confidence, reverse=True)
        assert ((found.xyxy >= 0) & (found.xyxy <= pixels.shape[1::-1] * 2)).all()
        assert (found.area > 0).all()


def test_conf_and_top_cut_the_same_list(model):
    every = model(PHOTOS[0], conf=0)
    assert model(PHOTOS[0]) == every.above(0.25)
    assert model(PHOTOS[0], conf=every.confidence[4]) == every[:5]
    assert model(PHOTOS[0], top=3) == every[:3]


def test_an_empty_scene_has_no_boxes(model):
    found = model(np.full((20, 30, 3), 128, np.uint8), conf=0.9)
    assert (found.xyxy.shape, found.xyxy.dtype, found.label) == ((0, 4), np.float32, [])


@pytest.mark.parametrize("conf", [-0.1, 25, float("nan"), "0.5"])
def test_conf_must_be_a_probability(model, conf):
    for call in (model, model.stream):
        with pytest.raises(FalconetError, match="must be a probability"):
            call(PHOTOS[0], conf=conf)


def test_files_lists_threads_and_copies_give_the_same_boxes(model, tmp_path):
    expected = [model(pixels, conf=0.4) for pixels in PHOTOS]
    for number, pixels in enumerate(PHOTOS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    streamed = list(model.stream(tmp_path, conf=0.4))
    assert streamed == expected
    assert streamed[1].source == str(tmp_path / "1.png")
    assert model([x[..., ::-1].copy() for x in PHOTOS], bgr=True, conf=0.4) == expected
    assert pickle.loads(pickle.dumps(model))(PHOTOS, conf=0.4) == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda x: model(x, conf=0.4), PHOTOS * 10)) == expected * 10


def test_the_cache_tells_apart_detectors_on_one_network():
    spec = single_shot()
    fewer = replace(spec, detector=msgspec.structs.replace(spec.detector, limit=2))
    assert [len(Model(x, threads=1)(PHOTOS[0])) for x in (spec, fewer, spec)] == [40, 2, 40]


def test_a_detector_without_labels_numbers_its_classes():
    assert Model(replace(single_shot(), labels=()), threads=1).labels == ("0", "1", "2")


def test_random_weights_run_but_give_no_boxes():
    model = Model(replace(single_shot(), provenance=Provenance(random=True)), threads=1)
    assert model.run(model.preprocess(PHOTOS[0]))[1].shape == (1, 264, 4)
    with pytest.raises(FalconetError, match="no trained weights"):
        model(PHOTOS[0])
