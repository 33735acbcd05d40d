"""Pascal VOC: an XML file for each photo, with splits in ImageSets or in folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from falconet.data.box_records import Marks
from falconet.data.boxes.files import (
    MAX_SMALL_BYTES,
    Entry,
    Listing,
    Tree,
    glimpse,
    recorded_size,
    to_number,
)
from falconet.data.boxes.lists import divide, listed_stems, lists_in
from falconet.data.boxes.photos import above, pair_with_photos
from falconet.data.photo_names import name_key
from falconet.data.sheet import read_bytes, tidy_name
from falconet.errors import FalconetError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROOT = re.compile(r"<(\w+:)?annotation[\s/>]", re.IGNORECASE)


def find(tree: Tree) -> list[Path]:
    def is_voc(path: Path) -> bool:
        return bool(_ROOT.search(text := glimpse(path))) and "<annotations" not in text

    return [path for files in tree.folders(".xml") if any(map(is_voc, files[:9])) for path in files]


def read(tree: Tree, files: Sequence[Path]) -> Listing:
    photos = pair_with_photos(tree.root, files, lambda path: _text(_parse(path), "filename"))
    folders = defaultdict(list)
    for path in photos:
        # Beside the labels may be some other program's XML.
        if photos[path].exists() or _ROOT.search(glimpse(path)):
            folders[path.parent].append(path)
    entries, unlisted = [], []
    for folder, paths in folders.items():
        listed = {} if tree.is_file else _listed(folder, paths)
        if listed:
            members = [(x, split) for split, each in divide(listed, paths).items() for x in each]
            unlisted += sorted(set(paths) - {path for path, _ in members})
            entries += [Entry(photos[x], split, partial(_marks, x)) for x, split in members]
        else:
            entries += [
                Entry(photos[x], tree.split_of(x, photos[x]), partial(_marks, x)) for x in paths
            ]
    return Listing(entries, [photos[path] for path in unlisted])


def _listed(folder: Path, paths: Sequence[Path]) -> dict[str, list[Path]]:
    """The files in each of the nearest lists that name any of them."""
    keys = {path: name_key(path.stem) for path in paths}
    parents = above(folder, 2)
    places = [parent / inner for parent in parents for inner in ("ImageSets/Main", "ImageSets")]
    for place in places + parents[:2]:
        stems = {split: listed_stems(path) for split, path in lists_in(place).items()}
        listed = {split: [x for x in paths if keys[x] in each] for split, each in stems.items()}
        if any(listed.values()):
            return listed
    return {}


def _marks(path: Path) -> Marks:
    root = _parse(path)
    if root.tag != "annotation":
        raise FalconetError(f"{path} starts with <{root.tag[:40]}>, but VOC's is <annotation>")
    boxes, labels, difficult = [], [], []
    # Only direct children count: an object's parts, such as hands, have boxes too.
    for each in root.findall("object"):
        place = each
        try:
            if not (name := tidy_name(_text(each, "name"))):
                raise ValueError("this object has no <name>")
            if (box := each.find("bndbox")) is None:
                raise ValueError("this object has no <bndbox>")
            corners = []
            for corner in _CORNERS:
                place = next(box.iter(corner), box)
                corners.append(to_number(_text(box, corner), corner))
        except ValueError as error:
            raise FalconetError(f"{path}, line {place.get('line')}: {error}") from None
        boxes.append(corners)
        labels.append(name)
        difficult.append(_text(each, "difficult").lower() in ("1", "1.0", "true", "yes"))
    size = recorded_size(_text(root, "size/height"), _text(root, "size/width"))
    return Marks(path, boxes, labels, size, difficult=difficult)


def _text(element: Element, child: str) -> str:
    return (element.findtext(child) or "").strip()


def _parse(path: Path) -> Element:
    """The elements, each with its line. Entities could swell or name files, so none is allowed."""
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def plain(tag: str) -> str:
        return tag.rpartition(":")[2].lower()

    def start(tag: str, _: object) -> None:
        builder.start(plain(tag), {"line": str(parser.CurrentLineNumber)})

    def refuse(*_: object) -> None:
        raise ValueError("it declares an entity, which labels have no use for")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(plain(tag))
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(read_bytes(path, MAX_SMALL_BYTES), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        reason = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        raise FalconetError(
            f"{path}, line {parser.CurrentLineNumber}: not readable as UTF-8 XML: {reason}"
        ) from None
    return builder.close()
