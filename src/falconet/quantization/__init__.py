"""From a float32 graph to an int8 one: measure it on photos, choose scales, round its weights."""

from falconet.quantization.calibration import Calibration
from falconet.quantization.rewrite import quantize_graph
from falconet.quantization.synthetic import synthetic_calibration

__all__ = ["Calibration", "quantize_graph", "synthetic_calibration"]
