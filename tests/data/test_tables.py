import pytest
from support.pictures import write

from falconet.data import calibration_samples, read_split
from falconet.errors import FalconetError

CLEAN = "filename,label\nimg/1.jpg,cat\nimg/2.jpg,polar bear\nimg/é.jpg,cat\n"
EXPECTED = {"img/1.jpg": "cat", "img/2.jpg": "polar bear", "img/é.jpg": "cat"}


@pytest.fixture
def table(tmp_path):
    def make(text, encoding="utf-8", name="labels.csv", photos=EXPECTED):
        for photo in photos:
            write(tmp_path / photo, photo.encode())
        return write(tmp_path / name, text.encode(encoding))

    return make


def labels(path, split=None):
    root = path if path.is_dir() else path.parent
    return {
        str(x.path.relative_to(root)): x.label if x.attributes is None else x.attributes
        for x in read_split(path, split).samples
    }


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffFILE;Label\r\nimg\\1.jpg;cat\r\n;\r\n\r\nimg\\2.jpg;polar bear\r\nimg\\é.jpg;cat",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My photos,\n,\nMade by,me\n" + CLEAN,
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", " , ").replace("polar bear", '"polar\xa0bear "'),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.removeprefix("filename,label\n"),
        CLEAN + CLEAN,
        CLEAN + "\nExported on Monday\n",
        CLEAN.replace("polar bear", '"polar\nbear"'),
        CLEAN.replace("filename,label", "Bild,Tier"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("img/", "C:\\Users\\me\\IMG\\").replace(".jpg", ".JPG"),
        CLEAN.replace("é", "e\u0301"),
        "id,breed\n001,cat\n2,polar bear\né,cat\n",
        ',Class,Notes,Image Path\n0,cat,,1.jpg\n1,polar bear,"a,\nb",2.jpg\n2,cat,,é.jpg\n',
        "file,label,class name\n1.jpg,0,cat\n2.jpg,1,polar bear\né.jpg,0,cat\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, text):
    assert labels(table(text)) == EXPECTED


def test_unicode_text_from_a_spreadsheet(table):
    assert labels(table(CLEAN.replace(",", "\t"), "utf-16")) == EXPECTED
    with pytest.raises(FalconetError, match="save it as 'CSV UTF-8'"):
        read_split(table(CLEAN, "cp1252"))


@pytest.mark.parametrize(
    "text",
    [
        "file,labels\n1.jpg,red;big\n2.jpg,big\né.jpg,\n",
        "file,label\n1.jpg,red | big\n2.jpg,big\né.jpg,\n",
        'file;label\n1.jpg;"red;big"\n2.jpg;big\né.jpg;\n',
        'file,label\n1.jpg,"red, big"\n2.jpg,big\né.jpg,\n',
        "file,label\n1.jpg,red,big\n2.jpg,big\né.jpg\n",
        "file,tags\n1.jpg,red big\n2.jpg,big\né.jpg,\n",
        "file,labels\n1.jpg,\"['red', 'big']\"\n2.jpg,['big']\né.jpg,[]\n",
        "file,Label 1,Label 2\n1.jpg,red,big\n2.jpg,big,\né.jpg,,\n",
        "file,red,big\n1.jpg,1,1\n2.jpg,0,1\né.jpg,0,0\n",
        "id,file,red,big\n0,1.jpg,1.00E+00,1\n1,2.jpg,-1,1\n2,é.jpg,-1,-1\n",
        "file;red;big\n1.jpg;TRUE;1,0\n2.jpg;FALSE;1,0\né.jpg;FALSE;0,0\n",
        "file,red,big\n1.jpg,x,X\n2.jpg,,x\né.jpg,,\n",
    ],
)
def test_several_labels(table, text):
    assert labels(table(text)) == {
        "img/1.jpg": ("red", "big"),
        "img/2.jpg": ("big",),
        "img/é.jpg": (),
    }


def test_what_might_be_a_slip_is_named(table):
    with pytest.warns(UserWarning, match="line 32: this row has several labels"):
        read_split(table("file,label\n" + "1.jpg,a\n" * 30 + "2.jpg,a;b\n"))
    with pytest.warns(UserWarning, match="its 0/1 columns, and not 'breed'"):
        assert read_split(table("file,breed,cropped\n1.jpg,pug,1\n")).columns == ("cropped",)


def test_a_row_for_each_label(table):
    with pytest.warns(UserWarning, match="read as multi-label.*'red' and 'big'"):
        found = labels(table("file,label\n1.jpg,red\n2.jpg,big\n1.jpg,big\n"))
    assert found == {"img/1.jpg": ("red", "big"), "img/2.jpg": ("big",)}


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("labels", ["golden retriever", "labrador retriever", "pug"]),
        ("labels", ["hot dog", "dog", "cat"]),
        ("label", ["tench, Tinca tinca", "hen", "cock"]),
        ("label", ["train", "valid", "truck"]),
        ("label", ["0", "1", "0"]),
    ],
)
def test_one_label_is_not_taken_for_something_else(table, heading, names):
    rows = "".join(f'{file},"{name}"\n' for file, name in zip(EXPECTED, names, strict=True))
    assert list(labels(table(f"file,{heading}\n{rows}")).values()) == names


def test_a_blank_row_among_zeros_is_unlabelled(table):
    found = labels(table("file,red,big\n1.jpg,1,0\n2.jpg,0,1\né.jpg,,\n"))
    assert list(found.values()) == [("red",), ("big",), None]


@pytest.mark.parametrize("heading", ["split", "Set", "whatever"])
def test_a_split_column(table, heading):
    path = table(f"file,{heading},label\n1.jpg,Train,a\n2.jpg,valid,b\né.jpg,TEST,a\n")
    for data in (path, path.parent):
        assert labels(data) == {"img/2.jpg": "b"}
        assert labels(data, "test") == {"img/é.jpg": "a"}
        assert [x.path.name for x in calibration_samples(data)] == ["1.jpg", "2.jpg"]


def test_split_folders_in_the_paths_are_splits(table):
    photos = ["train/1.jpg", "test/1.jpg"]
    path = table("file,label\ntrain/1.jpg,a\ntest/1.jpg,b\n", photos=photos)
    assert labels(path, "test") == {"test/1.jpg": "b"}
    assert [x.label for x in calibration_samples(path)] == ["a"]


@pytest.mark.parametrize("name", ["{}.csv", "{}_labels.csv", "{}/_classes.csv"])
def test_a_table_for_each_split(table, tmp_path, name):
    for split in ("train", "valid", "test"):
        table(f"file,label\n1.jpg,{split}s\n", name=name.format(split), photos=[f"{split}/1.jpg"])
    table("file,label\n1.jpg,x\n", name="sample_submission.csv", photos=[])
    assert labels(tmp_path) == {"valid/1.jpg": "valids"}
    assert [x.label for x in calibration_samples(tmp_path)] == ["trains", "valids"]


def test_other_tables_in_a_folder_are_not_labels(table, tmp_path):
    table("file,author\nimg/1.jpg,me\n", name="credits.csv")
    assert set(labels(tmp_path).values()) == {"img"}
    table(CLEAN, photos=["more/3.jpg"])
    with pytest.warns(UserWarning, match=r"folders' names: to use .*labels\.csv"):
        assert set(labels(tmp_path).values()) == {"img", "more"}


def test_a_missing_photo_is_never_taken_for_another(table):
    path = table("file,label\ncats/1.jpg,cat\n", photos=["dogs/1.jpg", "1.jpg"])
    assert labels(path) == {"cats/1.jpg": "cat"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a column of file names"),
        ("file,label\n", "no rows under the headings"),
        ("file,owner,place\n1.jpg,a,b\n", "no labels under the headings 'file', 'owner'"),
        ("file,label\n1.jpg,\n", "the column 'label' is empty"),
        ("1.jpg,0,1\n2.jpg,1,0\n", "add a first row"),
        ("file,label,split\n1.jpg,a,train\n\n2.jpg,b,tets\n", "line 4: the split is 'tets'"),
        ("file,a,b\n1.jpg,1,0\n2.jpg,0,1\né.jpg,,1\n", "line 4: a is blank"),
        ("file,a\n" + "1.jpg,1\n" * 3 + "2.jpg,2\n", "line 5: a is '2', but must be 0 or 1"),
        ("file,a,a\n1.jpg,1,0\n", "two columns are named 'a'"),
        ("file,label\n1.jpg,a\n,b\n", "line 3: there is a label but no file name"),
        ('file,label\n1.jpg,"a\n2.jpg,b\n', "line 2: a quotation mark is never closed"),
        ("file,label,class\n1.jpg,a,x\n2.jpg,b,x\n", "'label' and 'class' could each hold"),
        ("file,label\n3.jpg,a\n", r"line 2: 3\.jpg could be .*a/3\.jpg or .*b/3\.jpg"),
    ],
)
def test_mistakes_are_named(table, text, message):
    with pytest.raises(FalconetError, match=message):
        read_split(table(text, photos=[*EXPECTED, "a/3.jpg", "b/3.jpg"]))
