"""Where the pretrained networks' calibrations are kept. `quantization` reads and makes them."""

from pathlib import Path

# Small layers whose inputs suit bytes so badly that they cause a third of the network's noise.
FLOAT_LAYERS = {
    "mobilenet_v3_small": ("blocks.0.0.depthwise", "blocks.0.0.project", "blocks.4.2.se.reduce"),
}


def calibration_path(name: str) -> Path:
    """The file exists only for weights that have been calibrated on real photos."""
    return Path(__file__).with_name("calibrations") / f"{name}.xz"
