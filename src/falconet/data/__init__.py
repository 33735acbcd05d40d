"""Data set readers. Whatever the layout, they give the same records, and they never write."""

from falconet.data.records import Sample, Split
from falconet.data.splits import calibration_samples, read_split
from falconet.data.training import TrainingData, training_data

__all__ = ["Sample", "Split", "TrainingData", "calibration_samples", "read_split", "training_data"]
