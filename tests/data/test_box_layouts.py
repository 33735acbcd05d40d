"""Where labelled boxes are found, which photos they belong to, and which split those are in."""

import sys

import numpy as np
import pytest
from support.box_data import CAT, DOG, coco, objects, photo, table, text, voc, yolo

import falconet
from falconet.data import (
    box_training_data,
    calibration_samples,
    holds_boxes,
    read_box_split,
    read_split,
    training_data,
)
from falconet.errors import FalconetError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPLITS = {
    "train": {"a": [CAT, DOG], "b": [DOG], "empty": []},
    "val": {"c": [CAT]},
    "test": {"d": [DOG, CAT]},
}
ROWS = [(split, name, boxes) for split, each in SPLITS.items() for name, boxes in each.items()]


def named(split, prefix=""):
    return {f"{prefix}{name}.jpg": boxes for name, boxes in SPLITS[split].items()}


def photos(root, folder):
    for split, name, _ in ROWS:
        photo(root / folder.format(split) / f"{name}.jpg")


def voc_sets(root, lists=("train", "val", "test", "trainval")):
    photos(root, "JPEGImages")
    for _, name, boxes in ROWS:
        voc(root / "Annotations" / f"{name}.xml", boxes)
        photo(root / "SegmentationClass" / f"{name}.png")
    members = {**SPLITS, "trainval": SPLITS["train"] | SPLITS["val"]}
    for each in lists:
        text(root / "ImageSets/Main" / f"{each}.txt", "\r\n".join(members[each]))
    text(root / "ImageSets/Main/cat_train.txt", "a  1\nb -1\n")


def voc_beside(root):
    photos(root, "{}")
    for split, name, boxes in ROWS:
        voc(root / split / f"{name}.xml", boxes, filename="d.jpg")


def voc_apart(root):
    photos(root, "images/{}")
    for split, name, boxes in ROWS:
        voc(root / "xml" / split / f"{name}.xml", boxes)


def coco_official(root):
    photos(root, "{}2017")
    for split in SPLITS:
        coco(root / f"annotations/instances_{split}2017.json", named(split))
        coco(root / f"annotations/person_keypoints_{split}2017.json", {})


def coco_roboflow(root):
    photos(root, "{}")
    for split in SPLITS:
        categories = (("cat", 0), ("cat", 1), ("dog", 2))
        coco(root / split / "_annotations.coco.json", named(split), categories=categories)


def coco_one_file(root):
    photos(root, "images/{}")
    everything = {k: v for x in SPLITS for k, v in named(x, f"D:\\old\\images\\{x}\\").items()}
    coco(root / "labels.json", everything)


def ultralytics(root, description="path: /home/ann/set\ntrain: images/train\nval: images/val\n"):
    photos(root, "images/{}")
    for split, name, boxes in ROWS:
        if boxes:
            yolo(root / "labels" / split / f"{name}.txt", boxes)
    text(root / "data.yaml", description + "names:\n  0: cat\n  1: dog\n")


def yolo_roboflow(root):
    photos(root, "{}/images")
    for split, name, boxes in ROWS:
        yolo(root / split / "labels" / f"{name}.txt", boxes)
    entries = "".join(f"{split}: ../{split}/images\n" for split in SPLITS)
    text(root / "data.yaml", entries + "nc: 2\nnames: ['cat', 'dog']\n")
    text(root / "README.roboflow.txt", "pets - v1\n")
    photo(root.parent / "train/images/other.jpg")


def darknet(root):
    photos(root, "obj")
    for _, name, boxes in ROWS:
        yolo(root / "obj" / f"{name}.txt", boxes)
    for split in SPLITS:
        text(root / f"{split}.txt", "\n".join(named(split, "data/obj/")))
    text(root / "obj.names", "cat\ndog\n")
    text(root / "obj.data", "train = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names")


def labelimg(root):
    photos(root, "{}")
    for split, name, boxes in ROWS:
        yolo(root / split / f"{name}.txt", boxes)
        text(root / split / "classes.txt", "cat\ndog")


def tables(root):
    photos(root, "images")
    for split in SPLITS:
        table(root / f"data/{split}_labels.csv", named(split))
    table(root / "data/all_labels.csv", {k: v for x in SPLITS for k, v in named(x).items()})


def tables_and_plain_voc(root):
    tables(root)
    for _, name, boxes in ROWS:
        voc(root / "annotations" / f"{name}.xml", boxes)


def split_column(root):
    photos(root, "")
    rows = [
        ";".join(map(str, (split, f"{name}.jpg", *box)))
        for split, name, boxes in ROWS
        for box in boxes or [[""] * 5]
    ]
    text(root / "boxes.csv", "\n".join(["Split;Image;Label;X Min;Y Min;X Max;Y Max", *rows]))


LAYOUTS = {
    **{
        each.__name__: each
        for each in (
            *(voc_sets, voc_beside, voc_apart, coco_official, coco_roboflow, coco_one_file),
            *(ultralytics, yolo_roboflow, darknet, labelimg),
            *(tables, tables_and_plain_voc, split_column),
        )
    },
    "trainval less val": lambda root: voc_sets(root, ("trainval", "val", "test")),
    "trainval less train": lambda root: voc_sets(root, ("trainval", "train", "test")),
    "devkit": lambda root: voc_sets(root / "VOCdevkit/VOC2007"),
    "windows yaml": lambda root: ultralytics(
        root, "train: C:\\Users\\Ann\\set\\images\\train\nval: [C:\\set\\images\\val]\ntest:\n"
    ),
    "yaml with all images to train": lambda root: ultralytics(root, "train: images\n"),
}


def contents(samples):
    return {sample.path.stem: objects(sample) for sample in samples}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_splits_and_boxes(layout, tmp_path):
    root = tmp_path / "test" / "set"  # Folders above the data set say nothing of splits.
    LAYOUTS[layout](root)
    before = sorted(root.rglob("*"))
    assert holds_boxes(root)
    for split, expected in SPLITS.items():
        assert contents(read_box_split(root, split).samples) == expected
    data = box_training_data(root)
    assert (contents(data.train), contents(data.validation)) == (SPLITS["train"], SPLITS["val"])
    assert data.classes == ("cat", "dog")
    assert {x.path.stem for x in calibration_samples(root, "detect")} == {"a", "b", "c", "empty"}
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        (voc_sets, "ImageSets/Main/test.txt"),
        (coco_official, "annotations/instances_test2017.json"),
        (coco_roboflow, "test/_annotations.coco.json"),
        (yolo_roboflow, "test"),
        (ultralytics, "labels/test"),
        (darknet, "test.txt"),
        (tables, "data/test_labels.csv"),
        (voc_beside, "test/d.xml"),
    ],
)
def test_a_part_can_be_given_alone(layout, file, tmp_path, monkeypatch):
    layout(tmp_path / "set")
    assert contents(read_box_split(tmp_path / "set" / file).samples) == SPLITS["test"]
    monkeypatch.chdir((tmp_path / "set" / file).parent)
    assert contents(read_box_split(file.rpartition("/")[2]).samples) == SPLITS["test"]


@pytest.mark.parametrize("layout", [voc_sets, coco_roboflow, yolo_roboflow, tables])
def test_training_opens_no_test_photo(layout, tmp_path):
    layout(tmp_path / "set")
    opened, listening = [], True
    sys.addaudithook(lambda name, args: listening and name == "open" and opened.append(args[0]))
    box_training_data(tmp_path / "set")
    listening = False
    names = {str(path).rpartition("/")[2] for path in opened}
    assert "a.jpg" in names
    assert "d.jpg" not in names


def test_broken_test_labels_stop_eval_but_not_training(tmp_path):
    coco_roboflow(tmp_path)
    text(tmp_path / "test/_annotations.coco.json", '{"images": [],\n"categories": [,')
    assert len(box_training_data(tmp_path).train) == 3
    with pytest.raises(FalconetError, match=r"_annotations.coco.json, line 2: broken JSON"):
        read_box_split(tmp_path, "test")


def test_a_test_file_is_not_trained_on(tmp_path):
    tables(tmp_path)
    with pytest.raises(FalconetError, match="is a test split"):
        box_training_data(tmp_path / "data/test_labels.csv")


def test_a_photo_in_two_lists_stays_held_out(tmp_path):
    voc_sets(tmp_path)
    text(tmp_path / "ImageSets/Main/train.txt", "a\nb\nc\nd\n")
    with pytest.warns(UserWarning, match="left out of train: 2"):
        assert set(contents(box_training_data(tmp_path).train)) == {"a", "b"}


def test_validating_on_the_training_folder_holds_photos_out_instead(tmp_path):
    for number in range(8):
        photo(tmp_path / f"images/{number}.jpg")
        yolo(tmp_path / f"labels/{number}.txt")
    description = text(tmp_path / "data.yaml", "train: images\nval: images\nnames: [cat, dog]")
    data = box_training_data(description)
    assert (len(data.train), len(data.validation)) == (7, 1)
    assert contents(read_box_split(tmp_path, "val").samples) == contents(data.validation)
    assert (data.classes, data.class_ids) == (("cat",), ("0",))


def test_splits_that_number_their_photos_alike_stay_apart(tmp_path):
    for split, box in (("train", CAT), ("val", DOG)):
        photo(tmp_path / f"images/{split}/1.jpg")
        voc(tmp_path / f"labels/{split}/1.xml", [box])
    voc(tmp_path / "labels/train/2.xml")
    photo(tmp_path / "images/val/2.jpg")
    result = falconet.check(tmp_path)
    assert [split.classes for split in result.splits] == [{"cat": 1}, {"dog": 1}]
    assert [x.labels for x in result.labels_without_photos] == [f"{tmp_path}/labels/train/2.xml"]
    assert result.photos_without_labels == (f"{tmp_path}/images/val/2.jpg",)
    assert not result.unreadable


def test_the_name_inside_counts_only_for_a_photo_that_has_no_file_of_its_own(tmp_path):
    for name in ("a", "b"):
        photo(tmp_path / f"{name}.jpg")
    voc(tmp_path / "a.xml", [CAT], filename="b.jpg")
    voc(tmp_path / "renamed.xml", [DOG], filename="B.PNG")
    voc(tmp_path / "stale.xml", [CAT, CAT], filename="a.jpg")
    assert contents(read_box_split(tmp_path).samples) == {"a": [CAT], "b": [DOG]}


def test_rival_labels_are_refused_and_a_choice_of_format_is_said(tmp_path):
    photo(tmp_path / "images/a.jpg")
    for name in ("one", "two"):
        coco(tmp_path / f"{name}.json", {"a.jpg": [CAT]})
    with pytest.raises(FalconetError, match=r"both .*one.json and .*two.json: give the one to use"):
        read_box_split(tmp_path)
    voc(tmp_path / "first/a.xml", [DOG])
    with pytest.warns(UserWarning, match="reading the Pascal VOC in .*, and not the COCO"):
        assert contents(read_box_split(tmp_path).samples) == {"a": [DOG]}
    voc(tmp_path / "second/a.xml", [CAT])
    with pytest.raises(FalconetError, match=r"both .*first/a.xml and .*second/a.xml"):
        read_box_split(tmp_path)


def test_labels_whose_photos_are_nowhere(tmp_path):
    with pytest.raises(FalconetError, match=r"none of its photos was found, such as a\.jpg"):
        read_box_split(coco(tmp_path / "deep/er/still/labels.json", {"a.jpg": [CAT]}))


def test_the_wrong_kind_of_data_is_named(tmp_path):
    coco_official(tmp_path / "boxes")
    for name in ("cat/1", "cat/2", "dog/1", "dog/2"):
        photo(tmp_path / f"classes/{name}.jpg")
        text(tmp_path / f"classes/{name}.txt", "a caption of five words")
    assert not holds_boxes(tmp_path / "classes")
    with pytest.raises(FalconetError, match="has no labelled boxes"):
        box_training_data(tmp_path / "classes")
    with pytest.raises(FalconetError, match="holds labelled boxes, which are for a detector"):
        training_data(tmp_path / "boxes")
    for_a_teacher = training_data(tmp_path / "boxes", labelled=None)
    assert (len(for_a_teacher.train), for_a_teacher.classes) == (3, ())


def test_class_folders_with_boxes_serve_both_tasks(tmp_path):
    for name in ("good/1", "good/2", "bad/1", "bad/2"):
        photo(tmp_path / f"{name}.jpg")
        voc(tmp_path / f"{name}.xml", [CAT] * name.startswith("bad"))
    assert training_data(tmp_path).classes == ("bad", "good")
    assert [x.label for x in read_split(tmp_path).samples] == ["bad", "bad", "good", "good"]
    assert box_training_data(tmp_path).classes == ("cat",)
    assert "--task detect" in falconet.check(tmp_path).warnings[-1]
    assert falconet.check(tmp_path, task="detect").boxes == 2


def test_numbers_beside_plain_photos_do_not_stop_calibration(tmp_path):
    photos = [photo(tmp_path / f"{name}.jpg") for name in "ab"]
    for name in ("poses.txt", "a.txt"):
        text(tmp_path / name, "17 300 200 5 6")
        assert [x.path for x in calibration_samples(tmp_path, "classify")] == photos


@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_yolo_among_other_files(given, tmp_path):
    ultralytics(tmp_path)
    photo(tmp_path / "images/train/backgrounds/sky.jpg")
    yolo(tmp_path / "labels/train/lost.txt")
    text(tmp_path / "labels/train/notes.txt", "still to do: the rest")
    text(tmp_path / "runs/val/predictions.json", '[{"file_name": "a", "bbox": [], "score": 1}]')
    yolo(tmp_path / "runs/predict/labels/a.txt", [DOG])
    data = box_training_data(tmp_path / given)
    assert contents(data.train) == SPLITS["train"] | {"sky": []}
    assert [x.labels for x in data.check.labels_without_photos] == [
        f"{tmp_path}/labels/train/lost.txt"
    ]


def test_a_description_may_be_kept_apart(tmp_path):
    ultralytics(tmp_path / "set")
    fields = f"path: {tmp_path}/set\ntrain: images/train\nval: images/val\nnames: [cat, dog]"
    data = box_training_data(text(tmp_path / "configs/pets.yaml", fields))
    assert (contents(data.train), contents(data.validation)) == (SPLITS["train"], SPLITS["val"])


def test_labels_that_no_list_names_are_left_out(tmp_path):
    voc_sets(tmp_path, ("train", "val"))
    result = falconet.check(tmp_path)
    assert (result.images, result.photos_without_labels) == (4, ())
    assert "photos that no split lists are left out: 1" in result.warnings[0]


def test_the_fingerprint_follows_boxes_but_not_the_folder(tmp_path):
    voc_sets(tmp_path / "one")
    first = box_training_data(tmp_path / "one").fingerprint
    moved = (tmp_path / "one").rename(tmp_path / "two")
    assert box_training_data(moved).fingerprint == first
    voc(moved / "Annotations/b.xml", [("dog", 20, 15, 60, 46)])
    assert box_training_data(moved).fingerprint != first


def test_voc100_gives_the_same_boxes_in_every_format(shared_data):
    def boxes(name):
        samples = read_box_split(shared_data / "voc100/gts" / name).samples
        return [(x.path.name, *each) for x in samples for each in sorted(objects(x))]

    expected = boxes("pascalvoc_format")
    assert len(expected) == 273
    for name in ("coco_format_v1", "coco_format_v2/instances_v2.json", "yolo_format"):
        assert boxes(name) == expected


@pytest.mark.parametrize("name", ["raccoon", "raccoon/data/train_labels.csv"])
def test_raccoon_keeps_its_test_photos_out(name, shared_data):
    data = box_training_data(shared_data / name)
    test = read_box_split(shared_data / "raccoon", "test").samples
    used = {x.path.name for x in data.train + data.validation}
    assert (len(used), len(data.validation), len(test)) == (160, 24, 40)
    assert used.isdisjoint(x.path.name for x in test)


def test_bccd(shared_data):
    result = falconet.check(shared_data / "bccd")
    assert [split.images for split in result.splits] == [205, 87, 72]
    assert (result.faults.dropped.count, result.boxes) == (2, 4886)
    assert np.all([size.smallest > 0 for size in result.sizes])
