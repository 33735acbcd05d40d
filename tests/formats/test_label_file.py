import pytest

from falconet.errors import FalconetError
from falconet.formats.label_file import read_labels

NAMES = ("cat", "café, bar", "hot dog")


def read(folder, content, encoding="utf-8"):
    (folder / "labels.txt").write_bytes(content.encode(encoding))
    return read_labels(folder / "labels.txt")


@pytest.mark.parametrize(
    "content",
    [
        "cat\ncafé, bar\nhot dog",
        "\ufeffcat\r\ncafé, bar \r\n\r\n\thot dog\r\n\r\n",
        "cat\rcafé, bar\rhot dog\r",
        'cat\n"café, bar"\nhot dog\n',
        "0 cat\n1 café, bar\n2 hot dog\n",
        "1. cat\n2. café, bar\n3. hot dog\n",
        "2: hot dog\n0: cat\n1: café, bar\n",
        "0\tcat\n1\tcafé, bar\n2\thot dog\n",
        'id,name\n0,cat\n1,"café, bar"\n2,hot dog\n',
        '"id","name"\n"0","cat"\n"1","café, bar"\n"2","hot\xa0dog"\n',
        "hot dog;2\ncat;0\ncafé, bar;1\n",
        '["cat", "café, bar", "hot dog"]',
        '{"2": "hot dog", "0": "cat", "1": "caf\\u00e9, bar"}',
        '{"hot dog": 2, "cat": 0, "café, bar": 1}',
        '{"model_type": "resnet", "id2label": {"0": "cat", "1": "café, bar", "2": "hot dog"}}',
        "{0: 'cat',\n 1: 'café, bar',\n 2: 'hot dog'}",
    ],
)
def test_forms_of_one_list(tmp_path, content):
    labels = read(tmp_path, content)
    assert (labels.names, labels.ids) == (NAMES, ())


def test_utf_16_from_windows(tmp_path):
    assert read(tmp_path, "\r\n".join(NAMES), "utf-16").names == NAMES


@pytest.mark.parametrize(
    "content",
    [
        "background\nn01440764 tench, Tinca tinca\nn01443537\tgoldfish",
        '{"0": "background", "1": ["n01440764", "tench, Tinca tinca"],'
        ' "2": ["n01443537", "goldfish"]}',
    ],
)
def test_wordnet_ids(tmp_path, content):
    labels = read(tmp_path, content)
    assert labels.names == ("background", "tench, Tinca tinca", "goldfish")
    assert labels.ids == ("", "n01440764", "n01443537")


@pytest.mark.parametrize(
    "names",
    [
        ("5 euro", "10 euro", "20 euro"),
        ("1 star", "2 star", "3 star"),
        ("2", "0", "1"),
        ("12:30", "13:00", "14:15"),
        ("0 - 9", "10 - 19", "20 - 29"),
        ("[none]", "cat", "3 wheeler"),
    ],
)
def test_numbers_that_are_part_of_a_name_stay(tmp_path, names):
    assert read(tmp_path, "\n".join(names)).names == names


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("0: cat\n2: dog\n", "utf-8", "1 is missing"),
        ("0: cat\n0: dog\n", "utf-8", "0 is used twice"),
        ('["cat", "dog"', "utf-8", "not valid JSON"),
        ('["cat", null]', "utf-8", "None is not a class name"),
        ('{"cat": "dog"}', "utf-8", "neither from indices"),
        ("café\nbar\n", "cp1252", "save it as UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, content, encoding, message):
    with pytest.raises(FalconetError, match=f"labels.txt.*{message}"):
        read(tmp_path, content, encoding)
