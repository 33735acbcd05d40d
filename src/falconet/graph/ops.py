"""The operations, and the rule by which each derives its output's shape.

Shapes leave out the batch: an image is (channels, height, width), and axes count from there.
Each rule checks every attribute that it reads, because generated code trusts the result.
"""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import msgspec

from falconet.errors import GraphError
from falconet.graph.activations import Activation, BinaryKind
from falconet.graph.anchors import AnchorGrid

Shape = tuple[int, ...]
Pair = tuple[int, int]
Padding = tuple[int, int, int, int]  # top, left, bottom, right
WeightShapes = Mapping[str, Shape]

NO_PADDING: Padding = (0, 0, 0, 0)
MAX_WINDOW = 1024
MAX_BOXES = 2**16


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)


def _image(shape: Shape) -> tuple[int, int, int]:
    require(len(shape) == 3, f"needs an input of (channels, height, width), not {shape}")
    return shape[0], shape[1], shape[2]


def _axis(axis: int, shape: Shape) -> int:
    require(0 <= axis < len(shape), f"axis {axis} is outside the shape {shape}")
    return axis


def _replace(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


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


class Op(
    msgspec.Struct,
    frozen=True,
    tag_field="op",
    tag=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
):
    """By default an operation has one input, no weights, and keeps the shape."""

    arity: ClassVar[range] = range(1, 2)
    has_weights: ClassVar[bool] = False

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        return inputs[0]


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
        channels, height, width = _image(inputs[0])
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
        channels, height, width = _image(inputs[0])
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
        return (_image(inputs[0])[0], 1, 1)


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
        return _image(inputs[0])


class Softmax(Op, frozen=True):
    axis: int = 0

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        _axis(self.axis, inputs[0])
        return inputs[0]


class Dropout(Op, frozen=True):
    """Acts in training only."""

    rate: float

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(0 <= self.rate < 1, f"rate is {self.rate}, but must be at least 0 and below 1")
        return inputs[0]


class Concat(Op, frozen=True):
    axis: int = 0
    arity = range(1, 1025)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        others = {_replace(shape, _axis(self.axis, shape), 0) for shape in inputs}
        require(len(others) == 1, f"cannot join the shapes {list(inputs)} on axis {self.axis}")
        return _replace(inputs[0], self.axis, sum(shape[self.axis] for shape in inputs))


class Slice(Op, frozen=True):
    axis: int
    start: int
    stop: int
    step: int = 1

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        size = inputs[0][_axis(self.axis, inputs[0])]
        require(
            0 <= self.start < self.stop <= size and 0 < self.step <= size,
            f"{self.start}:{self.stop}:{self.step} is not a slice of {size} values",
        )
        return _replace(inputs[0], self.axis, len(range(self.start, self.stop, self.step)))


class Reshape(Op, frozen=True):
    shape: Shape

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            math.prod(self.shape) == math.prod(inputs[0]),
            f"cannot reshape {inputs[0]} to {self.shape}",
        )
        return self.shape


class Transpose(Op, frozen=True):
    order: tuple[int, ...]

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            sorted(self.order) == list(range(len(inputs[0]))),
            f"{self.order} is not an order of the axes of {inputs[0]}",
        )
        return tuple(inputs[0][axis] for axis in self.order)


class ChannelShuffle(Op, frozen=True):
    """Deals the channels of `groups` groups out in turn, as in ShuffleNet."""

    groups: int

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        channels = _image(inputs[0])[0]
        require(
            self.groups > 0 and channels % self.groups == 0,
            f"{channels} channels do not divide into {self.groups} groups",
        )
        return inputs[0]


class Pad(Op, frozen=True):
    """Adds `before` and `after` positions of `value` on each axis."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0.0

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            len(self.before) == len(self.after) == len(inputs[0])
            and min(self.before + self.after) >= 0,
            f"{self.before} and {self.after} are not a padding of {inputs[0]}",
        )
        return tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True)))


class Resize(Op, frozen=True):
    """Output position i on an axis samples the input at `origin + i * step`, clamped to the image.

    "nearest" takes the pixel at the floor of that, and "linear" blends it with the next.
    """

    size: Pair
    mode: Literal["nearest", "linear"]
    origin: tuple[float, float]
    step: tuple[float, float]

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        return (_image(inputs[0])[0], *self.size)


class Rows(Op, frozen=True):
    """A detector's maps as one table: pixel by pixel, each one's channels in rows of `width`."""

    width: int
    arity = range(1, 65)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        require(
            self.width > 0 and all(_image(shape)[0] % self.width == 0 for shape in inputs),
            f"the channels of {list(inputs)} do not divide into rows of {self.width}",
        )
        return (sum(map(math.prod, inputs)) // self.width, self.width)


class Proposals(Op, frozen=True):
    """The `count` likeliest regions, from a row of scores and a row of offsets for each anchor.

    Scores are the logits of (background, object), or the object's alone. The best `candidates` are
    decoded and clipped to the `image`. Those with a side under `least_side` go, and the rest pass
    NMS at `iou`. Rows are (x1, y1, x2, y2) in the input's pixels, best first; spare ones are zero.
    """

    anchors: tuple[AnchorGrid, ...]
    image: Pair
    candidates: int = 6000
    count: int = 300
    iou: float = 0.7
    least_side: float = 1.0
    arity = range(2, 3)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        check_anchors(self.anchors)
        rows = sum(grid.count for grid in self.anchors)
        require(
            inputs[0] in ((rows, 1), (rows, 2)) and inputs[1] == (rows, 4),
            f"needs scores and offsets for {rows} anchors, not {list(inputs)}",
        )
        require(
            1 <= self.count <= self.candidates <= MAX_BOXES,
            f"needs 1 <= count <= candidates <= {MAX_BOXES:,}",
        )
        require(0 <= self.iou <= 1, f"iou is {self.iou}, but must be from 0 to 1")
        require(0 < min(self.image) <= max(self.image) <= 2**28, f"the image is {self.image}")
        return (self.count, 4)


class RoiPool(Op, frozen=True):
    """The maximum of a feature map in each of `size` bins of each region, as in Fast R-CNN.

    `scale` takes the regions' pixels to the map's. A region becomes one pixel of the output, with
    channels ordered by bin row, bin column and then map channel, so the head is 1x1 convolutions.
    """

    size: Pair
    scale: float
    arity = range(2, 3)

    def output_shape(self, inputs: Sequence[Shape], weights: WeightShapes) -> Shape:
        channels, regions = _image(inputs[0])[0], inputs[1]
        require(regions[1:] == (4,), f"needs regions of (count, 4), not {regions}")
        require(all(1 <= side <= 32 for side in self.size), f"size is {self.size}, not 1 to 32")
        require(0 < self.scale <= 1, f"scale is {self.scale}, but must be above 0 and at most 1")
        return (self.size[0] * self.size[1] * channels, regions[0], 1)


def check_anchors(grids: Sequence[AnchorGrid]) -> None:
    for grid in grids:
        require(min(grid.cells) > 0 and grid.sizes, f"a grid of {grid.cells} cells has no anchors")
        sides = [side for size in grid.sizes for side in size]
        require(
            all(side > 0 for side in sides)
            and all(abs(value) <= 1e6 for value in (*sides, *grid.origin, *grid.step)),
            "an anchor is empty, or beyond a million pixels",
        )


AnyOp = (
    Input
    | Constant
    | Conv
    | Linear
    | BatchNorm
    | Activate
    | Binary
    | Pool
    | GlobalAveragePool
    | LocalResponseNorm
    | Softmax
    | Dropout
    | Concat
    | Slice
    | Reshape
    | Transpose
    | ChannelShuffle
    | Pad
    | Resize
    | Rows
    | Proposals
    | RoiPool
)
