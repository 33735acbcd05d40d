"""Label files as tools really write them: each gives the right boxes, or says what is wrong."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.box_data import CAT, DOG, coco, coco_document, objects, photo, text, voc, yolo
from support.pictures import encode, write

import falconet
from falconet.data import box_training_data, read_box_split
from falconet.errors import FalconetError
from falconet.vision.images import read_pixels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def root(tmp_path):
    photo(tmp_path / "a.jpg")
    return tmp_path


def only(data):
    (sample,) = read_box_split(data).samples
    return sample


@pytest.mark.parametrize(
    "size", [None, (0, 0), ("", ""), (80.0, 60.0), (60, 80), (1, 1), (640, 60)]
)
def test_voc_with_fractional_corners_and_any_size(size, root):
    voc(root / "a.xml", [("cat", 8.25, "6,5", " 40.0 ", "3e1")], size)
    assert (objects(only(root)), only(root).size) == ([("cat", 8.25, 6.5, 40, 30)], (60, 80))


def test_voc_parts_are_not_objects_and_difficult_is_kept(root):
    file = voc(root / "a.xml", [CAT, DOG], difficult=[1])
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    text(file, "\ufeff" + file.read_text().replace("<object>", "<object>" + hand))
    assert (objects(only(root)), only(root).difficult.tolist()) == ([CAT, DOG], [False, True])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmax>40", "<xmax>nan", "a.xml, line 5: xmax is 'nan', but must be a number"),
        ("<ymin>6</ymin>", "", "a.xml, line 5: ymin is missing"),
        ("<name>cat", "<name>", "a.xml, line 4: this object has no <name>"),
        ("</object>", "", "a.xml, line 6: .* mismatched tag"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY b "cc">]><annotation>', "declares an entity"),
        ("</annotation>", " " * 5_000_000, "over 5 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_voc_errors(old, new, message, root):
    file = voc(root / "a.xml")
    text(file, file.read_text().replace(old, new))
    with pytest.raises(FalconetError, match=message):
        only(root)


def test_boxes_are_clipped_ordered_dropped_and_counted(root):
    flat, outside = ("cat", 5, 5, 5, 20), ("ghost", 90, 5, 99, 20)
    voc(root / "a.xml", [("cat", -3, 6, 40, 70), flat, outside, ("dog", 60, 45, 20, 15), DOG])
    assert objects(only(root)) == [("cat", 0, 6, 40, 60), DOG, DOG]
    result = falconet.check(root)
    faults = (result.faults.dropped, result.faults.clipped, result.faults.reversed)
    assert [each.count for each in (*faults, result.faults.repeated)] == [2, 1, 1, 1]
    assert result.classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("box", "size"),
    [(("cat", 80, 60, 400, 300), (800, 600)), (("cat", 0.1, 0.1, 0.5, 0.5), (80, 60))],
)
def test_boxes_of_a_resized_photo_or_in_fractions_land_on_the_object(box, size, root):
    voc(root / "a.xml", [box], size)
    assert objects(only(root)) == [CAT]


def test_coco_ids_with_gaps_crowds_and_outlines(tmp_path):
    categories = (("dog", 90), ("ant", 0), ("cat", 7), ("unused", 3))
    photos = {f"{at}.jpg": [CAT, DOG, ("ant", 1, 1, 9, 9)] for at in range(3)}
    document = coco_document(photos, categories)
    document["annotations"][0] |= {"iscrowd": 1, "area": 5, "segmentation": {"counts": "a"}}
    document["annotations"][1] |= {"bbox": [], "segmentation": [[20, 20, 60, 15, 30, 45]]}
    for name in photos:
        photo(tmp_path / name)
    document["annotations"][2] |= {"iscrowd": 0.0, "category_id": 0.0}
    write(tmp_path / "labels.json", json.dumps(document).encode("utf-16"))
    data = box_training_data(tmp_path / "labels.json")
    assert (data.classes, data.class_ids) == (("ant", "cat", "dog"), ("0", "7", "90"))
    first, second, _ = read_box_split(tmp_path / "labels.json").samples
    assert objects(first) == photos["0.jpg"]
    assert (first.crowd.tolist(), first.area.tolist()) == ([True, False, False], [5, 1200, 64])
    assert (first.image_id, second.image_id) == (0, 10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 8}, "annotation 1: category_id 8 is no named category"),
        ({"image_id": 5}, "annotation 1: image_id 5 is not among the images"),
        ({"bbox": [1, 2, 3]}, "annotation 1: bbox must be four numbers"),
        ({"bbox": "big"}, r"is not COCO JSON: .*annotations\[0\].bbox"),
        ({"bbox": ["inf", 0, 1, 1]}, "a box of a.jpg is not finite"),
    ],
)
def test_coco_errors(change, message, root):
    document = coco_document({"a.jpg": [CAT]})
    document["annotations"][0] |= change
    text(root / "labels.json", json.dumps(document))
    with pytest.raises(FalconetError, match=f"labels.json.*{message}"):
        only(root)


def test_an_oversized_file_is_refused_unread(root):
    with (root / "labels.json").open("wb") as file:
        file.truncate(1_000_000_001)
    with pytest.raises(FalconetError, match="over 1,000 MB"):
        only(root / "labels.json")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1 0.5 0.5 1.0004 0.5", ("dog", 0, 15, 80, 45)),
        ("0 0.1 0.2 0.5 0.1 0.3 0.5", CAT),
        ("\ufeff1.0\t0,5\t0,500\t5e-1\t.5 \r\n\r\n", DOG),
        ("1,0.5,0.5,0.5,0.5", DOG),
    ],
)
def test_yolo_rows(row, expected, root):
    text(root / "classes.txt", "cat\r\ndog\r\n")
    text(root / "a.txt", row)
    assert objects(only(root)) == [expected]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 320 20 10 10", "x centre is 320, but YOLO boxes are fractions of the image"),
        ("2 0.5 0.5 0.1 0.1", "class 2 is unknown: .*classes.txt has no name for it among its 2"),
        ("cat 0.5 0.5 0.1 0.1", "the class is 'cat'"),
        ("0 0.5 0.5 0.1 0.1 0.9", "expected a class and then 4 numbers"),
    ],
)
def test_yolo_errors(row, message, root):
    text(root / "classes.txt", "cat\ndog\n")
    text(root / "a.txt", f"0 0.5 0.5 0.1 0.1\n\n{row}\n")
    with pytest.raises(FalconetError, match=f"a.txt, line 3: {message}"):
        only(root)


def test_yolo_names_stay_text_and_keypoints_are_passed_over(root):
    text(root / "data.yaml", "train: .\rkpt_shape: [1, 2]\rnames: [no, 007]\n")
    text(root / "a.txt", "0 0.3 0.3 0.4 0.4 0.9 0.9\n1 0.5 0.5 0.5 0.5 0 0\n")
    assert objects(only(root)) == [("no", *CAT[1:]), ("007", *DOG[1:])]


def test_yolo_without_names_goes_by_numbers(root):
    yolo(root / "a.txt", [DOG])
    with pytest.warns(UserWarning, match="go by their numbers"):
        split = read_box_split(root)
    assert (split.samples[0].labels, split.categories) == (("1",), {"1": 1})


def test_a_table_from_a_spreadsheet(root):
    rows = (
        "My boxes\r\n\r\nFile Name;Class;XMin;YMin;XMax;YMax\r\nA.png;cat;8,0;6;40;30\r\nTotal;;8"
    )
    assert objects(only(text(root / "boxes.csv", "\ufeff" + rows))) == [CAT]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,cat,1,2,,4", "xmax is missing"),
        ("a.jpg,,1,2,3,4", "there is a box but no class"),
        ('a.jpg,cat,1,2,"1,024",4', "xmax is 1,024, whose comma"),
    ],
)
def test_table_errors(row, message, root):
    text(root / "boxes.csv", f"filename,class,xmin,ymin,xmax,ymax\n{row}")
    with pytest.raises(FalconetError, match=f"boxes.csv, line 2: {message}"):
        only(root)


def rotated(path, orientation, kind="JPEG"):
    """Stored 80 by 60, with a white object where CAT is."""
    pixels = np.zeros((60, 80, 3), np.uint8)
    pixels[6:30, 8:40] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright = read_pixels(write(path, encode(pixels, kind, exif=exif)))
    rows, columns = np.nonzero(upright[..., 0] > 128)
    box = ("cat", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    return box, upright.shape[1::-1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_land_on_the_object_in_whichever_frame_they_were_drawn(orientation, kind, tmp_path):
    box, size = rotated(tmp_path / "a.jpg", orientation, kind)
    doubled = ("cat", *(2 * x for x in CAT[1:]))
    for drawn, frame in ((box, size), (CAT, (80, 60)), (doubled, (160, 120))):
        voc(tmp_path / "a.xml", [drawn], frame)
        assert (objects(only(tmp_path)), only(tmp_path).size) == ([box], (80, 60))
        faults = falconet.check(tmp_path).faults
        assert (faults.turned.count, faults.unsure_rotation.count) == (drawn != box, 0)


@pytest.mark.parametrize(
    ("orientation", "label"),
    [
        (3, lambda root: coco(root / "labels.json", {"a.jpg": [CAT]})),
        (6, lambda root: voc(root / "a.xml", size=None)),
        (6, lambda root: yolo(root / "a.txt")),
    ],
)
def test_check_says_when_the_frame_cannot_be_told(orientation, label, tmp_path):
    rotated(tmp_path / "a.jpg", orientation)
    label(tmp_path)
    result = falconet.check(tmp_path)
    assert result.faults.unsure_rotation.photos == (str(tmp_path / "a.jpg"),)
    assert any("EXIF rotation" in each for each in result.warnings)
