"""Tiny data sets of labelled boxes, in each format. Photos are 80 wide and 60 high."""

import json
import zlib

import numpy as np
from support.pictures import encode, scene, write

from falconet.data import BoxSample
from falconet.vision.results import Detections

WIDTH, HEIGHT = 80, 60
CAT, DOG = ("cat", 8, 6, 40, 30), ("dog", 20, 15, 60, 45)


def text(path, contents):
    return write(path, contents.encode())


def photo(path, width=WIDTH, height=HEIGHT):
    """Each path has its own pixels."""
    seed = zlib.crc32("/".join(path.parts[-3:]).encode())
    return write(path, encode(scene(width, height, seed), "JPEG"))


def voc(path, objects=(CAT,), size=(WIDTH, HEIGHT), filename="", difficult=()):
    lines = ["<annotation>", f"<filename>{filename}</filename>"]
    if size:
        lines.append(f"<size><width>{size[0]}</width><height>{size[1]}</height></size>")
    for at, (name, *box) in enumerate(objects):
        corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        lines += [
            f"<object><name>{name}</name><difficult>{int(at in difficult)}</difficult>",
            f"<bndbox>{''.join(f'<{tag}>{x}</{tag}>' for tag, x in corners)}</bndbox></object>",
        ]
    return text(path, "\n".join([*lines, "</annotation>"]))


def coco_document(photos, categories=(("cat", 7), ("dog", 90)), size=(WIDTH, HEIGHT)):
    """`photos` maps file names to their objects."""
    ids, images, annotations = dict(categories), [], []
    for at, (name, objects) in enumerate(photos.items()):
        images.append({"id": 10 * at, "file_name": name, "width": size[0], "height": size[1]})
        for label, x1, y1, x2, y2 in objects:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": 10 * at,
                    "category_id": ids[label],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                }
            )
    classes = [{"id": key, "name": name} for name, key in categories]
    return {"images": images, "annotations": annotations, "categories": classes}


def coco(path, photos, **options):
    return text(path, json.dumps(coco_document(photos, **options), indent=1))


def yolo(path, objects=(CAT,), names=("cat", "dog")):
    rows = [
        f"{names.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
        f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
        for name, x1, y1, x2, y2 in objects
    ]
    return text(path, "".join(rows))


def table(path, photos):
    rows = [
        ",".join(map(str, (name, WIDTH, HEIGHT, *each)))
        for name, objects in photos.items()
        for each in objects or [[""] * 5]
    ]
    return text(path, "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows]))


def objects(sample):
    pairs = zip(sample.labels, sample.xyxy.round(2).tolist(), strict=True)
    return [(name, *box) for name, box in pairs]


def sample(objects, image_id=0, difficult=(), crowd=(), path="photo.jpg"):
    xyxy = np.array([box for _, *box in objects], float).reshape(-1, 4)
    flags = (np.isin(range(len(objects)), each) for each in (difficult, crowd))
    area = (xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1)
    labels = tuple(name for name, *_ in objects)
    return BoxSample(path, (HEIGHT, WIDTH), xyxy, labels, *flags, area, image_id)


def detections(labels, *found):
    """From (confidence, object) pairs."""
    names = [name for _, (name, *_) in found]
    return Detections(
        np.array([box for _, (_, *box) in found], np.float32).reshape(-1, 4),
        np.array([confidence for confidence, _ in found], np.float32),
        np.array([labels.index(name) for name in names], np.int32),
        names,
    )
