"""Where the pretrained networks' calibrations are kept. `quantization` reads and makes them."""

from pathlib import Path


def calibration_path(name: str) -> Path:
    """The file exists only for weights that have been calibrated on real photos."""
    return Path(__file__).with_name("calibrations") / f"{name}.xz"
