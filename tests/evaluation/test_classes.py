import pytest
from support.toy_models import colour_model

from falconet.evaluation.classes import UnmatchedClassesError, match_classes
from falconet.zoo.imagenet import imagenet_classes

SHORT_NAMES, WORDNET_IDS = imagenet_classes()


def matched(labels, names, **fields):
    matches = match_classes(colour_model(labels, **fields), names)
    return [sorted(matches[name]) for name in names]


def test_names_decide_and_order_does_not():
    assert matched(["c", "a", "b"], ["a", "c"]) == [[1], [0]]


def test_folder_spellings():
    labels = ["great white shark, man-eater", "T-shirt", "café", "Cardigan, corgi", "cardigan"]
    names = ["great_white_shark", "Man Eater", "t_shirt", "cafe\u0301", "Cardigan", "cardigan"]
    assert matched(labels, names) == [[0], [0], [1], [2], [3], [4]]


def test_wordnet_ids_from_the_model_its_labels_or_their_names():
    names = ["n01443537", "n01440764-tench"]
    ids = ("n01440764", "n00000000", "n01443537")
    assert matched(["a", "b", "c"], names, label_ids=ids) == [[2], [0]]
    assert matched([f"{key} a fish" for key in ids], names) == [[2], [0]]
    assert matched(["tench", "other", "Goldfish"], names) == [[2], [0]]


@pytest.mark.parametrize(("before", "after"), [([], []), (["background"], []), ([], ["other"])])
def test_imagenet_names_from_a_text_file_meet_wordnet_folders(before, after):
    expected = [[index + len(before)] for index in range(1000)]
    assert matched([*before, *SHORT_NAMES, *after], WORDNET_IDS) == expected


@pytest.mark.parametrize("names", [SHORT_NAMES, WORDNET_IDS], ids=["names", "WordNet"])
def test_the_zoos_classes_are_found_by_label_id_or_synonym(names):
    labels, ids = imagenet_classes()
    assert matched(labels, names, label_ids=ids) == [[index] for index in range(1000)]
    others = ["Tinca tinca", "goldfish, Carassius auratus", "maillot, tank suit"]
    assert matched(labels, others, label_ids=ids) == [[0], [1], [639]]


def test_imagenet_in_another_order_is_matched_by_name():
    assert matched(SHORT_NAMES[::-1], WORDNET_IDS[:3]) == [[999], [998], [997]]


def test_corals_labels_with_their_two_cranes_and_maillots(shared_data):
    labels = (shared_data / "models/coral/imagenet_labels.txt").read_text().splitlines()
    assert matched(labels, WORDNET_IDS) == [[index + 1] for index in range(1000)]
    assert matched(labels, ["crane", "maillot", "tank_suit"]) == [[135, 518], [639], [640]]


@pytest.mark.parametrize("classes", [1000, 1001])
def test_a_model_without_labels_is_taken_as_imagenet_with_a_warning(classes):
    with pytest.warns(UserWarning, match="has no labels"):
        assert matched([], WORDNET_IDS[5:6], classes=classes) == [[classes - 995]]


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        (
            "abc",
            ["a", "x", "y"],
            r"2 of 3 classes in the data \('x', 'y'\).*classes are 'a', 'b', 'c'",
        ),
        ("abc", ["0", "1", "2"], "match no class"),
        ("abc", ["n01440764"], "match no class"),
        ("", ["cat"], "no labels: add them with falconet convert --labels"),
        (["a, x", "b, x", "c"], ["x"], "'x' could mean any of 'a, x', 'b, x'"),
    ],
)
def test_unmatched_and_ambiguous_folders_are_errors(labels, names, message):
    with pytest.raises(UnmatchedClassesError, match=message):
        matched(labels, names, classes=3)
