"""`falconet.train` learns, whatever the network and however awkward the data."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.engines import export_onnx
from support.pictures import encode, scene, write
from support.training import COLOURS, class_folders, photo, small_model, split_folders

import falconet
from falconet.formats.falconet_file import read_model
from falconet.graph import Preprocessing
from falconet.training import frozen, hardware
from falconet.training.module import GraphModule
from falconet.training.photos import PhotoCache, augmented, normalised, stretched
from falconet.training.settings import AUGMENTATIONS, FINE_TUNING_AUGMENTATIONS
from falconet.zoo import build

# The image size, and the epochs: networks without shortcuts are slow to start.
FAMILIES = {
    "mobilenet_v1": (64, 24),
    "mobilenet_v2": (64, 8),
    "mobilenet_v3_small": (64, 8),
    "squeezenet1_1": (32, 24),
    "alexnet": (64, 12),
    "zfnet": (80, 8),
    "vgg16": (32, 18),
    "googlenet": (64, 8),
    "resnet18": (32, 8),
}


pytestmark = pytest.mark.filterwarnings("ignore:.*trains from scratch")


def train(model, data, folder, **options):
    options = {"epochs": 4, "threads": 1, "device": "cpu"} | options
    return falconet.train(model, data, folder / "out.falconet", **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return split_folders(tmp_path_factory.mktemp("colours"))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_learns_and_its_module_equals_the_compiled_graph(name, data, tmp_path):
    size, epochs = FAMILIES[name]
    options = {"width": 0.125, "imgsz": size, "epochs": epochs, "learning_rate": 2e-3}
    result = train(name, data, tmp_path, weights=None, **options)
    assert result.validation.top1 == result.epochs[result.best_epoch - 1].validation_score == 1
    model = falconet.load(result.output, threads=1)
    assert model.labels == tuple(COLOURS)
    x, graph = model.preprocess(scene()), model.spec.graph
    expected = GraphModule(graph).eval()(torch.from_numpy(x))[0].detach()
    np.testing.assert_allclose(model.run(x)[0], expected, rtol=1e-3, atol=1e-3)
    assert len(graph.auxiliary_outputs) == len(build(name, seed=None).auxiliary_outputs)
    assert all(graph[head].weights["weight"].any() for head in graph.auxiliary_outputs)


def test_an_imported_model_trains_with_its_early_layers_compiled(data, tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "_WORTH_COMPILING", 0)
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(3, 8, 3, 2), nn.GELU(), nn.Conv2d(8, 32, 3), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(800, 5), nn.LogSoftmax(1))
    export_onnx(network.eval(), tmp_path / "net.onnx", (1, 3, 16, 16))
    with pytest.raises(falconet.FalconetError, match="--mean"):
        train(tmp_path / "net.onnx", data, tmp_path)
    falconet.convert(tmp_path / "net.onnx", tmp_path / "net.falconet", mean=128, std=64, bgr=True)
    result = train(tmp_path / "net.falconet", data, tmp_path)
    assert result.validation.top1 == 1
    first, second = (
        n.weights["weight"]
        for n in read_model(result.output).graph.nodes[1:]
        if n.weights and n.weights["weight"].ndim == 4
    )
    np.testing.assert_array_equal(first, network[0].weight.detach())
    assert not np.array_equal(second, network[2].weight.detach())


@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize(("counts", "batch"), [((6, 6, 5), 16), ((4, 4, 4), 1), ((6, 6, 2), 64)])
def test_awkward_batches_train(counts, batch, random, tmp_path):
    data = split_folders(tmp_path / "data", counts)
    result = train(
        small_model(random=random), data, tmp_path, batch=batch, epochs=10 if batch == 1 else 30
    )
    assert (result.train_images, result.validation.top1) == (sum(counts), 1)


def test_a_class_of_two_photos_and_a_truncated_one(tmp_path):
    data = class_folders(tmp_path / "data", (6, 6, 2))
    write(data / "blue" / "cut.jpg", encode(scene(200, 200), "JPEG")[:1500])
    before = sorted(data.rglob("*"))
    with pytest.warns(UserWarning, match="cut.jpg"):
        result = train(small_model(), data, tmp_path)
    assert result.train_images + result.validation.images == 14
    assert falconet.load(result.output)(photo(COLOURS["red"], 9)).label[0] == "red"
    assert sorted(data.rglob("*")) == before


def test_classes_keep_their_index_and_the_test_split_is_never_read(tmp_path, recwarn):
    data = split_folders(tmp_path / "data", val=(3, 0, 3))
    write(data / "test" / "red" / "broken.png", b"not a photo")
    result = train(small_model(), data, tmp_path)
    assert (result.labels, result.validation.top1) == (tuple(COLOURS), 1)
    assert not any("broken" in str(warning.message) for warning in recwarn)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_32_photos_are_learned_by_heart(tmp_path):
    for split in ("train", "val"):
        for number in range(32):
            write(
                tmp_path / "data" / split / f"{number % 4}" / f"{number}.png",
                encode(scene(seed=number)),
            )
    result = train(
        small_model(random=True), tmp_path / "data", tmp_path, epochs=60, learning_rate=0.01
    )
    assert falconet.evaluate(result.output, tmp_path / "data", split="train").top1 >= 0.95


def test_several_labels_give_sigmoid_outputs(tmp_path):
    rows = ["file,red,blue"]
    for number in range(40):
        red, blue = number % 2, number // 2 % 2
        write(tmp_path / f"{number}.png", photo((60 + 130 * red, 90, 60 + 130 * blue), number))
        rows.append(f"{number}.png,{red},{blue}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    result = train(small_model(), tmp_path / "labels.csv", tmp_path)
    assert (result.score_name, result.validation.map) == ("mAP", 1)
    assert falconet.load(result.output)(photo((190, 90, 190), 99)).confidence.min() > 0.6


def test_bfloat16_learns(data, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_fastest_dtype", lambda device: torch.bfloat16)
    assert train(small_model(), data, tmp_path).validation.top1 == 1


@pytest.fixture(scope="module")
def teacher(data, tmp_path_factory):
    return train(small_model(), data, tmp_path_factory.mktemp("teacher")).output


def test_a_student_learns_from_unlabelled_photos(teacher, data, tmp_path):
    for number in range(30):
        write(tmp_path / "loose" / f"{number}.png", photo([*COLOURS.values()][number % 3], number))
    result = train(
        small_model(random=True), tmp_path / "loose", tmp_path, teacher=teacher, epochs=12
    )
    assert (result.score_name, result.validation) == ("agreement", None)
    assert falconet.evaluate(result.output, data).top1 == 1
    assert not read_model(result.output).graph.auxiliary_outputs


def test_a_teachers_classes_are_matched_by_name(teacher, data, tmp_path):
    two = split_folders(tmp_path / "two", (0, 2, 2), (0, 3, 3))
    more = class_folders(tmp_path / "more", (0, 12, 12), first=50)
    result = train(
        small_model(random=True), two, tmp_path, teacher=teacher, unlabelled=more, epochs=8
    )
    assert (result.labels, result.train_images, result.validation.top1) == (("green", "red"), 28, 1)
    with pytest.raises(falconet.FalconetError, match="'blue'"):
        falconet.train(small_model(), data, tmp_path / "other.falconet", teacher=result.output)


@pytest.mark.parametrize(("channels", "bgr"), [(3, False), (3, True), (1, False)])
def test_training_sees_the_pixels_that_the_runtime_will(channels, bgr):
    preprocessing = Preprocessing((100, 120, 140), (50, 60, 70), bgr=bgr)
    model = falconet.load(small_model(channels=channels, preprocessing=preprocessing), threads=1)
    view = stretched(Image.fromarray(scene()), (16, 16))
    ours = normalised([view], preprocessing, channels, torch.device("cpu"))
    np.testing.assert_allclose(ours, model.preprocess(scene()), atol=0.04)


def test_each_augmentation_acts_only_when_named():
    picture = Image.fromarray(scene())

    def changes(names):
        views = (augmented(picture, names, np.random.default_rng(seed)) for seed in range(4))
        return any(view != picture for view in views)

    assert not changes(())
    assert all(changes([name]) for name in set(AUGMENTATIONS) - {"mirror"})
    assert not {"flip", "vflip", "colour"} & set(FINE_TUNING_AUGMENTATIONS)


def test_by_default_classes_that_mirror_each_other_are_learnt(tmp_path):
    for split, numbers in (("train", range(16)), ("val", range(16, 22))):
        for number in numbers:
            ramp = np.random.default_rng(number).normal(np.linspace(30, 220, 24), 8, (20, 24))
            for name, pixels in (("rising", ramp), ("falling", ramp[:, ::-1])):
                path = tmp_path / "data" / split / name / f"{number}.png"
                write(path, encode(pixels.clip(0, 255).astype(np.uint8)))
    mirrored, flipped = (
        train(
            small_model(),
            tmp_path / "data",
            tmp_path,
            epochs=12,
            freeze=False,
            force=True,
            **options,
        )
        for options in ({}, {"augment": "flip"})
    )
    assert mirrored.validation.top1 == 1
    assert mirrored.epochs[-1].validation_loss < 0.3 < flipped.epochs[-1].validation_loss


def test_the_cache_keeps_to_its_bound(data):
    cache, paths = PhotoCache((16, 16), limit=4000), sorted(data.rglob("*.png"))
    first = [cache[path] for path in paths]
    assert cache.room == 4000 - 2 * 20 * 24 * 3
    assert [cache[path].tobytes() for path in paths] == [each.tobytes() for each in first]
