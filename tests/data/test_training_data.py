import warnings
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pictures import encode, scene, write

import falconet
from falconet.data import Sample, calibration_samples, read_split, training_data
from falconet.data.holdout import hold_out


def photo(seed, kind="JPEG", **options):
    return encode(scene(seed=seed), kind, **options)


@pytest.fixture
def data(tmp_path):
    seeds = iter(range(1000, 2000))

    def make(counts):
        for folder, count in counts.items():
            for index in range(count):
                write(tmp_path / folder / f"{index}.jpg", photo(next(seeds)))
        return tmp_path

    return make


def warned(data, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return training_data(data, **options), [str(each.message) for each in caught]


def test_the_made_split_is_stratified_and_the_one_that_eval_and_quantize_use(data):
    root = data({"a": 40, "b": 20, "c": 2, "d": 1})
    write(root / "a/broken.jpg", b"junk")
    found, _ = warned(root)
    readable = [x for x in read_split(root, "val").samples if x.path.stem != "broken"]
    assert list(found.validation) == readable
    held = Counter(x.label for x in read_split(root, "val").samples)
    assert held == {"a": 6, "b": 3, "c": 1}
    parts = {*read_split(root, "train").samples, *read_split(root, "val").samples}
    assert parts == set(calibration_samples(root)) == set(read_split(root).samples)
    assert {x.label for x in found.train} == set(found.classes) == set("abcd")


def test_folders_and_a_table_in_any_order_give_the_same_split(data):
    root = data({"photos/a": 10, "photos/b": 10})
    rows = [f"photos/{x}/{index}.jpg,{x}\n" for index in range(10) for x in "ba"]
    table = write(root / "labels.csv", ("file,label\n" + "".join(rows)).encode())
    folders, listed = training_data(root / "photos"), training_data(table)
    assert folders.validation == listed.validation
    assert folders.fingerprint == listed.fingerprint
    write(root / "photos/a/0.jpg", photo(0))
    assert training_data(table).fingerprint != listed.fingerprint


@given(st.lists(st.tuples(st.integers(0, 20), st.sets(st.sampled_from("abcd"))), max_size=50))
def test_copies_stay_together_and_every_label_is_trained_on(rows):
    samples = [Sample(Path(str(at)), attributes=tuple(x)) for at, (_, x) in enumerate(rows)]
    digests = {x.path: bytes([content]) for x, (content, _) in zip(samples, rows, strict=True)}
    train, validation = hold_out(samples, digests)
    assert Counter(train + validation) == Counter(samples)
    assert not {digests[x.path] for x in train} & {digests[x.path] for x in validation}
    assert {name for x in train for name in x.labels} == {name for _, x in rows for name in x}
    assert set(hold_out(samples[::-1], digests)[1]) == set(validation)


def test_classes_are_matched_by_name(data):
    root = data(
        {"train/a": 1, "train/b": 1, "train/polar bear": 1, "val/Polar_Bear": 1, "val/z": 1}
    )
    found, said = warned(root)
    assert found.classes == ("a", "b", "polar bear")
    assert [found.class_ids(x) for x in found.validation] == [(2,)]
    assert said == ["classes in val with no photo to train on: 'z'"]


def test_attributes_keep_their_columns_order(data):
    root = data({"img": 4})
    text = "file,z,never,a,split\n0.jpg,1,0,1,train\n1.jpg,0,0,0,train\n2.jpg,0,1,1,val\n"
    found, said = warned(write(root / "l.csv", text.encode()))
    assert (found.multi_label, found.classes) == (True, ("z", "a"))
    assert [found.class_ids(x) for x in found.train + found.validation] == [(0, 1), (), (1,)]
    assert "left out: 'never'" in said[0]


@pytest.mark.parametrize("rest", ["train/", ""])
def test_training_opens_no_test_photo_and_writes_nothing(data, monkeypatch, rest):
    root = data({f"{rest}a": 3, f"{rest}b": 3, "test/a": 2, f"{rest}a/test": 1})
    before = {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}
    opened, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *how: opened.append(path) or real(path, *how))
    with pytest.warns(UserWarning, match="inner test folder are not trained on: 1"):
        found = training_data(root)
    assert len(set(opened)) == len(found.train + found.validation) == 6
    assert not [path for path in opened if "test" in path.relative_to(root).parts]
    assert falconet.check(root).splits[-1].images == 3
    assert {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))} == before


@pytest.mark.parametrize(
    ("kind", "options"), [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {})]
)
def test_a_truncated_photo_is_named_and_skipped(data, kind, options):
    root, whole = data({"a": 3, "b": 3}), photo(0, kind, **options)
    write(root / "a/whole.jpg", whole), write(root / "a/cut.jpg", whole[: len(whole) * 9 // 10])
    found, said = warned(root)
    assert len(found.train + found.validation) == 7
    assert [line.split(":")[0] for line in said] == [f"skipped {root}/a/cut.jpg"]


@pytest.mark.parametrize("junk", range(4))
def test_a_class_keeps_its_one_readable_photo(data, junk):
    root = data({"a": 3, "b": 1})
    write(root / "b/bad.jpg", b"junk %d" % junk)
    assert "b" in {x.label for x in warned(root)[0].train}


def test_unlabelled_photos(data):
    root = data({"loose": 7})
    found = training_data(root / "loose", labelled=None)
    assert (found.classes, len(found.train), len(found.validation)) == ((), 6, 1)
    ignored = training_data(data({"b": 3}), labelled=False)
    assert {ignored.class_ids(x) for x in ignored.train + ignored.validation} == {()}


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "no images in this folder"),
        ({"a": 5}, "only one class, 'a'"),
        ({".": 5}, "has no labels"),
        ({"a": 1, "b": 1}, "no photo to validate on"),
        ({"test/a": 2, "test/b": 2}, "no images .* outside the test split"),
        ({"val/a": 2, "val/b": 2}, "nothing to train on"),
    ],
)
def test_data_that_cannot_be_trained_on(data, counts, message):
    with pytest.raises(falconet.FalconetError, match=message):
        training_data(data(counts))


def test_check_finds_each_fault(data):
    root = data({"train/a": 20, "train/b": 1, "valid/a": 1, "test/b": 1})
    for name in ("train/a/x.jpg", "test/a/y.jpg"):
        write(root / name, photo(1))
    for name in ("train/a/z.jpg", "train/b/z.jpg"):
        write(root / name, photo(2))
    for name in (
        "test/b/empty.jpg",
        "train/a/.hidden.jpg",
        "train/__MACOSX/a/1.jpg",
        "train/a/x.db",
    ):
        write(root / name, b"")
    result = falconet.check(root)
    assert {x.name: x.classes for x in result.splits} == {
        "train": {"a": 22, "b": 2},
        "valid": {"a": 1},
        "test": {"a": 1, "b": 1},
    }
    assert (result.images, result.imbalance, result.copies) == (27, 11, 2)
    assert [x.paths for x in result.duplicates] == [
        (f"{root}/train/a/x.jpg", f"{root}/test/a/y.jpg")
    ]
    assert [x.labels for x in result.conflicts] == [(("a",), ("b",))]
    assert [x.error for x in result.unreadable] == [f"{root}/test/b/empty.jpg: the file is empty"]
    assert len(result.warnings) == 3


def test_check_on_a_public_data_set(shared_data):
    result = falconet.check(shared_data / "clothing")
    assert [x.images for x in result.splits] == [3068, 341, 372]
    assert (len(result.classes), result.unreadable) == (10, ())
