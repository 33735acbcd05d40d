"""Each pretrained network, compiled, gives its publisher's output from the same photo."""

import importlib.resources

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from support.checkpoints import arrays, settle
from support.engines import assert_close

import falconet
from falconet import zoo
from falconet.formats import checkpoint
from falconet.zoo import pretrained
from falconet.zoo.weights import HUB

PHOTO = importlib.resources.files("falconet") / "samples" / "coffee.jpg"
# The smallest real weights of their families. The rest are checked with random weights.
DOWNLOADED = ("mobilenet_v2", "mobilenet_v3_small", "resnet18")
# The largest networks run on a smaller input, which also tries the pooling before their heads.
SMALLER = {"vgg16": 64, "vgg19": 64, "resnet50": 96}


def from_timm(name, real):
    # Left empty, VGG's weights are not drawn twice.
    with torch.device("cpu" if real else "meta"):
        module = timm.create_model(zoo.PRETRAINED[name].source.rpartition("/")[2], pretrained=real)
    module = module if real else module.to_empty(device="cpu")
    config = timm.data.resolve_model_data_config(module)
    if name in SMALLER:
        config["input_size"] = (3, SMALLER[name], SMALLER[name])
    return module.eval(), timm.data.create_transform(**config)


def from_torchvision(name):
    weights = torchvision.models.get_model_weights(name).IMAGENET1K_V1
    assert weights.url == zoo.PRETRAINED[name].source
    assert round(weights.meta["_metrics"]["ImageNet-1K"]["acc@1"] / 100, 3) == (
        zoo.PRETRAINED[name].top1
    )
    # torchvision sets `transform_input` itself, but only when it loads the real weights.
    options = {"transform_input": True, "init_weights": False} if name == "googlenet" else {}
    return torchvision.models.get_model(name, **options), weights.transforms()


def assert_same_answer(model, module, transform, photo):
    with Image.open(photo) as image:
        x = transform(image.convert("RGB"))[None]
    with torch.no_grad():
        expected = module(x)
        if getattr(module, "transform_input", False):
            x = module._transform_input(x)
    assert_close(model.run(x.numpy()), [expected.numpy()])
    # Two resizers that round to bytes can differ by a level here and there.
    levels = abs(model.preprocess(photo) - x.numpy()) * max(model.spec.preprocessing.std)
    assert levels.mean() < 0.5
    assert np.percentile(levels, 99.9) < 2.1
    answer, scores = model(photo), expected[0].log_softmax(0).numpy()
    assert abs(np.log(answer.confidence) - scores[answer.class_id]).max() < 0.02 * np.ptp(scores)
    return answer, int(scores.argmax())


@pytest.mark.parametrize("name", DOWNLOADED)
def test_real_weights_match_timm_from_pixels(name):
    model = falconet.load(name, threads=1)
    answer, best = assert_same_answer(model, *from_timm(name, real=True), PHOTO)
    assert (answer.class_id[0], answer.label[0]) == (best, "espresso")


def test_an_input_that_is_not_square_matches_timm_too():
    module, _ = from_timm("mobilenet_v3_small", real=True)
    config = timm.data.resolve_model_data_config(module) | {"input_size": (3, 168, 196)}
    model = falconet.load("mobilenet_v3_small", imgsz=(168, 196), threads=1)
    answer, best = assert_same_answer(model, module, timm.data.create_transform(**config), PHOTO)
    assert answer.class_id[0] == best


@pytest.mark.parametrize("name", DOWNLOADED[:2])
def test_real_weights_match_timm_on_more_photos(name, shared_data):
    model, oracle = falconet.load(name, threads=1), from_timm(name, real=True)
    photos = sorted((shared_data / "imagenet" / "val").glob("*/*.jpg"))[::100]
    answers = [assert_same_answer(model, *oracle, photo) for photo in photos]
    assert len(answers) == 5
    assert all(answer.class_id[0] == best for answer, best in answers)


@pytest.mark.parametrize("name", [name for name in zoo.PRETRAINED if name not in DOWNLOADED])
def test_a_checkpoint_of_the_same_layout_matches_its_library_from_pixels(name, monkeypatch):
    torch.manual_seed(0)
    on_hub = zoo.PRETRAINED[name].source.startswith(HUB)
    module, transform = from_timm(name, real=False) if on_hub else from_torchvision(name)
    settle(module, [SMALLER.get(name, 224)] * 2)
    fetch = "fetch_from_hub" if on_hub else "fetch_from_torchvision"
    monkeypatch.setattr(checkpoint, fetch, lambda source: arrays(module))
    monkeypatch.setattr(pretrained, "cached", lambda name, key, make: make())
    model = falconet.load(name, imgsz=SMALLER.get(name), threads=1)
    assert_same_answer(model, module, transform, PHOTO)


@pytest.mark.parametrize("name", [n for n, w in zoo.PRETRAINED.items() if w.source.startswith(HUB)])
def test_the_records_agree_with_timms(name):
    record = zoo.PRETRAINED[name]
    theirs = timm.get_pretrained_cfg(record.source.rpartition("/")[2])
    assert record.licence.lower() == theirs.license
    assert record.recipe.crop == theirs.crop_pct
    assert record.recipe.interpolation == theirs.interpolation
    np.testing.assert_allclose(record.recipe.mean, np.multiply(theirs.mean, 255))
    np.testing.assert_allclose(record.recipe.std, np.multiply(theirs.std, 255))
