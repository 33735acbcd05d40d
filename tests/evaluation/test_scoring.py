import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from support.pictures import encode, scene, write
from support.toy_models import PREPROCESSING, colour_model, layout_model

import falconet
from falconet.evaluation.average_precision import average_precision
from falconet.graph import ops
from falconet.runtime.model import is_multi_label

NAMES = tuple("abcdefghijklmnop")


def attribute_model(last=ops.Activate(falconet.SIGMOID)):  # noqa: B008
    net = falconet.Builder((3, 16, 16), seed=1)
    x = net.apply(last, net.linear(net.conv(net.input, 8, 3, stride=2), len(NAMES)))
    return falconet.ModelSpec("attributes", net.build(x), PREPROCESSING, labels=NAMES)


@pytest.fixture(scope="module")
def model():
    return falconet.load(attribute_model())


@pytest.fixture
def photos(tmp_path):
    return [write(tmp_path / f"{seed:02}.png", encode(scene(seed=seed))) for seed in range(40)]


def write_table(photos, columns, cells):
    rows = [["file", *columns], *([x.name, *row] for x, row in zip(photos, cells, strict=True))]
    text = "\n".join(",".join(map(str, row)) for row in rows)
    return write(photos[0].with_name("labels.csv"), text.encode())


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30))
def test_average_precision_matches_scikit_learn_even_with_ties(items):
    scores, truth = zip(*items, strict=True)
    expected = pytest.approx(metrics.average_precision_score(truth, scores)) if any(truth) else None
    assert average_precision(scores, truth) == expected


def test_attributes_are_scored_by_name_as_scikit_learn_does(model, photos):
    columns = [9, 2, 15, 4]
    truth = np.random.default_rng(0).integers(0, 2, (len(photos), len(columns)))
    result = falconet.evaluate(model, write_table(photos, [NAMES[x] for x in columns], truth))
    scores = np.concatenate([model.run(model.preprocess(x))[0] for x in photos])[:, columns]
    assert result.map == pytest.approx(metrics.average_precision_score(truth, scores))
    expected = metrics.precision_recall_fscore_support(truth, scores >= 0.5, zero_division=0)
    found = {x.label: (x.precision or 0, x.recall, x.images) for x in result.classes}
    assert list(found) == ["c", "e", "j", "p"]
    for column, precision, recall, _, images in zip(columns, *expected, strict=True):
        assert found[NAMES[column]] == pytest.approx((precision, recall, images))
    worst = np.abs(truth - scores).max(axis=1).argmax()
    assert result.mistakes[0].source == str(photos[worst])
    assert set(result.mistakes[0].actual) == {NAMES[x] for x in np.compress(truth[worst], columns)}


def test_a_label_that_the_model_lacks_is_named_and_left_out(model, photos):
    with pytest.warns(UserWarning, match="lacks them: 'zebra'"):
        result = falconet.evaluate(model, write_table(photos[:2], ["tags"], [["a;zebra"], ["a"]]))
    assert (result.images, result.map) == (2, 1)


def test_single_labels_are_scored_as_scikit_learn_does(photos):
    model = falconet.load(layout_model())
    truth = np.random.default_rng(0).choice(model.labels, len(photos)).tolist()
    result = falconet.evaluate(model, write_table(photos, ["label"], truth))
    answers = model(photos)
    said, labels = [x.label[0] for x in answers], [x.label for x in result.classes]
    cells = {(x.actual, x.predicted): x.images for x in result.confusions}
    matrix = [[cells.get((row, column), 0) for column in labels] for row in labels]
    assert matrix == metrics.confusion_matrix(truth, said).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, said, zero_division=0)
    assert [x.precision or 0 for x in result.classes] == pytest.approx(precision)
    assert [x.recall or 0 for x in result.classes] == pytest.approx(recall)
    assert result.top1 == metrics.accuracy_score(truth, said)
    wrong = [x for x, label in zip(answers, truth, strict=True) if x.label[0] != label]
    wrong.sort(key=lambda x: -x.confidence[0])
    assert [x.source for x in result.mistakes] == [x.source for x in wrong[:24]]


def test_an_answer_holds_every_label_that_applies(model, photos):
    counts = []
    for photo, answer in zip(photos, falconet.predict(model, photos), strict=True):
        scores = model.run(model.preprocess(photo))[0][0]
        counts.append(np.count_nonzero(scores >= 0.5))
        assert answer.confidence == pytest.approx(np.sort(scores)[::-1][: max(5, counts[-1])])
    assert max(counts) > 5
    assert len(model(photos[0], top=2)) == 2


def test_only_a_final_sigmoid_makes_a_model_multi_label(model):
    assert model.multi_label
    assert not is_multi_label(attribute_model(ops.Softmax()))
    assert not is_multi_label(colour_model())


@pytest.mark.filterwarnings("ignore:few photos")
def test_a_multi_label_model_quantises_from_its_table(model, photos, tmp_path):
    truth = [[int(x.label[0] == name) for name in NAMES] for x in model(photos)]
    table = write_table(photos, NAMES, truth)
    falconet.quantize(model, table, tmp_path / "q.falconet")
    small = falconet.load(tmp_path / "q.falconet")
    assert (small.precision, small.multi_label) == ("int8", True)
    before, after = (falconet.evaluate(each, table).map for each in (model, small))
    assert after == pytest.approx(before, abs=0.05)
