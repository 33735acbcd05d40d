"""The operations, and the rule by which each derives its output's shape.

Shapes leave out the batch: an image is (channels, height, width), and axes count from there.
Each rule checks every attribute that it reads, because generated code trusts the result.
"""

from falconet.graph.ops.base import Op, Pair, Shape, WeightShapes, require
from falconet.graph.ops.layers import (
    MAX_WINDOW,
    NO_PADDING,
    Activate,
    BatchNorm,
    Binary,
    Constant,
    Conv,
    Dropout,
    GlobalAveragePool,
    Input,
    Linear,
    LocalResponseNorm,
    Padding,
    Pool,
    Resize,
    Softmax,
)
from falconet.graph.ops.movement import ChannelShuffle, Concat, Pad, Reshape, Rows, Slice, Transpose
from falconet.graph.ops.regions import MAX_BOXES, Proposals, RoiPool, check_anchors

__all__ = [
    "MAX_BOXES",
    "MAX_WINDOW",
    "NO_PADDING",
    "Activate",
    "AnyOp",
    "BatchNorm",
    "Binary",
    "ChannelShuffle",
    "Concat",
    "Constant",
    "Conv",
    "Dropout",
    "GlobalAveragePool",
    "Input",
    "Linear",
    "LocalResponseNorm",
    "Op",
    "Pad",
    "Padding",
    "Pair",
    "Pool",
    "Proposals",
    "Reshape",
    "Resize",
    "RoiPool",
    "Rows",
    "Shape",
    "Slice",
    "Softmax",
    "Transpose",
    "WeightShapes",
    "check_anchors",
    "require",
]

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
