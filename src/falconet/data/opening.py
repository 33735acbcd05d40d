"""Open whatever was given as a data set: classes in folders or tables, or labelled boxes."""

import os
from pathlib import Path

from falconet.data.boxes.files import is_layout_folder
from falconet.data.boxes.formats import LABEL_SUFFIXES, NoPhotosError, find_boxes, read_boxes
from falconet.data.boxes.table import is_box_table
from falconet.data.folders import has_class_folders, read_folders, split_folders
from falconet.data.records import DataSet
from falconet.data.tables import classes_in, is_table, read_table, table_files, tables_in
from falconet.errors import FalconetError
from falconet.graph.spec import Task
from falconet.vision.sources import images_under, subfolders, user_path

DataSource = str | os.PathLike[str]

_EXPECTED = "expected a folder of photos or a CSV file, or a file of labelled boxes"


def open_data(data: DataSource, task: Task | None = None, needs_labels: bool = True) -> DataSet:
    """The data as a model for `task` learns from it. Without a task, as whatever it seems to be.

    Data that is labelled only for the other task is an error, unless no labels are needed.
    """
    root = data_path(data)
    found = find_boxes(root)
    if found and (task == "detect" or not _has_classes(root, task)):
        if task == "classify" and needs_labels:
            raise FalconetError(
                f"{root} holds labelled boxes, which are for a detector such as ssd: a classifier "
                "needs a folder for each class, or a CSV file of labels"
            )
        if task == "detect" or needs_labels:
            return read_boxes(found)
        # Only photos are wanted. Files that look like labels then matter if they divide them.
        try:
            source = read_boxes(found)
            if None not in source.splits or not (root.is_dir() and images_under(root)):
                return source
        except NoPhotosError:
            if not root.is_dir():
                raise
    if task == "detect" and needs_labels:
        raise FalconetError(
            f"{root} has no labelled boxes, which a detector needs: give Pascal VOC, COCO or YOLO "
            "labels, or a CSV file with the headings filename, class, xmin, ymin, xmax and ymax"
        )
    if root.is_dir():
        return tables_in(root) or read_folders(root)
    if is_table(root):
        return read_table(root)
    raise FalconetError(f"{root}: {_EXPECTED}")


def holds_boxes(data: DataSource) -> bool:
    """Whether there are labelled boxes. Such data may have classes for whole photos as well."""
    return find_boxes(data_path(data)) is not None


def is_data_set(path: Path) -> bool:
    return path.is_dir() or (path.suffix.lower() in LABEL_SUFFIXES and path.is_file())


def data_path(data: DataSource) -> Path:
    """The folder or file, if it could be a data set."""
    root = user_path(data)
    if not os.fspath(data):  # An unset shell variable must not mean the current folder.
        raise FalconetError(f"{_EXPECTED}, but got an empty name")
    if is_data_set(root):
        return root
    if root.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers") and root.exists():
        raise FalconetError(f"{root}: workbooks are not read, so save the sheet as 'CSV UTF-8'")
    raise FalconetError(f"{root}: {_EXPECTED if root.exists() else 'no such folder or file'}")


def _has_classes(root: Path, task: Task | None) -> bool:
    """Whether data that has boxes would also teach a classifier."""
    tables = list(table_files(root)) if root.is_dir() else list(filter(is_table, [root]))
    if any(len(classes_in(path)) > 1 for path in tables if task or not is_box_table(path)):
        return True
    if not (root.is_dir() and has_class_folders(root)):
        return False
    folders = [each for parent in split_folders(root) or [root] for each in subfolders(parent)]
    return sum(not is_layout_folder(each.name) for each in folders if images_under(each)) > 1
