"""Average precision of a ranking, without interpolation."""

import numpy as np
from numpy.typing import ArrayLike


def average_precision(scores: ArrayLike, truth: ArrayLike) -> float | None:
    """The precision at each true item's score, averaged. None if no item is true."""
    values = np.asarray(scores)
    everything, positives = np.sort(values), np.sort(values[np.asarray(truth, bool)])
    if not len(positives):
        return None
    # Items with equal scores pass a threshold together, so their order cannot matter.
    found = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(found / (len(everything) - np.searchsorted(everything, positives))))


def mean_average_precision(scores: ArrayLike, truth: ArrayLike) -> float:
    """Over the classes that some photo has. Rows are photos, and columns are classes."""
    each = map(average_precision, np.asarray(scores).T, np.asarray(truth).T)
    known = [value for value in each if value is not None]
    return sum(known) / len(known) if known else 0.0
