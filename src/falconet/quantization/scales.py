"""Scales and zero points for a range of values, and for the photo's own bytes."""

import numpy as np

from falconet.graph import Array, Preprocessing, Quantization
from falconet.quantization.calibration import shorten

_LEAST_STEP = 1e-12


def range_quantization(bounds: Array) -> Quantization:
    """For (2, channels) bounds. Zero is held exactly, and the low end is never cut off.

    Many values lie at the very bottom of a hard-swish or a SiLU, and few at the top of anything.
    """
    low, high = np.minimum(bounds[0], 0).astype(np.float64), np.maximum(bounds[1], 0)
    scale = shorten(np.maximum((high - low) / 255, _LEAST_STEP))
    return Quantization(scale, np.ceil(-low / scale - 0.05).clip(0, 255).astype(np.uint8))


def pixel_quantization(preprocessing: Preprocessing, channels: int) -> tuple[Quantization, Array]:
    """Scales that turn a normalised pixel back into its byte, and what they add to its value.

    A zero point is whole and a mean need not be, which shifts every pixel of a channel alike.
    """
    mean, std = np.array(preprocessing.mean[:channels]), np.array(preprocessing.std[:channels])
    if mean.min() < 0 or mean.max() > 255 or std.min() < 0:
        return range_quantization(np.sort([-mean / std, (255 - mean) / std], axis=0)), 0 * mean
    # A mean such as 127.5 puts every pixel on a tie, which a slightly longer step settles.
    tied = np.abs(mean % 1 - 0.5) < 1e-3
    scale, zero = np.where(tied, 1 + 2**-10, 1) / std, np.rint(mean)
    stored = Quantization(scale.astype(np.float32), zero.astype(np.uint8))
    return stored, np.where(tied, 0, (mean - zero) / std)
