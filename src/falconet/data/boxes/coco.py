"""COCO: a JSON file of images, categories and annotations, for all photos or for each split."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from falconet.data.box_records import Marks
from falconet.data.boxes.files import Entry, Listing, Tree, glimpse, read_by_split, recorded_size
from falconet.data.boxes.photos import PhotoSearch
from falconet.data.sheet import read_text, tidy_name
from falconet.errors import FalconetError

MAX_BYTES = 1_000_000_000
# Some tools keep a JSON file for each photo, and those are not worth a look each.
_MOST_TRIED = 40


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | str | None = None
    height: float | str | None = None


class _Category(msgspec.Struct, gc=False):
    id: int | str
    name: str | int


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    id: int | float | str | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def find(tree: Tree) -> list[Path]:
    if tree.is_file:
        return tree.files(".json")
    texts = {x: glimpse(x, tail=True) for each in tree.folders(".json") for x in each[:_MOST_TRIED]}
    files = [
        path
        for path, text in texts.items()
        if not text.lstrip().startswith("[")
        and ('"images"' in text or '"file_name"' in text)
        and ('"bbox"' in text or '"categories"' in text)
        and not path.name.startswith(("image_info", "captions"))
    ]
    # Beside the labels may be a model's answers, or the keypoints of the same photos.
    files = [path for path in files if '"score"' not in texts[path]] or files
    others = ("person_keypoints", "panoptic", "stuff")
    return [path for path in files if not path.name.startswith(others)] or files


def read(tree: Tree, files: Sequence[Path]) -> Listing:
    return read_by_split(tree, files, partial(_read, tree.root))


def _read(root: Path, path: Path, split: str | None) -> list[Entry]:
    file = _decode(path)
    names = {str(each.id): tidy_name(str(each.name)) for each in file.categories}
    objects: dict[str, list[_Annotation]] = defaultdict(list)
    images = {str(image.id) for image in file.images}
    for kind, ids, records in (
        ("images", images, file.images),
        ("categories", names, file.categories),
    ):
        if len(ids) < len(records):
            raise FalconetError(f"{path}: two of its {kind} have the same id")
    for each in file.annotations:
        if not names.get(str(each.category_id)):
            raise _mistake(path, each, f"category_id {each.category_id!r} is no named category")
        if str(each.image_id) not in images:
            raise _mistake(path, each, f"image_id {each.image_id!r} is not among the images")
        objects[str(each.image_id)].append(each)
    # Roboflow adds an unused category for the whole project, often named as a real one is.
    used = {str(each.category_id) for each in file.annotations}
    categories: dict[str, int | str] = {}
    for category in file.categories:
        if str(category.id) in used or names[str(category.id)] not in categories:
            categories[names[str(category.id)]] = category.id
    search = PhotoSearch(root, [image.file_name for image in file.images])
    return [
        Entry(
            search.one(image.file_name, path, split),
            None,
            partial(_marks, path, image, objects[str(image.id)], names, categories),
        )
        for image in file.images
    ]


def _decode(path: Path) -> _File:
    text = read_text(path, MAX_BYTES)
    try:
        return msgspec.json.decode(text, type=_File, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise FalconetError(f"{path} is not COCO JSON: {error}") from None
    except msgspec.DecodeError as error:
        try:  # This parser is slower, but counts lines.
            json.loads(text)
        except json.JSONDecodeError as place:
            raise FalconetError(f"{path}, line {place.lineno}: broken JSON: {place.msg}") from None
        raise FalconetError(f"{path}: {error}") from None


def _marks(
    path: Path,
    image: _Image,
    objects: Sequence[_Annotation],
    names: Mapping[str, str],
    categories: Mapping[str, int | str],
) -> Marks:
    return Marks(
        path,
        [_corners(path, each) for each in objects],
        [names[str(each.category_id)] for each in objects],
        recorded_size(image.height, image.width),
        crowd=[bool(each.iscrowd) for each in objects],
        area=[each.area or 0 for each in objects],
        image_id=image.id,
        categories=categories,
    )


def _corners(path: Path, each: _Annotation) -> tuple[float, float, float, float]:
    if each.bbox and len(each.bbox) == 4:
        x, y, width, height = each.bbox
        return x, y, x + width, y + height
    with suppress(msgspec.DecodeError, ValueError):
        if not each.bbox:
            outlines = msgspec.json.decode(each.segmentation, type=list[list[float]])
            xs, ys = ([x for points in outlines for x in points[axis::2]] for axis in (0, 1))
            return min(xs), min(ys), max(xs), max(ys)
    raise _mistake(path, each, "bbox must be four numbers: x, y, width and height")


def _mistake(path: Path, each: _Annotation, problem: str) -> FalconetError:
    which = (
        f"an annotation of image {each.image_id}" if each.id is None else f"annotation {each.id}"
    )
    return FalconetError(f"{path}, {which}: {problem}")
