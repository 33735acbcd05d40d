import hashlib
import json
import os
import stat
import zlib
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support.random_graphs import batch_for, random_graph
from support.toy_models import PREPROCESSING, layout_model

from falconet import zoo
from falconet.errors import FalconetError
from falconet.formats import falconet_file
from falconet.formats.falconet_file import read_model, write_model
from falconet.graph import Builder, ModelSpec, Preprocessing, Provenance, reference
from falconet.quantization import quantize_graph, synthetic_calibration


def quantized(spec):
    graph = quantize_graph(spec.graph, synthetic_calibration(spec.graph), spec.preprocessing)
    return replace(spec, graph=graph)


def contents(spec):
    nodes = [
        (n.name, n.op, n.inputs, dict(n.weights), n.quantization and vars(n.quantization))
        for n in spec.graph.nodes
    ]
    return vars(spec) | {"graph": (nodes, spec.graph.outputs, spec.graph.auxiliary_outputs)}


def without_weights():
    net = Builder((3, 4, 4))
    return ModelSpec("pool", net.build(net.global_average_pool(net.input)))


MODELS = {
    "float": lambda: ModelSpec("random", random_graph(3)),
    "int8": lambda: quantized(layout_model()),
    "no weights": without_weights,
    "awkward text": lambda: replace(
        layout_model(),
        name="modèle 猫",
        labels=('a"b\\c</script>é', "", " x\n", "\0", "🐈", "a", "a", "1"),
        label_ids=tuple("12345678"),
        provenance=Provenance("a\nb", "MIT", random=True),
        preprocessing=Preprocessing((1, 2, 3), (1 / 255, 1, 1), None, "bicubic", bgr=True),
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_comes_back_exactly_and_saves_to_the_same_bytes(kind, tmp_path):
    spec, first, second = MODELS[kind](), tmp_path / "new" / "é 猫.falconet", tmp_path / "second"
    write_model(spec, first)
    np.testing.assert_equal(contents(read_model(first)), contents(spec))
    write_model(read_model(first), second)
    assert first.read_bytes() == second.read_bytes()


def test_the_description_and_labels_of_squeezenet_take_under_25_kb(tmp_path):
    labels, ids = zoo.imagenet_classes()
    graph = zoo.build("squeezenet1_0")
    write_model(ModelSpec("squeezenet", graph, labels=labels, label_ids=ids), tmp_path / "model")
    assert (tmp_path / "model").stat().st_size - 4 * 1_248_424 < 25_000


def test_a_model_gets_the_permissions_of_any_new_file(tmp_path):
    write_model(layout_model(), tmp_path / "model")
    (tmp_path / "plain").touch()
    assert len({stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}) == 1


@pytest.fixture
def path(tmp_path):
    write_model(quantized(layout_model()), tmp_path / "model.falconet")
    return tmp_path / "model.falconet"


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(failure, path, monkeypatch):
    def fail(tensors, draft, metadata):
        draft.write_bytes(b"half")
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(falconet_file, "save_file", fail)
    with pytest.raises(FalconetError if isinstance(failure, OSError) else KeyboardInterrupt):
        write_model(layout_model(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": ("one", "two")}, "2 labels for 8 classes"),
        ({"label_ids": ("one",)}, "1 label ids for 8 classes"),
        ({"labels": tuple(range(8))}, "Expected `str`"),
        ({"labels": ("\udce9",) * 8}, "surrogates"),
        ({"preprocessing": Preprocessing((0, 0, 0), (1, 1, 1), None, "cubic")}, "cubic"),
        ({"preprocessing": Preprocessing((0, 0, 0), (1, 0, 1))}, "std is"),
        ({"preprocessing": Preprocessing((0, np.nan, 0), (1, 1, 1))}, "mean is"),
        ({"preprocessing": Preprocessing((0, 0, 0), (1, 1, 1), 0)}, "resize is 0"),
        ({"graph": random_graph(0), "preprocessing": PREPROCESSING}, "1 or 3 channels"),
    ],
)
def test_a_model_that_could_not_be_read_back_is_not_written(changes, message, tmp_path):
    with pytest.raises(FalconetError, match=message):
        write_model(replace(layout_model(), **changes), tmp_path / "model.falconet")
    assert not list(tmp_path.iterdir())


def test_numpy_numbers_in_a_model_are_saved_as_plain_ones(tmp_path):
    steps = Preprocessing(tuple(np.float32([1, 2, 3])), tuple(np.float64([4, 5, 6])), np.int64(18))
    write_model(replace(layout_model(), preprocessing=steps), tmp_path / "model")
    assert read_model(tmp_path / "model").preprocessing == Preprocessing((1, 2, 3), (4, 5, 6), 18)


def assert_refused(path, message=None):
    with pytest.raises(FalconetError, match=message) as refusal:
        read_model(path)
    assert str(path) in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_what_is_no_model_file_is_refused(tmp_path):
    path = tmp_path / "model.falconet"
    assert_refused(path, "No such file")
    assert_refused(tmp_path, "directory")
    for content in (b"", b"\xff" * 64, b"<!DOCTYPE html><title>Not found</title>"):
        path.write_bytes(content)
        assert_refused(path, "is not a .falconet file")
    safetensors.numpy.save_file({"fc.bias": np.zeros(3)}, path)
    assert_refused(path, "holds no Falconet model")


def test_a_git_lfs_pointer_is_named_as_one(tmp_path):
    path = tmp_path / "model.falconet"
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert_refused(path, "git lfs pull")


def test_a_file_cut_short_or_with_any_bit_changed_is_refused(path):
    content, random = path.read_bytes(), np.random.default_rng(0)
    for position in [*range(0, 1400, 7), *random.integers(len(content), size=100)]:
        changed = bytearray(content)
        changed[position] ^= 1 << random.integers(8)
        path.write_bytes(changed)
        assert_refused(path)
        os.truncate(path, position)
        assert_refused(path)


def parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["falconet"]), safetensors.numpy.load_file(path)


def save_by_the_manual(path, envelope, tensors):
    """Write a file as docs/file-format.md describes it, with a checksum that matches."""
    covered = [json.dumps(envelope["model"]).encode()]
    covered += [tensors[name].tobytes() for name in sorted(tensors)]
    envelope = envelope | {"sha256": hashlib.sha256(b"".join(covered)).hexdigest()}
    safetensors.numpy.save_file(tensors, path, {"falconet": json.dumps(envelope)})


def test_another_program_can_write_the_format(path):
    before = read_model(path)
    save_by_the_manual(path, *parts(path))
    np.testing.assert_equal(contents(read_model(path)), contents(before))


def deflated(content):
    return np.frombuffer(zlib.compress(content, 1), np.uint8)


def layer(envelope, index):
    return envelope["model"]["layers"][index]


FAULTS = {
    "upgrade Falconet": lambda e, t: e.update(version=4, model="anything", more=1),
    "version is 0": lambda e, t: e.update(version=0),
    "Invalid value 'Lstm'": lambda e, t: layer(e, 1)["op"].update(op="Lstm"),
    "unknown field `shear`": lambda e, t: layer(e, 1)["op"].update(shear=1),
    "stride is": lambda e, t: layer(e, 1)["op"].update(stride=[0, 0]),
    "missing layer": lambda e, t: layer(e, 1).update(inputs=[99]),
    "no earlier layer": lambda e, t: layer(e, 1).update(inputs=[2]),
    "Expected `int` >= 0": lambda e, t: e["model"].update(outputs=[-1]),
    "need more int8 values": lambda e, t: layer(e, 1)["weights"].update(weight=[2**40] * 4),
    "need more float32 values": lambda e, t: t.update(float32=t["float32"][:-1]),
    "more int8 values than it holds": lambda e, t: t.update(int8=t["int8"].view(np.uint8)),
    "no layer uses": lambda e, t: t.update(extra=np.zeros(1, np.uint8)),
    "of type F64": lambda e, t: t.update(float32=t["float32"].astype(np.float64)),
    "outside 1e-30": lambda e, t: t.update(float32=t["float32"] * np.nan),
    "1 labels for 8 classes": lambda e, t: t.update(labels=deflated(b'{"names":["a"]}')),
    "labels take over": lambda e, t: t.update(labels=deflated(b" " * 2**25)),
    "decompressing": lambda e, t: t.update(labels=np.ones(9, np.uint8)),
    "resize is": lambda e, t: e["model"]["preprocessing"].update(resize=10**6),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_model_is_refused_even_with_the_right_checksum(message, path):
    envelope, tensors = parts(path)
    FAULTS[message](envelope, tensors)
    save_by_the_manual(path, envelope, tensors)
    assert_refused(path, message)


def places(value):
    """Every (container, key) in a JSON document."""
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    return [place for key in keys for place in [(value, key), *places(value[key])]]


VALUES = [-1, 0, 1, 2, 3, 2**31, 10**30, 0.5, 1e300, "", "Conv", None, True, [], [0], [1, 1], {}]


def test_a_header_with_any_value_changed_is_refused_or_runs(path):
    original = path.read_bytes()

    @settings(max_examples=300)
    @given(st.integers(0, len(places(parts(path)[0])) - 1), st.sampled_from(VALUES))
    def check(index, value):
        path.write_bytes(original)
        envelope, tensors = parts(path)
        container, key = places(envelope)[index]
        container[key] = value
        save_by_the_manual(path, envelope, tensors)
        try:
            graph = read_model(path).graph
        except FalconetError:
            assert_refused(path)
        else:
            outputs = reference.run(graph, batch_for(graph, 1))
            assert [output.shape[1:] for output in outputs] == graph.output_shapes

    check()
