import tracemalloc
from dataclasses import replace

import pytest
from support.random_graphs import random_graph

import falconet
from falconet import zoo
from falconet.api.load import load_spec
from falconet.formats.falconet_file import write_model
from falconet.graph import costs
from falconet.graph.headroom import longest_chain, weight_runs
from falconet.quantization import stored_calibration

TINY = {"width": 0.25, "imgsz": 32}


def small_network():
    net = falconet.Builder((3, 16, 16))
    x = net.conv(net.input, 8, 3, stride=2, padding=1, activation=falconet.RELU6, name="stem")
    x = net.add(x, net.conv(net.depthwise(x), 8, name="project"))
    return net.build(net.linear(net.global_average_pool(x), 5, name="scores"))


def test_every_figure_of_a_small_network():
    result = falconet.inspect(small_network())
    rows = [
        (x.operation, x.shape, x.parameters, x.mult_adds, x.receptive_field, x.live_bytes // 4)
        for x in result.layers
    ]
    assert rows == [
        ("input", (3, 16, 16), 0, 0, (1, 1), 768),
        ("conv 3x3/2, relu6", (8, 8, 8), 224, 13_824, (3, 3), 768 + 512),
        ("depthwise 3x3", (8, 8, 8), 80, 4_608, (7, 7), 2 * 512),
        ("conv 1x1, add", (8, 8, 8), 72, 4_096, (7, 7), 3 * 512),
        ("global average pool", (8, 1, 1), 0, 0, None, 512 + 8),
        ("reshape", (8,), 0, 0, None, 16),
        ("linear", (5,), 45, 40, None, 13),
    ]
    assert (result.parameters, result.mult_adds, result.weight_bytes) == (421, 22_568, 4 * 421)
    assert (result.receptive_field, result.peak_activation_bytes) == ((7, 7), 4 * 3 * 512)
    assert result.latency_ms is None


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_zoo_totals_are_the_published_ones_and_nothing_is_fetched(name, tmp_path, monkeypatch):
    monkeypatch.setenv("FALCONET_CACHE", str(tmp_path))
    monkeypatch.delattr("falconet.api.load.pretrained_model")
    graph, result = zoo.build(name, seed=None), falconet.inspect(name)
    assert result.parameters == costs.parameters(graph)
    assert result.mult_adds == costs.mult_adds(graph)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_vgg_is_counted_without_its_weights(precision):
    tracemalloc.start()
    result = falconet.inspect("vgg16", precision=precision)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.parameters == 138_357_544
    assert peak < result.weight_bytes / 4


@pytest.mark.parametrize("seed", range(20))
def test_folded_layers_keep_their_parameters(seed):
    graph = random_graph(seed)
    assert falconet.inspect(graph).parameters == costs.parameters(graph)


def test_widths_and_sizes_give_mobilenets_table():
    found = falconet.inspect("mobilenet_v1", width=[1, 0.5], imgsz=[224, 160]).models
    assert [(x.width, x.input_shape[1]) for x in found] == [
        (1, 224),
        (1, 160),
        (0.5, 224),
        (0.5, 160),
    ]
    assert [x.mult_adds / 1e6 for x in found] == pytest.approx([569, 290, 149, 76], abs=1)


def test_a_tuple_is_one_size():
    assert falconet.inspect("resnet18", imgsz=(64, 96)).input_shape == (3, 64, 96)


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "squeezenet1_1", "resnet18"])
def test_int8_is_counted_as_it_would_be_stored(name):
    quantized = load_spec(name, precision="int8", weights=None, **TINY)
    stored, outline = falconet.inspect(quantized), falconet.inspect(name, precision="int8", **TINY)
    assert [replace(x, parameters=0) for x in outline.layers] == [
        replace(x, parameters=0) for x in stored.layers
    ]


def test_a_file_is_counted_as_its_graph(tmp_path):
    write_model(falconet.ModelSpec("mine", small_network()), tmp_path / "m.falconet")
    result = falconet.inspect(tmp_path / "m.falconet")
    assert result.layers == falconet.inspect(small_network()).layers


def test_imported_files(shared_data):
    result = falconet.inspect(shared_data / "models/coral/tf2_mobilenet_v2_1.0_224_ptq.tflite")
    assert (result.precision, result.receptive_field) == ("int8", (491, 491))
    assert round(result.mult_adds / 1e6) == 301


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_profile_accounts_for_all_the_time(precision):
    result = falconet.inspect(small_network(), precision=precision, profile=True)
    peak = result.multiply_peak[precision]
    assert sum(x.time_share for x in result.layers) == pytest.approx(1)
    assert result.peak_share == pytest.approx(result.mult_adds / result.latency_ms * 1e3 / peak)
    for layer in result.layers:
        share = (
            pytest.approx(layer.mult_adds / layer.time_ms * 1e3 / peak) if layer.mult_adds else None
        )
        assert layer.peak_share == share


def test_a_zoo_profile_fetches_nothing(monkeypatch):
    monkeypatch.delattr("falconet.api.load.pretrained_model")
    steps = []
    result = falconet.inspect(
        "squeezenet1_1", precision="int8", profile=True, progress=lambda *x: steps.append(x), **TINY
    )
    assert sum(x.time_share for x in result.layers) == pytest.approx(1)
    assert result.random_weights
    assert steps == [(0, 1), (1, 1)]


def test_a_zoo_network_in_int8_is_timed_with_its_pretrained_chains(monkeypatch):
    monkeypatch.setattr("falconet.api.inspect.with_times", lambda counts, graph, target: graph)
    graph = falconet.inspect("mobilenet_v2", imgsz=64, precision="int8", profile=True)
    chains = stored_calibration("mobilenet_v2").chains
    pointwise = [x for x in graph.nodes if x.name.endswith("project")]
    timed = [longest_chain(weight_runs(x.weights["weight"])) for x in pointwise]
    assert timed == [chains[x.name] for x in pointwise]


def test_a_loaded_model():
    model = falconet.load(small_network(), threads=1)
    assert falconet.inspect(model).mult_adds == 22_568


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ((), {}, "needs a model"),
        (("mobilenet_v9",), {}, "did you mean"),
        (("vgg16",), {"width": [1, 0]}, "width is 0"),
        (("vgg16",), {"imgsz": 8}, "cannot be built at 8x8"),
        (("vgg16",), {"precision": "int4"}, "float32 or int8"),
        (("vgg16",), {"target": "z80"}, "z80"),
        (("vgg16",), {"report": "model.onnx"}, "ends in .html"),
        ((small_network(),), {"width": 0.5}, "zoo networks only"),
    ],
)
def test_mistakes(models, options, message):
    with pytest.raises(falconet.FalconetError, match=message):
        falconet.inspect(*models, **options)


def test_int8_cannot_be_counted_as_float32():
    quantized = load_spec(small_network(), precision="int8", weights=None)
    with pytest.raises(falconet.FalconetError, match="is int8"):
        falconet.inspect(quantized, precision="float32")


def test_the_report_never_replaces_a_model(tmp_path):
    path = tmp_path / "m.html"
    write_model(falconet.ModelSpec("mine", small_network()), path)
    with pytest.raises(falconet.FalconetError, match="another name"):
        falconet.inspect(path, report=path)
    assert falconet.inspect(path).parameters == 421
