"""Which of a model's classes each of a data set's class names means. Order never decides."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest

from falconet.errors import FalconetError
from falconet.graph import ModelSpec
from falconet.runtime.model import class_labels
from falconet.zoo.imagenet import imagenet_synsets

_WORDNET_ID = re.compile(r"n\d{8}(?!\d)")
# What Pascal VOC and COCO call the same things, beyond spaces and letter case.
_SAME_OBJECTS = (
    ("aeroplane", "airplane"),
    ("motorbike", "motorcycle"),
    ("sofa", "couch"),
    ("tvmonitor", "tv", "television"),
    ("donut", "doughnut"),
    ("hairdrier", "hairdryer"),
    ("cellphone", "mobilephone"),
)


class UnmatchedClassesError(FalconetError):
    """Class names that the model does not know, or that could mean several of its classes."""


def match_classes(
    spec: ModelSpec, names: Iterable[str], skip_unknown: bool = False
) -> dict[str, frozenset[int]]:
    """The class ids that are right for each name or WordNet id.

    There are several only where the model gives classes the same label, as ImageNet's "crane".
    With `skip_unknown`, names that match nothing are left out with a warning, unless all are.
    """
    names = sorted(set(names))
    labels = class_labels(spec)
    by_name = _NameIndex(_with_synonyms(spec))
    by_id = _index(spec.label_ids, lambda key: [key])
    matches = {name: by_id.get(name) or by_name.find(name) for name in names}
    wordnet = {name: found[0] for name in names if (found := _WORDNET_ID.match(name))}
    if wordnet := {name: key for name, key in wordnet.items() if not matches[name]}:
        known = _by_wordnet_id(spec, by_name)
        matches |= {name: known.get(key, frozenset()) for name, key in wordnet.items()}
    unmatched = [name for name in names if not matches[name]]
    if skip_unknown and 0 < len(unmatched) < len(names):
        warnings.warn(f"not scored, since {spec.name} lacks them: {_some(unmatched)}", stacklevel=1)
        matches = {name: classes for name, classes in matches.items() if classes}
    elif unmatched:
        hint = (
            f"whose classes are {_some(labels)}"
            if spec.labels or spec.label_ids
            else "which has no labels: add them with falconet convert --labels FILE"
        )
        raise UnmatchedClassesError(
            f"{len(unmatched)} of {len(names)} classes in the data ({_some(unmatched)}) "
            f"match no class of {spec.name}, {hint}"
        )
    _check_unambiguous(matches, labels)
    return matches


def match_objects(model: str, labels: Sequence[str], names: Iterable[str]) -> dict[str, int]:
    """The detector's class for each name that it knows. Knowing none is an error.

    Of classes with one label, the first stands for all. Ids never match: data sets number apart.
    """
    names = sorted(set(names))
    by_name, by_object = _NameIndex(labels), _index(labels, lambda label: [_object(label)])
    found = {name: by_name.find(name) or by_object.get(_object(name)) for name in names}
    matches = {name: classes for name, classes in found.items() if classes}
    if not matches:
        raise UnmatchedClassesError(
            f"the classes in the data ({_some(names)}) match no class of {model}, "
            f"whose classes are {_some(labels)}"
        )
    _check_unambiguous(matches, labels)
    return {name: min(classes) for name, classes in matches.items()}


def _check_unambiguous(matches: Mapping[str, frozenset[int]], labels: Sequence[str]) -> None:
    for name, classes in matches.items():
        if len(meanings := sorted({labels[index] for index in classes})) > 1:
            raise UnmatchedClassesError(
                f"the class {name!r} could mean any of {_some(meanings)}: give it the full label"
            )


def _object(name: str) -> str:
    key = re.sub(r"[ /]", "", _folded(name))
    return next((names[0] for names in _SAME_OBJECTS if key in names), key)


class _NameIndex:
    """Labels such as "tench, Tinca tinca", looked up from the strictest spelling to the loosest."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._levels: list[tuple[Callable[[str], str], dict[str, frozenset[int]]]] = [
            (str, _index(labels, lambda label: [label])),
            (_words, _index(labels, lambda label: [_words(label)])),
            (_words, _index(labels, lambda label: map(_words, label.split(",")[:1]))),
            (_folded, _index(labels, lambda label: [_folded(label)])),
            (_folded, _index(labels, lambda label: map(_folded, label.split(",")[:1]))),
            (_folded, _index(labels, _synonyms)),
        ]

    def find(self, name: str) -> frozenset[int]:
        spellings = (name, *name.split(","))
        found = (index.get(spell(each)) for each in spellings for spell, index in self._levels)
        return next(filter(None, found), frozenset())


def _with_synonyms(spec: ModelSpec) -> list[str]:
    """Each label, followed by the other names of its WordNet id if it has one."""
    synsets = imagenet_synsets()
    return [
        ", ".join(dict.fromkeys([label, *synsets.get(key, [])]))
        for label, key in zip_longest(class_labels(spec), spec.label_ids, fillvalue="")
    ]


def _by_wordnet_id(spec: ModelSpec, by_name: _NameIndex) -> dict[str, frozenset[int]]:
    labels = class_labels(spec)
    if own := _index(spec.label_ids or labels, _WORDNET_ID.findall):
        return own
    ids, names = list(imagenet_synsets()), [", ".join(each) for each in imagenet_synsets().values()]
    offset = _imagenet_offset(spec, names)
    if offset is not None:  # Position tells the two cranes apart, which their names cannot.
        return {key: frozenset([index + offset]) for index, key in enumerate(ids)}
    return {key: by_name.find(name) for key, name in zip(ids, names, strict=True)}


def _imagenet_offset(spec: ModelSpec, names: Sequence[str]) -> int | None:
    """Where ImageNet's classes start among the model's, if it has them all in the usual order."""
    labels = class_labels(spec)
    spare = len(labels) - len(names)
    if spare not in (0, 1):
        return None
    if not spec.labels:
        order = "ImageNet's, after a background class" if spare else "ImageNet's"
        warnings.warn(f"{spec.name} has no labels: taking its classes as {order}", stacklevel=1)
        return spare
    # Lists of these names differ in wording, so one agrees in most places but seldom in all.
    known = set().union(*map(_synonyms, names))
    for offset in range(spare + 1):
        pairs = zip(map(_synonyms, labels[offset:]), map(_synonyms, names), strict=False)
        agreements = [bool(ours & theirs) for ours, theirs in pairs if ours & known]
        if sum(agreements) > max(len(names) / 2, 0.95 * len(agreements)):
            return offset
    return None


def _index(
    labels: Sequence[str], keys: Callable[[str], Iterable[str]]
) -> dict[str, frozenset[int]]:
    classes: dict[str, frozenset[int]] = defaultdict(frozenset)
    for index, label in enumerate(labels):
        for key in filter(None, keys(label)):
            classes[key] |= {index}
    return dict(classes)


def _words(name: str) -> str:
    """Folder names swap spaces for underscores, and macOS stores accents as separate marks."""
    return " ".join(re.split(r"[\s_,\-]+", unicodedata.normalize("NFC", name))).strip()


def _folded(name: str) -> str:
    return _words(name).casefold()


def _synonyms(label: str) -> set[str]:
    return {_folded(name) for name in _WORDNET_ID.sub("", label).split(",")}


def _some(names: Sequence[str]) -> str:
    return ", ".join([*map(repr, names[:4]), *(["..."] if len(names) > 4 else [])])
