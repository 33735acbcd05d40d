"""`falconet check`: what a data set holds, and what is wrong with it."""

from falconet.data.opening import DataSource, open_data
from falconet.data.survey import DataCheck, survey
from falconet.vision.streams import Progress


def check(data: DataSource, *, threads: int | None = None, progress: Progress = None) -> DataCheck:
    """Count a data set's photos, and find imbalance, copies across splits and unreadable files.

    Every split is read, the test split too. What is found is returned, never raised.
    """
    return survey(open_data(data), with_test=True, threads=threads, progress=progress).check
