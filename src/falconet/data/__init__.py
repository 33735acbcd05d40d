"""Data set readers. Whatever the layout, they give the same records."""

from falconet.data.folders import calibration_samples, read_split
from falconet.data.records import Sample, Split

__all__ = ["Sample", "Split", "calibration_samples", "read_split"]
