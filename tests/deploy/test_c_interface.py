"""The library's functions, called as a C program would call them."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.libraries import (
    AWKWARD,
    HOST,
    Guarded,
    Loaded,
    assert_same,
    exported,
    image_of,
    in_int8,
    in_python,
)
from support.pictures import scene

import falconet
from falconet.api.load import load_spec
from falconet.compiler.targets import TARGETS
from falconet.deploy.interface import ERROR_TEXTS, USUAL_SIDE, Error, Format, Options
from falconet.deploy.library import Library
from falconet.deploy.platforms import PLATFORMS
from falconet.graph import RELU, SIGMOID, Builder, ModelSpec, Preprocessing, ops

PHOTO = scene(61, 45)
STEPS = Preprocessing((128,) * 3, (64,) * 3)


@pytest.fixture(scope="module")
def library():
    return Loaded(exported("classifier", threads=2, jni=True))


@pytest.fixture(scope="module")
def detector():
    return Loaded(exported("single_shot", name="boxes", cpu="native"), "boxes")


@pytest.mark.parametrize("size", [(61, 45), (1, 1), (2, 300), (700, 3), (5000, 90)])
@pytest.mark.parametrize("format", [Format.RGB, Format.BGR, Format.RGBA, Format.BGRA, Format.GREY])
def test_each_format_gives_pythons_answer(library, detector, format, size):
    rgb = scene(*size)
    pixels = rgb[..., ::-1] if format.name.startswith("BGR") else rgb
    if format.name.endswith("A"):
        pixels = np.dstack([pixels, rgb[..., 0]])
    elif format == Format.GREY:
        pixels = rgb = rgb[..., 1]
    image = image_of(pixels, format, spare=5)
    assert_same(library.predict(image), in_python("classifier")(rgb))
    assert_same(detector.predict(image), in_python("single_shot")(rgb))


def test_options_and_capacity_choose_among_the_answers(library, detector):
    image = image_of(PHOTO)
    for loaded, model in ((library, in_python("classifier")), (detector, in_python("single_shot"))):
        conf = float(model(PHOTO).confidence[2])
        assert_same(loaded.predict(image, (conf, 0)), model(PHOTO, conf=conf))
        assert_same(loaded.predict(image, (0.0, 6)), model(PHOTO, conf=0.0, top=6))
        assert_same(loaded.predict(image, (0.0, 10**9)), model(PHOTO, conf=0.0, top=10**9))
        assert_same(loaded.predict(image, capacity=2), model(PHOTO, top=2))
        assert len(loaded.predict(image, (1.0, 0))) == 0
    assert library.predict(image)["xyxy"].tolist() == [[0, 0, 61, 45]] * 5


def test_a_multi_label_model_gives_every_label_that_applies(tmp_path):
    net = Builder((3, 4, 4))
    weights = {
        "weight": np.zeros((9, 48), np.float32),
        "bias": np.arange(9, dtype=np.float32) - 1.5,
    }
    x = net.apply(ops.Linear(activation=SIGMOID), net.flatten(net.input), weights=weights)
    export = falconet.export(ModelSpec("tags", net.build(x), STEPS), tmp_path, cpu="native")
    assert Loaded(export).predict(image_of(PHOTO))["class_id"].tolist() == [8, 7, 6, 5, 4, 3, 2]


def test_weights_that_python_reads_in_place_are_exported_too(tmp_path):
    net = Builder((3, 20, 20))
    x = net.linear(net.linear(net.flatten(net.input), 900, activation=RELU), 4)
    export = falconet.export(ModelSpec("wide", net.build(x), STEPS), tmp_path)
    assert export.parity == "passed"
    assert not {"avx2-vnni", "neon-i8mm"} & {*export.cpus}
    assert 4 * 1200 * 900 < export.weights_bytes < 1.1 * 4 * 1200 * 900


def test_labels_arrive_unchanged(library):
    assert [library.label(x) for x in range(-1, 8)] == [None, *AWKWARD, "f", "g", None]


def _predict(library, image=None, **changes):
    image = image or image_of(PHOTO)
    workspace, answers = Guarded(library.call["workspace_size"](61, 45)), Guarded(24 * 7)
    arguments = {
        "model": library.model.address,
        "image": ctypes.byref(image),
        "options": None,
        "workspace": workspace.address,
        "size": workspace.size,
        "answers": answers.address,
        "capacity": 7,
    }
    return library.call["predict"](*(arguments | changes).values())


@pytest.mark.parametrize(
    "changes",
    [
        *({name: None} for name in ("model", "workspace", "answers")),
        *({"capacity": count} for count in (0, -1)),
        *({"options": ctypes.byref(Options(x, 0))} for x in (-0.1, 1.1, float("nan"))),
        {"options": ctypes.byref(Options(0, -1))},
    ],
)
def test_a_bad_argument_is_an_error_code(library, changes):
    assert _predict(library, **changes) == Error.ARGUMENT


@pytest.mark.parametrize(
    "fields",
    [
        {"pixels": None},
        *({side: x} for side in ("width", "height") for x in (0, -1, 32769, 2**31 - 1)),
        *({"stride": x} for x in (0, -183, 182)),
        *({"format": x} for x in (-1, 8, Format.RGBA)),
        *({"format": Format.NV12, "chroma_stride": x} for x in (61, -62)),
        {"format": Format.I420, "chroma_stride": 30},
        {"format": Format.NV21, "colours": 4},
    ],
)
def test_a_bad_image_is_an_error_code(library, fields):
    image = image_of(PHOTO)
    for name, value in fields.items():
        setattr(image, name, value)
    assert _predict(library, image) == Error.IMAGE


def test_wrong_memory_is_an_error_code(library, detector):
    call, model = library.call, library.model
    assert call["predict"](model.address, None, None, 1, 1, 1, 1) == Error.ARGUMENT
    assert _predict(library, size=call["workspace_size"](61, 45) - 1) == Error.TOO_SMALL
    moved = Guarded(model.size + 64)
    moved.bytes[(model.address - moved.address) % 64 :][: model.size] = model.bytes
    for other in (Guarded(model.size), moved, detector.model):
        assert _predict(library, model=other.address) == Error.NOT_LOADED
        assert call["label"](other.address, 0, None) is None
        assert call["start_threads"](other.address, 2) == Error.NOT_LOADED
        call["stop_threads"](other.address)
    assert call["load"](None, model.size, None, 0, 0) == Error.ARGUMENT
    assert call["load"](moved.address, model.size - 1, None, 0, 0) == Error.TOO_SMALL
    assert [library.load(None, cpu) for cpu in (-1, 9, 33)] == [Error.ARGUMENT] * 3
    assert call["workspace_size"](0, 5) == call["workspace_size"](5, 32769) == 0
    assert call["output"](model.address, 64, 1) is None
    assert {x: call["error_text"](x).decode() for x in Error} == ERROR_TEXTS


def test_the_fastest_kernels_are_chosen_unless_others_are_asked_for(library):
    assert library.call["cpu"](library.model.address).decode() == in_python("classifier").target
    oldest = Loaded(library.export, cpu=len(HOST.cpus))
    assert oldest.call["cpu"](oldest.model.address).decode() == HOST.cpus[-1]


def test_the_headers_workspace_suits_any_usual_image(library):
    sizes = [library.call["workspace_size"](w, h) for w in (1, 640, 4096) for h in (1, 480, 4096)]
    assert max(sizes) == library.macros["WORKSPACE_SIZE"] == library.export.workspace_bytes


def test_callers_share_a_model_and_its_workers():
    library = Loaded(exported("classifier", threads=2, jni=True))
    photos = [scene(90 + x, 70, seed=x) for x in range(6)] * 10
    threads = Path("/proc/self/task")
    before = {*threads.glob("*")}
    assert library.call["start_threads"](library.model.address, 0) == Error.ARGUMENT
    for _ in range(2):
        assert library.call["start_threads"](library.model.address, 100) == 2
    if threads.is_dir():
        assert 1 <= len({*threads.glob("*")} - before) <= 2  # One may be on its way out.
    with ThreadPoolExecutor(3) as pool:
        answers = [*pool.map(lambda photo: library.predict(image_of(photo)), photos)]
    library.call["stop_threads"](library.model.address)
    answers.append(library.predict(image_of(PHOTO)))
    for rows, photo in zip(answers, [*photos, PHOTO], strict=True):
        assert_same(rows, in_python("classifier")(photo))


def test_mobilenet_v2_is_small():
    spec = load_spec("mobilenet_v2", precision="int8", weights=None)
    one = Library(spec, [TARGETS["neon-dot"]], "model")
    assert sum(map(len, one.objects().values())) < 400_000
    assert one.workspace_bytes(USUAL_SIDE, USUAL_SIDE) < 1_000_000
    assert len(one.weights) < 4_000_000


@pytest.mark.parametrize("target", ["linux-x86_64", "linux-aarch64"])
def test_kernel_sets_share_their_weights(target):
    net = Builder((3, 4, 4))
    x = net.conv(net.conv(net.input, 256, activation=RELU), 960, activation=RELU)
    spec = in_int8(ModelSpec("wide", net.build(net.global_average_pool(x)), STEPS))
    assert len(Library(spec, PLATFORMS[target].targets(None), "m").weights) < 2 * 256 * 960
