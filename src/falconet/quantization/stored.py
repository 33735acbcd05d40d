"""The calibrations that ship with the zoo, so that its pretrained networks reach int8 unaided."""

from falconet.errors import FalconetError
from falconet.quantization.calibration import Calibration
from falconet.zoo.calibration import calibration_path


def stored_calibration(name: str) -> Calibration:
    """The calibration for a zoo network's pretrained weights, at any input size."""
    path = calibration_path(name)
    if not path.is_file():
        raise FalconetError(
            f"the zoo has no calibration for {name}, so int8 needs some photos: "
            f"run `falconet quantize {name} PHOTOS -o OUT`, or only time it, with --no-weights"
        )
    return Calibration.from_bytes(path.read_bytes())
