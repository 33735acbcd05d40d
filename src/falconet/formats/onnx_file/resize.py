"""The rule for ONNX's Resize and Upsample, in all their conventions."""

import numpy as np

from falconet.formats.importing import arrange, layers
from falconet.formats.importing.layers import Sampling
from falconet.formats.importing.network import UnsupportedError, supported
from falconet.formats.importing.program import Call
from falconet.formats.importing.views import Operand
from falconet.graph import Array
from falconet.graph.ops import require

# Added to a position, these make its floor the nearest pixel under each rule for ties. The margin
# covers the rounding of a float32 scale.
_MARGIN = 1e-4
_NEAREST_SHIFTS = {
    "floor": _MARGIN,
    "ceil": 1 - _MARGIN,
    "round_prefer_floor": 0.5 - _MARGIN,
    "round_prefer_ceil": 0.5 + _MARGIN,
}


def resize(call: Call) -> Operand:
    x, is_old = call[0], call.option("opset") < 11
    mode = call.option("mode", "nearest").removeprefix("bi")
    convention = "asymmetric" if is_old else call.option("coordinate_transformation_mode")
    axes = {}
    for axis, (size, scale) in _targets(call, is_old).items():
        if size == x.shape[axis] and scale == 1:
            continue
        origin, step = _positions(convention or "half_pixel", x.shape[axis], size, scale)
        if mode == "nearest":
            usual = ("floor" if scale > 1 else "ceil") if is_old else "round_prefer_floor"
            origin += _NEAREST_SHIFTS[call.option("nearest_mode", usual)]
        axes[axis] = Sampling(size, origin, step)
    shrinks = any(each.size < x.shape[axis] for axis, each in axes.items())
    if mode == "nearest" or (mode == "linear" and not (call.option("antialias") and shrinks)):
        return layers.resize(call.net, x, mode, axes)
    supported(mode in ("linear", "cubic"), f"in the mode {mode!r}")
    for axis, sampling in axes.items():
        taps = _filter_matrix(call, sampling, x.shape[axis], cubic=mode == "cubic")
        x = layers.matmul(call.net, arrange.move_axis(call.net, x, axis, -1), taps.T)
        x = arrange.move_axis(call.net, x, -1, axis)
    return x


def _targets(call: Call, is_old: bool) -> dict[int, tuple[int, float]]:
    """Each axis's new size and its scale."""
    shape = call[0].shape
    axes = [range(len(shape))[axis] for axis in call.option("axes") or range(len(shape))]
    if not is_old and call.has(3) and call[3].size:
        sizes = dict(zip(axes, call.integers(3), strict=True))
        if sizes.get(0) == call.program.batch:
            sizes[0] = shape[0]
        ratios = [size / shape[axis] for axis, size in sizes.items()]
        policy = call.option("keep_aspect_ratio_policy", "stretch")
        if policy == "stretch":
            return {axis: (size, size / shape[axis]) for axis, size in sizes.items()}
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        return {axis: (int(shape[axis] * ratio + 0.5), ratio) for axis in axes}
    scales = call.option("scales") or call.constant(1 if is_old else 2)
    return {
        axis: (int(np.float32(shape[axis]) * np.float32(scale)), float(scale))
        for axis, scale in zip(axes, scales, strict=True)
    }


def _positions(convention: str, length: int, size: int, scale: float) -> tuple[float, float]:
    """Where the first output samples the input, and how far apart the others are."""
    require(size > 0, f"it scales {length} values to none")
    step = 1 / scale
    match convention:
        case "asymmetric":
            return 0.0, step
        case "half_pixel":
            return step / 2 - 0.5, step
        case "pytorch_half_pixel":
            return (step / 2 - 0.5 if size > 1 else 0.0), step
        case "half_pixel_symmetric":
            return (length - size * step) / 2 + step / 2 - 0.5, step
        case "tf_half_pixel_for_nn":
            return step / 2, step
        case "align_corners":
            return 0.0, (length - 1) / max(size - 1, 1)
    raise UnsupportedError(f"with the coordinates {convention!r}")


def _filter_matrix(call: Call, sampling: Sampling, length: int, cubic: bool) -> Array:
    """Cubic and antialiased resizes read many pixels: each input's share in each output."""
    antialias = call.option("antialias")
    width = max(length / sampling.size, 1) if antialias else 1
    margin = int(2 * width) + 2
    call.net.afford((sampling.size, length + 2 * margin), 64)
    positions = sampling.origin + np.arange(sampling.size) * sampling.step
    distance = abs(np.arange(-margin, length + margin) - positions[:, None]) / width
    shares = np.maximum(1 - distance, 0)
    if cubic:
        a = call.option("cubic_coeff_a", -0.75)
        near = np.polyval([a + 2, -(a + 3), 0, 1], distance)
        far = np.polyval([a, -5 * a, 8 * a, -4 * a], distance)
        shares = np.select([distance <= 1, distance < 2], [near, far])
    inside = shares[:, margin:-margin].copy()
    if not call.option("exclude_outside"):
        inside[:, 0] += shares[:, :margin].sum(axis=1)
        inside[:, -1] += shares[:, -margin:].sum(axis=1)
    return np.asarray(inside / inside.sum(axis=1, keepdims=True), np.float32)
