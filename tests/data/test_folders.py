import os

import pytest
from support.pictures import write

from falconet.data import Sample, calibration_samples, read_split
from falconet.errors import FalconetError


@pytest.fixture
def data(tmp_path):
    def make(*names):
        for name in names:
            write(tmp_path / "data" / name, b"")
        return tmp_path / "data"

    return make


def brief(samples):
    return [(sample.path.stem, sample.label) for sample in samples]


def test_class_folders_without_splits(data):
    root = data(
        "dog/2.jpg", "cat/1.JPG", "cat/more/3.png", "cat/.4.jpg", "__MACOSX/cat/5.jpg", "a.md"
    )
    split = read_split(root)
    assert split.name is None
    assert split.samples[0] == Sample(root / "cat/1.JPG", "cat")
    assert brief(split.samples) == [("1", "cat"), ("3", "cat"), ("2", "dog")]
    assert calibration_samples(root) == split.samples


def test_unlabelled_folders_globs_and_files_give_the_same_records(data):
    root = data("1.jpg", "2.png")
    expected = (Sample(root / "1.jpg"), Sample(root / "2.png"))
    assert read_split(root).samples == calibration_samples(root) == expected
    assert calibration_samples(root / "*") == expected
    assert calibration_samples(root / "1.jpg") == expected[:1]


@pytest.mark.parametrize("name", ["val", "valid", "validation", "Validation"])
@pytest.mark.parametrize("wrapper", ["", "unzipped/"])
def test_splits(data, name, wrapper):
    root = data(*(wrapper + each for each in ("train/a/1.jpg", f"{name}/c/2.jpg", "test/a/3.jpg")))
    for asked in (None, "val", "validation"):
        assert read_split(root, asked).name == name
        assert brief(read_split(root, asked).samples) == [("2", "c")]
    assert brief(read_split(root, "test").samples) == [("3", "a")]
    assert sorted(brief(calibration_samples(root))) == [("1", "a"), ("2", "c")]


def test_without_validation_the_test_split_is_scored(data):
    assert read_split(data("train/a/1.jpg", "test/a/2.jpg")).name == "test"


@pytest.mark.parametrize("names", [("train", "truck"), ("invalid", "valid")])
def test_a_class_may_be_named_like_a_split(data, names):
    split = read_split(data(*(f"{name}/1.jpg" for name in names)))
    assert (split.name, tuple(sample.label for sample in split.samples)) == (None, names)


@pytest.mark.parametrize(
    "names",
    [
        ("train/ok.jpg", "Test/no.jpg"),
        ("images/train/ok.jpg", "images/test/no.jpg", "labels/train/ok.txt"),
        ("photos/ok.jpg", "testing/no.jpg"),
        ("ok.jpg", "test/no.jpg"),
        ("photos/a/ok.jpg", "test/a/no.jpg"),
    ],
)
def test_calibration_never_sees_a_test_split(data, names):
    assert [sample.path.stem for sample in calibration_samples(data(*names))] == ["ok"]


def test_a_test_folder_is_read_only_when_named_itself(data):
    root = data("test/a/1.jpg")
    assert brief(calibration_samples(root / "test")) == [("1", "a")]
    with pytest.raises(FalconetError, match="no images outside the test split"):
        calibration_samples(root)


@pytest.mark.parametrize(
    ("names", "split", "message"),
    [
        (["notes.txt"], None, "no images in this folder"),
        (["a/1.jpg"], "test", "no split named 'test': it has no splits"),
        (["train/a/1.jpg", "val/a/1.jpg"], "dev", "no split named 'dev': it has train, val"),
        (["val/a/1.jpg", "valid/a/1.jpg"], None, "both val and valid"),
        ([], None, "no such folder"),
    ],
)
def test_mistakes_are_named(data, names, split, message):
    with pytest.raises(FalconetError, match=message):
        read_split(data(*names), split)


def test_a_tilde_is_home_and_an_empty_name_is_nowhere(data, monkeypatch):
    root = data("a/1.jpg")
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.chdir(root)
    assert read_split("~").samples == calibration_samples("~") == (Sample(root / "a/1.jpg", "a"),)
    for read in (read_split, calibration_samples):
        with pytest.raises(FalconetError, match="an empty name"):
            read("")


def test_a_locked_class_folder_is_kept_so_that_reading_names_it(data, monkeypatch):
    root, scandir = data("a/1.jpg", "b/2.jpg"), os.scandir

    def locked(folder):
        if folder == root / "b":
            raise PermissionError
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", locked)
    assert read_split(root).samples == (Sample(root / "a/1.jpg", "a"), Sample(root / "b", "b"))


def test_public_data_sets(shared_data):
    clothing = shared_data / "clothing"
    sizes = [len(read_split(clothing, name).samples) for name in ("train", "val", "test")]
    assert sizes == [3068, 341, 372]
    assert len(calibration_samples(clothing)) == 3068 + 341
    assert len({sample.label for sample in read_split(shared_data / "imagenet").samples}) == 311
