import copy
import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.pictures import encode, scene, write
from support.toy_models import PREPROCESSING, colour_model, layout_model

from falconet.errors import FalconetError
from falconet.graph import SIGMOID, Builder, ModelSpec, Provenance, reference
from falconet.runtime.model import Model

SCENES = [scene(seed=seed) for seed in range(12)]


@pytest.fixture(scope="module", params=[1, 2], ids="{} threads".format)
def model(request):
    return Model(layout_model(), threads=request.param)


def test_the_answer_is_the_softmax_of_the_network_best_first(model):
    x = model.preprocess(SCENES[0])
    (scores,) = reference.run(model.spec.graph, x)
    np.testing.assert_allclose(model.run(x)[0], scores, atol=1e-4)
    probability = np.exp(scores[0]) / np.exp(scores[0]).sum()
    best = np.argsort(-probability)[:5]
    result = model(SCENES[0])
    assert result.class_id.tolist() == best.tolist()
    assert result.label == [model.labels[index] for index in best]
    np.testing.assert_allclose(result.confidence, probability[best], atol=1e-4)
    assert [len(model(SCENES[0], top=top)) for top in (1, 8, 10**12)] == [1, 8, 8]


def test_every_form_of_a_picture_gives_the_same_answer(model, tmp_path):
    path = write(tmp_path / "größe.PNG", encode(scene(301, 203), "JPEG"))
    with Image.open(path) as image:
        rgb = np.array(image)
        forms = [
            *(path, str(path), path.read_bytes(), image, image.convert("CMYK"), rgb),
            np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
            np.asfortranarray(rgb),
            rgb.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
            rgb[::-1, ::-1].copy()[::-1, ::-1],
        ]
        expected = model(rgb)
        assert [model(form) for form in forms] == model(forms) == [expected] * len(forms)
    assert (model(path).source, expected.source) == (str(path), None)
    assert expected != model(rgb[:, ::-1])


def test_bgr_describes_arrays_only(model):
    rgb = SCENES[0]
    bgr = rgb[..., ::-1].copy()
    bgra = np.dstack([bgr, np.full(rgb.shape[:2], 255, np.uint8)])
    assert model([bgr, bgra, encode(rgb), Image.fromarray(rgb)], bgr=True) == [model(rgb)] * 4
    assert model(bgr, bgr=True) == model(rgb) != model(bgr)
    np.testing.assert_array_equal(model.preprocess(bgr, bgr=True), model.preprocess(rgb))


def test_grey_in_every_form_gives_the_same_answer(model):
    grey = SCENES[0][..., 1]
    palette = Image.fromarray(grey).convert("P")
    forms = [grey, encode(grey), encode(grey.astype(np.uint16) * 257), encode(palette)]
    assert model(forms) == [model(np.dstack([grey] * 3))] * 4


def test_every_orientation_gives_the_same_answer(model):
    upright = scene(301, 203)
    flipped = upright[:, ::-1]
    stored = [upright, flipped, np.rot90(upright, 2), np.rot90(flipped, 2)]
    stored += [np.rot90(flipped), np.rot90(upright), np.rot90(flipped, 3), np.rot90(upright, 3)]
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        assert model(encode(pixels, exif=exif)) == model(upright), orientation


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 1), (8000, 6000)])
def test_tiny_thin_and_48_megapixel_photos(size):
    model = Model(colour_model())
    result = model(encode(Image.new("RGB", size, (0, 0, 254)), "JPEG"))
    assert result.label[0] == "blue"
    flat = model(np.full((20, 20, 3), (0, 0, 254), np.uint8))
    np.testing.assert_allclose(result.confidence, flat.confidence, atol=1e-4)


def test_stream_takes_folders_globs_and_iterables(model, tmp_path):
    paths = [write(tmp_path / f"{n:02}.png", encode(each)) for n, each in enumerate(SCENES)]
    expected = [model(pixels) for pixels in SCENES]
    mixed = [paths[0], SCENES[1], encode(SCENES[2]), str(tmp_path / "0[3-9].png"), *SCENES[10:]]
    for source in (tmp_path, str(tmp_path / "*.png"), iter(paths), iter(SCENES), mixed):
        assert list(model.stream(source)) == expected
    for source in (tmp_path, iter(paths)):
        assert [result.source for result in model.stream(source)] == list(map(str, paths))
    assert list(model.stream(SCENES[0])) == expected[:1]
    assert model([]) == []


def test_one_unloaded_pil_image_many_times(model, tmp_path):
    with Image.open(write(tmp_path / "a.png", encode(SCENES[0]))) as image:
        assert model([image] * 20) == [model(SCENES[0])] * 20


def test_many_threads_share_a_model(model):
    files = [encode(pixels) for pixels in SCENES]
    expected = [model(pixels) for pixels in SCENES]
    with ThreadPoolExecutor(8) as pool:
        streams = [pool.submit(model, files) for _ in range(4)]
        assert list(pool.map(model, SCENES * 20)) == expected * 20
        assert [stream.result() for stream in streams] == [expected] * 4


def test_pickling_and_copying_keep_the_answers_and_the_threads(model):
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (twin(SCENES[0]), twin.threads) == (model(SCENES[0]), model.threads)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_the_model_that_it_inherits(model):
    files, expected = [encode(pixels) for pixels in SCENES], model(SCENES)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(model(SCENES + files)), daemon=True)
    child.start()
    assert receiver.poll(60)
    assert receiver.recv() == expected * 2
    child.join()
    assert model(SCENES) == expected


def test_a_spawned_process_receives_the_model():
    model = Model(layout_model())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(model, SCENES[:2])) == model(SCENES[:2])


def test_a_dropped_model_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = Model(layout_model(), threads=2)
        model([encode(pixels) for pixels in SCENES])
        engine = weakref.ref(model.engine)
        del model
        assert engine() is None
    finally:
        gc.enable()


def head(finish, classes=4):
    net = Builder((3, 16, 16))
    x = net.linear(net.global_average_pool(net.input), classes)
    return ModelSpec("head", net.build(finish(net, x)), PREPROCESSING)


@pytest.mark.parametrize("finish", [Builder.softmax, lambda net, x: net.activate(x, SIGMOID)])
def test_probabilities_get_no_second_softmax_and_classes_without_names_are_numbered(finish):
    model = Model(head(finish))
    result = model(SCENES[0])
    output = model.run(model.preprocess(SCENES[0]))[0][0]
    np.testing.assert_allclose(result.confidence, np.sort(output)[::-1], atol=1e-5)
    assert result.label == [str(index) for index in result.class_id]


def test_a_single_logit_is_not_always_certain():
    model = Model(head(lambda net, x: x, classes=1))
    logit = model.run(model.preprocess(SCENES[0]))[0][0]
    np.testing.assert_allclose(model(SCENES[0]).confidence, 1 / (1 + np.exp(-logit)), atol=1e-5)


def feature_map_model():
    net = Builder((3, 16, 16))
    return ModelSpec("features", net.build(net.conv(net.input, 4)), PREPROCESSING)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (colour_model(provenance=Provenance(random=True)), "no trained weights"),
        (colour_model(preprocessing=None), "convert .* --mean M --std S"),
        (feature_map_model(), "outputs 4x16x16, not one score a class"),
        (replace(colour_model(), labels=("a", "b")), "3 classes but has 2 labels"),
    ],
)
def test_models_that_cannot_answer_say_why_and_still_run(spec, reason):
    model = Model(spec)
    for ask in (model, model.stream):
        with pytest.raises(FalconetError, match=reason):
            ask(SCENES[0])
    x = np.random.default_rng(0).standard_normal((2, 3, 16, 16), np.float32)
    np.testing.assert_allclose(model.run(x)[0], reference.run(spec.graph, x)[0], atol=1e-4)


def test_bad_arguments_are_refused(model):
    with pytest.raises(FalconetError, match="top must be 1 or more"):
        model(SCENES[0], top=0)
    with pytest.raises(FalconetError, match="threads"):
        Model(layout_model(), threads=0)
    with pytest.raises(ValueError, match="expected a uint8 array"):
        model(SCENES[0] / 255)
