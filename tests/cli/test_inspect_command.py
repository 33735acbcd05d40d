import json

import pytest

import falconet
from falconet.cli import main
from falconet.formats.falconet_file import write_model


@pytest.fixture
def inspect(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = falconet.Builder((3, 12, 12))
    graph = net.build(net.conv(net.input, 128, 5, bias=False, name="[red]\x1b[2J\nconv"))
    write_model(falconet.ModelSpec("odd\x1b]0;", graph), tmp_path / "m.falconet")

    def run(*arguments):
        return main(["inspect", *arguments]), *capsys.readouterr()

    return run


def test_json_for_one_model(inspect):
    status, out, err = inspect("mobilenet_v1", "--width", "0.5", "--imgsz", "160", "--json")
    record = json.loads(out)
    assert (status, err) == (0, "")
    assert (record["parameters"] // 10**5, record["mult_adds"] // 10**6) == (13, 76)
    assert sum(layer["mult_adds"] for layer in record["layers"]) == record["mult_adds"]
    assert record["layers"][1]["shape"] == [16, 80, 80]


def test_json_for_a_comparison(inspect):
    _, out, _ = inspect("resnet18", "squeezenet1_1", "--imgsz", "64", "--imgsz", "96x64", "--json")
    assert [(x["model"], x["input_shape"][1:]) for x in json.loads(out)["models"]] == [
        (name, size) for name in ("resnet18", "squeezenet1_1") for size in ([64, 64], [96, 64])
    ]


def test_a_comparison_has_a_line_a_model(inspect):
    _, out, _ = inspect("mobilenet_v2", "m.falconet")
    _, first, second = out.splitlines()
    assert "3,504,872" in first
    assert "614,400" in second


def test_names_stay_text(inspect):
    _, out, _ = inspect("m.falconet")
    assert "\x1b" not in out
    assert out.splitlines()[2].startswith(r"[red]\x1b[2J\nconv ")


def test_a_report_is_profiled_and_leaves_json_alone(inspect, tmp_path):
    _, out, _ = inspect("m.falconet", "--report", "r.html", "--json")
    assert f"{json.loads(out)['latency_ms']:,.3f} ms" in (tmp_path / "r.html").read_text("utf-8")


def test_a_profile_adds_times(inspect):
    _, out, _ = inspect("m.falconet", "--profile")
    assert out.splitlines()[0].endswith("of peak")
    assert "G mult-adds/s in float32" in out


def test_a_mistake_is_one_line(inspect):
    status, out, err = inspect("vgg16", "missing.onnx", "--profile")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "missing.onnx" in err
