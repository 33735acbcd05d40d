"""What surrounds the operations: sizes, weight files, refusals and damage."""

import sys

import numpy as np
import onnx
import pytest
from support.engines import TFLiteWriter, assert_close, normal, run_onnx, write_onnx

from falconet.errors import FalconetError, MissingExtraError
from falconet.formats.onnx_file import read_onnx
from falconet.formats.tflite_file import read_tflite
from falconet.graph import reference

CLASSIFIER = """a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) g = GlobalAveragePool(r)
    f = Reshape(g, rows) y = Softmax(f)"""


def classifier(path, shape=(1, 3, 8, 8), rows=(0, -1)):
    return write_onnx(path, CLASSIFIER, shape, w=normal(4, 3, 3, 3), rows=rows)


def refusal(read, path, *arguments):
    with pytest.raises(FalconetError) as raised:
        read(path, *arguments)
    message = str(raised.value)
    assert path.name in message
    assert message.isprintable()
    return message


def test_a_dynamic_size_needs_imgsz(tmp_path):
    path = classifier(tmp_path / "m.onnx", ("batch", 3, "height", "width"))
    assert "--imgsz" in refusal(read_onnx, path)
    assert read_onnx(path, 12).graph.input_shape == (3, 12, 12)
    x = normal(2, 3, 5, 7)
    assert_close(reference.run(read_onnx(path, (5, 7)).graph, x), run_onnx(path, x))


def test_a_file_exported_with_a_batch_of_several_runs_any_batch(tmp_path):
    path, x = classifier(tmp_path / "m.onnx", (4, 3, 8, 8), rows=[4, 4]), normal(4, 3, 8, 8)
    assert_close(reference.run(read_onnx(path).graph, x), run_onnx(path, x))


def test_imgsz_overrides_a_fixed_size_where_the_network_allows(tmp_path):
    assert read_onnx(classifier(tmp_path / "m.onnx"), 20).graph.input_shape == (3, 20, 20)
    path = write_onnx(tmp_path / "fixed.onnx", "y = Reshape(x, s)", (1, 3, 8, 8), s=[1, 192])
    assert "exported for an input of (1, 3, 8, 8)" in refusal(read_onnx, path, 20)


def test_the_layout_is_the_formats_own_unless_the_network_rearranges_a_photo(tmp_path):
    narrow = write_onnx(tmp_path / "m.onnx", "y = Conv(x, w)", (1, 8, 5, 3), w=normal(2, 8, 1, 1))
    assert read_onnx(narrow).graph.input_shape == (8, 5, 3)
    net = TFLiteWriter((1, 3, 8, 9))
    x = net.add("TRANSPOSE", net.input, [0, 2, 3, 1])
    y = net.add("CONV_2D", x, normal(2, 1, 1, 3), table="Conv2D", strideH=1, strideW=1)
    assert read_tflite(net.write(tmp_path / "m.tflite", y)).graph.input_shape == (3, 8, 9)


def test_no_preprocessing_or_labels_are_guessed(tmp_path):
    spec = read_onnx(classifier(tmp_path / "cats.onnx"))
    assert (spec.name, spec.preprocessing, spec.labels) == ("cats", None, ())


def test_unsupported_operations_are_listed_together(tmp_path):
    body = """[first] a = Sin(x) b = Relu(a) [second] c = Sin(b) [own] d = com.example.Magic(c)
        [deep] y = MaxPool<kernel_shape=[2,2,2]>(d) [unread] z = Det(x)"""
    assert refusal(read_onnx, write_onnx(tmp_path / "m.onnx", body)).endswith(
        "unsupported operations: Sin (at 'first', 'second'); com.example.Magic (at 'own'); "
        "MaxPool in three dimensions (at 'deep')"
    )


def test_a_long_list_of_unsupported_operations_is_whole(tmp_path):
    kinds = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Floor", "Ceil", "Round"]
    lines = [f"[{kind}_{'n' * 40}] v{i + 1} = {kind}(v{i})" for i, kind in enumerate(kinds)]
    body = f"v0 = Relu(x) {' '.join(lines)} y = Relu(v{len(kinds)})"
    message = refusal(read_onnx, write_onnx(tmp_path / "m.onnx", body))
    assert all(f"{kind} (at '{kind}_n" in message for kind in kinds)


def test_a_second_input_is_named(tmp_path):
    model = onnx.load(classifier(tmp_path / "m.onnx"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("mask", 1, [1]))
    onnx.save(model, tmp_path / "m.onnx")
    assert "['x', 'mask']" in refusal(read_onnx, tmp_path / "m.onnx")


@pytest.fixture
def external(tmp_path):
    """Rewrites a model in models/ to look for its weights at a given place."""
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    model = onnx.load(classifier(path))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)

    def relocate(location):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = str(location)
        path.write_bytes(model.SerializeToString())
        return path

    return relocate


def test_external_weights_are_read(tmp_path, external):
    x, whole = normal(1, 3, 8, 8), classifier(tmp_path / "whole.onnx")
    assert_close(reference.run(read_onnx(external("weights.bin")).graph, x), run_onnx(whole, x))


def test_external_weights_stay_inside_the_models_folder(tmp_path, external):
    outside = (tmp_path / "models/weights.bin").rename(tmp_path / "weights.bin")
    (tmp_path / "models/link.bin").symlink_to(outside)
    for location in ("../weights.bin", outside, "link.bin"):
        assert "outside the model's folder" in refusal(read_onnx, external(location))
    assert "not beside it" in refusal(read_onnx, external("weights.bin"))


def test_a_short_weight_file_is_named(tmp_path, external):
    (tmp_path / "models/weights.bin").write_bytes(bytes(10))
    assert "'weights.bin' is cut short" in refusal(read_onnx, external("weights.bin"))


@pytest.mark.parametrize(
    "growth",
    [
        "k = ConstantOfShape(huge)",
        "k = Expand(one, huge)",
        "k = Tile(cell, huge)",
        "k = Range(zero, many, one)",
        "k = Pad(cell, wide)",
        "a = ConstantOfShape(long) b = Transpose(a) k = Add(a, b)",
        "a = ConstantOfShape(long) b = Transpose(a) k = MatMul(a, b)",
        "a = ConstantOfShape(long) b = Transpose(a) k = Equal(a, b)",
    ],
)
def test_constant_folding_is_bounded(tmp_path, growth):
    constants = {"huge": [10**6] * 2, "long": [10**6, 1], "wide": [10**6] * 4, "cell": [[1.0]]}
    body = f"{growth} y = Add(x, k)"
    path = write_onnx(tmp_path / "m.onnx", body, zero=0.0, one=1.0, many=1e12, **constants)
    assert "outgrow the limit" in refusal(read_onnx, path)


@pytest.mark.parametrize(("read", "name"), [(read_onnx, "m.onnx"), (read_tflite, "m.tflite")])
def test_files_that_are_no_models(tmp_path, read, name):
    path = tmp_path / name
    assert "No such file" in refusal(read, path)
    for content in (b"", b"<!DOCTYPE html>", b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        assert "is not a" in refusal(read, path)


@pytest.mark.parametrize(("read", "extra"), [(read_onnx, "onnx"), (read_tflite, "tflite")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, read, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        read(tmp_path / "model")


def small_onnx(path):
    body = """a = Conv<pads=[1,1,1,1], strides=[1,1]>(x, w) q = QuantizeLinear(a, step)
        d = DequantizeLinear(q, step) u = Resize(d, , scales) p = MaxPool<kernel_shape=[2,2]>(u)
        t = ConvTranspose<strides=[2,2]>(p, w) s = Shape(t) r = Reshape(t, s) e = Pad(r, border)
        h, i = Split<axis=1, num_outputs=2>(e) m = ReduceMean(h, axes) y = Softmax(m)"""
    constants = {"scales": [1.0, 1, 2, 2], "border": [0, 0, 1, 1] * 2, "axes": [2, 3]}
    return write_onnx(path, body, (1, 3, 4, 4), w=normal(2, 3, 1, 1), step=0.1, **constants)


def small_tflite(path):
    grid = (np.uint8, 0.05, 120)
    net = TFLiteWriter((1, 4, 4, 3), grid)
    weight = net.constant(np.arange(6).reshape(2, 1, 1, 3) * 50, (np.uint8, 0.01, 60))
    x = net.add("CONV_2D", net.input, weight, table="Conv2D", strideH=1, strideW=1, grid=grid)
    x = net.add("RESIZE_BILINEAR", net.add("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]]), [3, 3])
    x = net.add("STRIDED_SLICE", net.add("ADD", x, [1.0, 2.0]), [0] * 4, [9] * 4, [1] * 4)
    return net.write(path, net.add("SOFTMAX", net.add("MEAN", x, [1, 2])))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("read", "write"), [(read_onnx, small_onnx), (read_tflite, small_tflite)])
def test_a_damaged_file_is_refused_in_a_line_or_gives_a_sound_graph(tmp_path, read, write):
    path, random, refusals = write(tmp_path / "model"), np.random.default_rng(0), []
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    assert read(path).precision == "int8"
    for trial in range(600):
        damaged = whole[: random.integers(1, len(whole)) if trial % 10 == 0 else None].copy()
        places = random.integers(len(damaged), size=random.integers(1, 3))
        damaged[places] = random.choice([0, 1, 2, 127, 255, random.integers(256)], len(places))
        path.write_bytes(damaged.tobytes())
        try:
            read(path)
        except FalconetError as error:
            refusals.append(str(error))
    assert 200 < len(refusals) < 600
    assert all(message.isprintable() and str(path) in message for message in refusals)
