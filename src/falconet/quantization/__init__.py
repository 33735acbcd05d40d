"""From a float32 graph to an int8 one: measure it on photos, choose scales, round its weights."""

from falconet.quantization.calibration import Calibration
from falconet.quantization.rewrite import quantize_graph
from falconet.quantization.stored import stored_calibration
from falconet.quantization.study import calibrate
from falconet.quantization.synthetic import synthetic_calibration

__all__ = [
    "Calibration",
    "calibrate",
    "quantize_graph",
    "stored_calibration",
    "synthetic_calibration",
]
