"""YOLO: a text file for each photo, as Ultralytics, Roboflow and Darknet lay them out."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from falconet.data.box_records import Marks
from falconet.data.boxes.files import (
    Entry,
    Listing,
    SeveralError,
    Tree,
    files_in,
    glimpse,
    lines_of,
    to_number,
)
from falconet.data.boxes.lists import divide, listed_names, lists_in
from falconet.data.boxes.photos import PhotoSearch, pair_with_photos
from falconet.data.boxes.yolo_description import (
    DESCRIPTIONS,
    NAME_LISTS,
    Description,
    Names,
    is_description,
    nearest_names,
    read_description,
)
from falconet.errors import FalconetError
from falconet.vision.sources import IMAGE_SUFFIXES, images_under, is_image_name

_FIELDS = ("x centre", "y centre", "width", "height")
# A box may hang over the photo's edge, but no box in pixels stays below this.
_LOWEST, _HIGHEST = -0.5, 1.5
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+\.?(e[-+]?\d+)?", re.IGNORECASE)
_MOST_TRIED = 200


def find(tree: Tree) -> list[Path]:
    """Descriptions, and label files. A description alone counts only if it is what was given."""
    if tree.is_file:
        return tree.files(*DESCRIPTIONS)
    described = list(filter(is_description, tree.files(*DESCRIPTIONS)))
    labels = _label_files(tree, bool(described))
    return described + labels if labels else []


def read(tree: Tree, files: Sequence[Path]) -> Listing:
    described = _description_file(tree, [x for x in files if x.suffix.lower() in DESCRIPTIONS])
    description = read_description(described) if described else Description(None, {}, [], False)
    places = {split: [path] for split, path in lists_in(tree.root).items()} | description.splits
    listed = {
        split: [x for each in paths for x in _photos(each)] for split, paths in places.items()
    }
    paired = _paired(tree, files, [photo for each in listed.values() for photo in each])
    members = _members(tree, listed, paired)
    label_of = {photo: paired.get(photo) or _usual_label(photo) for photo, _ in members}
    # A photo with no label file has no objects, unless its folder and its split await labelling.
    begun = {photo.parent: path.parent for photo, path in label_of.items() if path}
    splits = {split: begun[x.parent] for x, split in members if split and x.parent in begun}
    begun = {x.parent: splits[split] for x, split in members if split in splits} | begun
    names_for = cache(lambda folder: description.names or nearest_names(folder))
    categories = cache(lambda folder: _categories(names_for(folder)))

    def marks(photo: Path) -> Marks:
        path, folder = label_of[photo], begun[photo.parent]
        rows = _rows(path, names_for(folder), description.has_keypoints) if path else []
        boxes, classes = [box for box, _ in rows], [name for _, name in rows]
        ids = categories(folder) or {name: int(name) for name in classes}
        return Marks(path or photo, boxes, classes, fractions=True, categories=ids)

    entries = [Entry(x, split, partial(marks, x)) for x, split in members if x.parent in begun]
    if not entries:
        causes = [*description.lost, "no photo that it lists has a YOLO label file"]
        raise FalconetError(f"{tree.source} has no labels: {causes[0]}")
    notes = list(description.lost)
    bare = [photo for photo, path in label_of.items() if not path]
    for photos, fate in (
        ([x for x in bare if x.parent in begun], "with no label file count as having no objects"),
        ([x for x in bare if x.parent not in begun], "in a folder with no labels are left out"),
    ):
        notes += [f"photos {fate}: {len(photos):,}, such as {photo}" for photo in photos[:1]]
    if not all(map(names_for, begun.values())):
        notes.append("the classes go by their numbers: name them in data.yaml or classes.txt")
    return Listing(entries, sorted(set(paired) - set(label_of)), notes)


def _paired(tree: Tree, files: Sequence[Path], listed: Sequence[Path]) -> dict[Path, Path]:
    """Each label file by its photo, which may be missing."""
    if not tree.is_file:
        pairs = pair_with_photos(tree.root, [x for x in files if x.suffix.lower() == ".txt"])
    elif pairs := {path: photo for photo in listed if (path := _usual_label(photo))}:
        # The description may be kept among other data sets, which are not searched without need.
        others = (x for each in {path.parent for path in pairs} for x in files_in(each, (".txt",)))
        pairs = {path: _photo_beside(path) for path in others if path not in pairs} | pairs
    else:
        pairs = pair_with_photos(tree.root, _label_files(Tree(tree.root, [".txt"]), True))
    return {photo: x for x, photo in pairs.items() if photo.exists() or _starts_with_a_row(x)}


def _photo_beside(path: Path) -> Path:
    photos = [path.with_suffix(suffix) for suffix in IMAGE_SUFFIXES]
    return next(filter(Path.exists, photos), photos[0])


def _label_files(tree: Tree, is_described: bool) -> list[Path]:
    found = []
    for files in tree.folders(".txt"):
        lists = set(lists_in(files[0].parent).values())
        files = [x for x in files if x not in lists and not x.name.lower().endswith(NAME_LISTS)]
        is_usual = is_described and any("labels" in path.parts[-3:] for path in files[:1])
        if is_usual or any(map(_starts_with_a_row, files[:_MOST_TRIED])):
            found += [x for x in files if not re.match(r"readme|licen[cs]e", x.name, re.IGNORECASE)]
    return found


def _starts_with_a_row(path: Path) -> bool:
    """A model's answers have a confidence too, which makes an odd count of numbers."""
    _, *values = _cells(next(iter(glimpse(path).strip().splitlines()), "")) or [""]
    return len(values) >= 4 and not len(values) % 2 and all(map(_NUMBER.fullmatch, values))


def _description_file(tree: Tree, files: list[Path]) -> Path | None:
    nearest = [path for path in files if len(path.parts) == min(len(x.parts) for x in files)]
    usual = [path for path in nearest if path.stem.lower() in ("data", "dataset")] or nearest
    if len(usual) > 1:
        raise SeveralError(f"{tree.source} has both {usual[0]} and {usual[1]}: give the one to use")
    return usual[0] if usual else None


def _members(
    tree: Tree, listed: dict[str, list[Path]], paired: Mapping[Path, Path]
) -> list[tuple[Path, str | None]]:
    """Each photo with its split: as listed, or else by its folder."""
    folders = dict.fromkeys(photo.parent for photo in paired)
    nearby = {*paired, *(x for folder in folders for x in files_in(folder, IMAGE_SUFFIXES))}
    by_folder = [(x, tree.split_of(x, paired.get(x, x))) for x in sorted(nearby)]
    if not any(listed.values()):
        return by_folder
    # A test folder stays one, though the description may leave it out.
    for split in ("val", "test"):
        if not listed.get(split):
            listed.pop(split, None)
            if photos := [photo for photo, own in by_folder if own == split]:
                listed[split] = photos
    splits = divide(listed, (photo for photo, _ in by_folder))
    members: list[tuple[Path, str | None]] = [
        (photo, split) for split, each in splits.items() for photo in each
    ]
    taken = {photo for photo, _ in members}
    return members + [(x, split) for x, split in by_folder if x not in taken and not x.exists()]


def _photos(place: Path) -> list[Path]:
    if place.is_dir():
        return images_under(place)
    names = listed_names(place)
    search = PhotoSearch(place.parent, names)
    return [x for name in names if is_image_name((x := search.one(name, place)).name)]


def _usual_label(photo: Path) -> Path | None:
    """Under "labels" where the photo is under "images", or else beside it."""
    parts = photo.with_suffix(".txt").parts
    spots = [at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    twins = [Path(*parts[:at], "labels", *parts[at + 1 :]) for at in spots[-1:]]
    return next((path for path in (*twins, Path(*parts)) if path.is_file()), None)


def _categories(names: Names | None) -> dict[str, int | str]:
    return {name: number for number, name in names.by_number.items()} if names else {}


def _rows(path: Path, names: Names | None, has_keypoints: bool) -> list[tuple[list[float], str]]:
    rows = []
    for number, line in lines_of(path):
        if cells := _cells(line):
            try:
                box = _box(cells[1:5] if has_keypoints else cells[1:])
                rows.append((box, _class(cells[0], names)))
            except ValueError as error:
                raise FalconetError(f"{path}, line {number}: {error}") from None
    return rows


def _cells(line: str) -> list[str]:
    """Among spaces, a comma within a number is a decimal mark."""
    line = line.partition("#")[0].strip()
    cells = re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", line) else ",", line)
    return list(filter(None, cells))


def _box(cells: Sequence[str]) -> list[float]:
    if len(cells) < 4 or len(cells) % 2:
        raise ValueError(
            f"expected a class and then 4 numbers or a polygon's points, but it has {len(cells)}"
        )
    fields = _FIELDS if len(cells) == 4 else ("x", "y") * (len(cells) // 2)
    values = []
    for cell, field in zip(cells, fields, strict=True):
        values.append(to_number(cell.replace(",", "."), field))
        if not _LOWEST <= values[-1] <= _HIGHEST:
            raise ValueError(
                f"{field} is {cell[:40]}, but YOLO boxes are fractions of the image, from 0 to 1"
            )
    if len(values) > 4:
        return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    x, y, width, height = values
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _class(cell: str, names: Names | None) -> str:
    number = to_number(cell, "the class")
    if not number.is_integer() or number < 0:
        raise ValueError(f"the class is {cell[:40]}, but must be a whole number from 0")
    if names and not names.by_number.get(int(number)):
        known = f"has no name for it among its {len(names.by_number):,}, numbered from 0"
        raise ValueError(f"class {cell[:40]} is unknown: {names.origin} {known}")
    return names.by_number[int(number)] if names else str(int(number))
