import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pages import HOSTILE, Page

import falconet
from falconet.report import charts
from falconet.report.page import write_page


def network(name="stem"):
    net = falconet.Builder((3, 8, 8))
    x = net.conv(net.input, 4, 3, name=name)
    return net.build(net.linear(net.add(x, net.depthwise(x)), 3))


@pytest.fixture(scope="module")
def profiled():
    return falconet.inspect(network(), profile=True)


def test_the_page_shows_the_records_that_are_returned(tmp_path):
    path = tmp_path / "new/report.html"
    result = falconet.inspect(network(), precision=["float32", "int8"], report=path)
    page = Page(path)
    for model in result.models:
        assert f"{model.latency_ms:,.3f} ms" in page.texts
        for layer in model.layers:
            assert {layer.name, layer.operation, f"{layer.time_ms:,.3f}"} <= set(page.texts)
    boxes = [value for key, value in page.attributes if key == "class" and value.startswith("box ")]
    assert len(boxes) == sum(len(model.layers) for model in result.models)
    assert {"Cost against latency", "Time by layer", "Network"} <= set(page.texts)


def test_the_page_refers_to_nothing_outside_itself(profiled, tmp_path):
    write_page([profiled, profiled], tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    addresses = {value for key, value in page.attributes if key in ("href", "src")}
    assert addresses == {"data:,", "#model-1", "#model-2"}
    assert not re.search(r"url\(|@import|https?:|<script", page.source)


@pytest.mark.parametrize(
    ("name", "shown"),
    [(HOSTILE, HOSTILE), ("a\x1b\u202e\udc80b", r"a\x1b\u202e\udc80b"), ("猫 é", "猫 é")],
)
def test_names_stay_text(profiled, tmp_path, name, shown):
    def rename(old):
        return name if old == "stem" else old

    layers = [
        replace(x, name=rename(x.name), inputs=tuple(map(rename, x.inputs)))
        for x in profiled.layers
    ]
    write_page([replace(profiled, model=name, layers=tuple(layers))] * 2, tmp_path / "odd.html")
    write_page([profiled] * 2, tmp_path / "plain.html")
    odd, plain = Page(tmp_path / "odd.html"), Page(tmp_path / "plain.html")
    assert odd.tags == plain.tags
    assert "onload" not in dict(odd.attributes)
    assert odd.texts.count(shown) >= 4
    assert not re.search("[\x1b\u202e]", odd.source)


def test_a_network_without_mult_adds(tmp_path):
    net = falconet.Builder((3, 8, 8))
    result = falconet.inspect(net.build(net.max_pool(net.input, 2)), report=tmp_path / "r.html")
    assert result.peak_share is None
    assert "There are no mult-adds to plot." in Page(tmp_path / "r.html").texts


def test_a_failed_write_leaves_the_old_page(profiled, tmp_path, monkeypatch):
    def fill_disk(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError("no space left")

    (tmp_path / "r.html").write_text("old")
    monkeypatch.setattr(Path, "write_text", fill_disk)
    with pytest.raises(OSError, match="no space"):
        write_page([profiled], tmp_path / "r.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_only_the_page_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "falconet.report.page")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert falconet.inspect(network()).mult_adds
    with pytest.raises(falconet.MissingExtraError, match=r"\[report\]"):
        falconet.inspect(network(), report=tmp_path / "r.html")


@given(st.lists(st.floats(1e-4, 1e11), min_size=1, max_size=5))
def test_axes_hold_their_values_and_have_ticks(values):
    axis = charts.LogAxis.around(values)
    assert all(0 < axis.place(value) < 1 for value in values)
    assert len(axis.ticks) >= 2
    ticks = charts.linear_ticks(values[0])
    assert 3 <= len(ticks) <= 7
    assert ticks[-1] >= values[0] * (1 - 1e-9)
