"""The operations that compute."""

from collections.abc import Sequence
from typing import Literal

from falconet.graph.activations import Activation, BinaryKind
from falconet.graph.ops.base import Op, Pair, Shape, WeightShapes, as_image, checked_axis, require

Padding = tuple[int, int, int, int]  # top, left, bottom, right

NO_PADDING: Padding = (0, 0, 0, 0)
MAX_WINDOW = 1024


def _check_weights(weights: WeightShapes, **expected: Shape) -> None:
    require(dict(weights) == expected, f"needs the weights {expected}, not {dict(weights)}")


def _check_filter(weights: WeightShapes, rank: int) -> Shape:
    """A filter has a weight, may have a bias, and has a scale when its weight is int8."""
    weight = weights.get("weight", ())
    require(len(weight) == rank, f"needs a weight of {rank} dimensions, not {weight}")
    optional = {name: weight[:1] for name in ("bias", "scale") if name in weights}
    _check_weights(weights, weight=weight, **optional)
    return weight


def _window_positions(
    size: Pair, extent: Pair, stride: Pair, padding: Padding, ceil_mode: bool = False
) -> Pair:
    for name, values, least in (
        ("window", extent, 1),
        ("stride", stride, 1),
        ("padding", padding, 0),
    ):
        require(
            all(least <= value <= MAX_WINDOW for value in values),
            f"{name} is {values}, but must be from {least} to {MAX_WINDOW}",
        )
    counts = []
    for axis in range(2):
        room = size[axis] + padding[axis] + padding[axis + 2] - extent[axis]
        count = (room + (stride[axis] - 1) * ceil_mode) // stride[axis] + 1
        if ceil_mode and (count - 1) * stride[axis] >= size[axis] + padding[axis]:
            count -= 1
        require(
            count > 0, f"a window of {extent} does not fit its {size} input; use a larger image"
        )
        counts.append(count)
    return counts[0], counts[1]


class Input(Op, frozen=True):
    """The network's one input."""

    shape: Shape
    arity = range(1)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        return self.shape


class Constant(Op, frozen=True):
    """The weight named `value`, as a tensor."""

    arity = range(1)
    has_weights = True

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        _check_weights(weights, value=weights.get("value", ()))
        return weights["value"]


class Conv(Op, frozen=True):
    """Convolution by `weight` (outputs, inputs / groups, height, width), plus `bias`.

    A second input is a residual, added before the activation.
    """

    stride: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)
    groups: int = 1
    activation: Activation | None = None
    arity = range(1, 3)
    has_weights = True

    def extent(self, kernel: Sequence[int]) -> Pair:
        """The height and width of input that a kernel of this size spans."""
        return (kernel[0] - 1) * self.dilation[0] + 1, (kernel[1] - 1) * self.dilation[1] + 1

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        channels, height, width = as_image(inputs[0])
        outputs, depth, *kernel = _check_filter(weights, rank=4)
        require(
            self.groups > 0 and depth * self.groups == channels and outputs % self.groups == 0,
            f"a weight of {weights['weight']} in {self.groups} groups does not fit {inputs[0]}",
        )
        require(
            all(1 <= step <= MAX_WINDOW for step in self.dilation),
            f"dilation is {self.dilation}, but must be from 1 to {MAX_WINDOW}",
        )
        size = _window_positions((height, width), self.extent(kernel), self.stride, self.padding)
        shape = (outputs, *size)
        require(
            inputs[-1] == shape or len(inputs) == 1, f"the residual is {inputs[-1]}, not {shape}"
        )
        return shape


class Linear(Op, frozen=True):
    """A fully connected layer on a vector, by `weight` (outputs, inputs), plus `bias`."""

    activation: Activation | None = None
    has_weights = True

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        outputs, depth = _check_filter(weights, rank=2)
        require(inputs[0] == (depth,), f"needs a vector of {depth} values, not {inputs[0]}")
        return (outputs,)


class BatchNorm(Op, frozen=True):
    """Normalises axis 0 by `mean` and `variance`, then scales by `weight` and adds `bias`."""

    epsilon: float = 1e-5
    has_weights = True

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        each = inputs[0][:1]
        _check_weights(weights, weight=each, bias=each, mean=each, variance=each)
        require(self.epsilon >= 0, f"epsilon is {self.epsilon}, but must not be negative")
        return inputs[0]


class Activate(Op, frozen=True):
    activation: Activation


class Binary(Op, frozen=True):
    """Arithmetic on two tensors of one rank. An axis of size 1 is broadcast."""

    kind: BinaryKind
    activation: Activation | None = None
    arity = range(2, 3)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        a, b = inputs
        require(
            len(a) == len(b) and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True)),
            f"cannot {self.kind} the shapes {a} and {b}",
        )
        return tuple(map(max, a, b))


class Pool(Op, frozen=True):
    """`count_padding` makes an average divide by the padding's positions too."""

    kind: Literal["max", "average"]
    kernel: Pair
    stride: Pair
    padding: Padding = NO_PADDING
    ceil_mode: bool = False
    count_padding: bool = False

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        channels, height, width = as_image(inputs[0])
        require(
            all(pad < self.kernel[side % 2] for side, pad in enumerate(self.padding)),
            f"padding {self.padding} leaves a window of {self.kernel} with no pixel",
        )
        size = _window_positions(
            (height, width), self.kernel, self.stride, self.padding, self.ceil_mode
        )
        return (channels, *size)


class GlobalAveragePool(Op, frozen=True):
    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        return (as_image(inputs[0])[0], 1, 1)


class LocalResponseNorm(Op, frozen=True):
    """x / (bias + alpha * mean square of `size` neighbouring channels) ** beta, as in ONNX."""

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(1 <= self.size <= 63, f"size is {self.size}, but must be from 1 to 63")
        require(self.alpha >= 0 and self.bias > 0, "needs alpha >= 0 and bias > 0")
        # Such a power is a product of square roots, which every target rounds alike.
        require(
            0 < self.beta <= 2 and (self.beta * 16).is_integer(),
            f"beta is {self.beta}, but must be a multiple of 1/16, up to 2",
        )
        return as_image(inputs[0])


class Softmax(Op, frozen=True):
    axis: int = 0

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        checked_axis(self.axis, inputs[0])
        return inputs[0]


class Dropout(Op, frozen=True):
    """Acts in training only."""

    rate: float

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(0 <= self.rate < 1, f"rate is {self.rate}, but must be at least 0 and below 1")
        return inputs[0]


class Resize(Op, frozen=True):
    """Output position i on an axis samples the input at `origin + i * step`, clamped to the image.

    "nearest" takes the pixel at the floor of that, and "linear" blends it with the next.
    """

    size: Pair
    mode: Literal["nearest", "linear"]
    origin: tuple[float, float]
    step: tuple[float, float]

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        return (as_image(inputs[0])[0], *self.size)
