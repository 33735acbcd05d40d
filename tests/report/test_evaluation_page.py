import base64
import io
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.pages import HOSTILE, Page
from support.pictures import write
from support.toy_models import colour_model

import falconet
from falconet.evaluation.records import ClassScore, Confusion, Epoch, Evaluation, Mistake
from falconet.report import charts
from falconet.report.evaluation_page import confusion_matrix, write_evaluation_page


def test_the_page_shows_the_record_and_the_mistaken_photo(tmp_path):
    for name, colour in {"red/1": "red", "red/2": "blue", "blue/3": "blue"}.items():
        write(tmp_path / f"data/{name}.png", colour)
    result = falconet.evaluate(colour_model(), tmp_path / "data", report=tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert {f"{result.top1:.1%}", "red → blue: 1 of 2", "blue → blue: 1 of 1"} <= set(page.texts)
    (address,) = [value for key, value in page.attributes if key == "src"]
    picture = Image.open(io.BytesIO(base64.b64decode(address.split(",")[1])))
    assert picture.getpixel((5, 5)) == pytest.approx((0, 0, 255), abs=3)
    assert not re.search(r"url\(|@import|https?:|<script", page.source)


@pytest.mark.parametrize("average", [None, 0.5])
def test_names_stay_text(tmp_path, average):
    def page(name):
        result = Evaluation(
            *(name, "int8", name, 2, 0.5, 1.0, average),
            classes=(
                ClassScore(name, 2, 0, 0, None, 0.0, average),
                ClassScore("b", 0, 2, 0, 0, None),
            ),
            confusions=() if average else (Confusion(name, "b", 2),),
            mistakes=(Mistake(name, (name,), (name, "b"), 0.9),),
        )
        epochs = [Epoch(1, 1.0, 1.0, 0.5, 0.1, 1.0)]
        path = tmp_path / "r.html"
        write_evaluation_page(
            path, name, result, epochs=epochs, score_name=name, facts={name: name}
        )
        return Page(path)

    plain, hostile = page("plain"), page(HOSTILE + "\udc80\u202e")
    assert hostile.tags == plain.tags
    assert [key for key, _ in hostile.attributes] == [key for key, _ in plain.attributes]
    assert HOSTILE + r"\udc80\u202e" in hostile.texts
    assert "\u202e" not in hostile.source


def test_a_thousand_classes_show_the_most_confused(tmp_path):
    labels = [f"class {index}" for index in range(1000)]
    cells = [Confusion(x, x, 9) for x in labels]
    cells += [Confusion(x, labels[at - 7], 1 + 5 * (at == 500)) for at, x in enumerate(labels)]
    classes = tuple(ClassScore(x, 10, 10, 9, 0.9, 0.9) for x in labels)
    result = Evaluation("m", "int8", None, 10005, 0.9, 1, None, classes, tuple(cells))
    matrix = confusion_matrix(result)
    assert (matrix.labels[:2], matrix.counts[0][:2]) == (["class 500", "class 493"], [9, 6])
    assert [sum(row) for row in matrix.counts[:-1]] == [15] + [10] * 23
    write_evaluation_page(tmp_path / "r.html", "m", result)
    assert set(labels) <= set(Page(tmp_path / "r.html").texts)
    assert (tmp_path / "r.html").stat().st_size < 600_000


def test_curves_alone_leave_out_what_is_not_a_number(tmp_path):
    epochs = [Epoch(1, 2.0, 1.5, 0.5, 0.01, 3.0), Epoch(2, math.nan, math.inf, 0.75, 0.001, 3.0)]
    write_evaluation_page(tmp_path / "r.html", "m", None, epochs=epochs, best_epoch=1)
    page = Page(tmp_path / "r.html")
    points = [text for text in page.texts if re.match(r"epoch \d", text)]
    assert points == ["epoch 1: 2.0000", "epoch 1: 1.5000", "epoch 1: 50.0%", "epoch 2: 75.0%"]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.booleans())
def test_curves_stay_inside_their_plot(values, is_score):
    epochs = [Epoch(at, 0, 0, value, 0, 0) for at, value in enumerate(values, 1)]
    ticks = charts.curve_ticks(epochs, ["validation_score"], is_score)
    assert 0 <= ticks[0] < ticks[-1] <= 1 + 1e-9
    for point in charts.curve(epochs, "validation_score", ticks):
        assert 0 < point.x < 1
        assert -1e-6 <= point.y <= 1 + 1e-6
