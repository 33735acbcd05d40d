"""Data set readers. Whatever the layout, they give the same records, and they never write."""

from falconet.data.box_records import BoxSample
from falconet.data.boxes.splits import BoxSplit, BoxTrainingData, box_training_data, read_box_split
from falconet.data.opening import holds_boxes
from falconet.data.records import Sample, Split
from falconet.data.splits import calibration_samples, read_split
from falconet.data.training import TrainingData, training_data

__all__ = [
    "BoxSample",
    "BoxSplit",
    "BoxTrainingData",
    "Sample",
    "Split",
    "TrainingData",
    "box_training_data",
    "calibration_samples",
    "holds_boxes",
    "read_box_split",
    "read_split",
    "training_data",
]
