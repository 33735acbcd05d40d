"""Teaching detectors: SSD, Faster R-CNN, and any other graph that gives scores and boxes."""
