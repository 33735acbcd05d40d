"""Each graph here would send compiled code outside its buffers, or give a meaningless answer."""

from dataclasses import replace

import numpy as np
import pytest

from falconet.errors import GraphError
from falconet.graph import Activation, Graph, Node, Quantization, ops
from falconet.graph.verifier import MAX_LAYERS, verify

INPUT = Node("input", ops.Input((4, 8, 8)))
BYTES = Quantization.uniform(0.1, 128, 4)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def layer(op, inputs=("input",), stored=None, source=INPUT, **weights):
    return Graph((source, Node("layer", op, inputs, weights, stored)), ("layer",))


def conv(**attributes):
    return layer(ops.Conv(**attributes), weight=ones(4, 4, 3, 3))


def int8_conv(source=None, **weights):
    weights = {"weight": ones(4, 4, 1, 1, dtype=np.int8), "scale": ones(4), **weights}
    return layer(ops.Conv(), source=source or replace(INPUT, quantization=BYTES), **weights)


def norm(epsilon=1e-5, **weights):
    every = dict.fromkeys(("weight", "bias", "mean", "variance"), ones(4))
    return layer(ops.BatchNorm(epsilon), **every | weights)


def with_vector(op):
    vector = Node("vector", ops.Constant(), weights={"value": ones(3)})
    return Graph((INPUT, vector, Node("layer", op, ("input", "vector"))), ("layer",))


IDENTITY = ops.Dropout(0.0)
FAULTY_LAYERS = {
    "no earlier layer": layer(IDENTITY, ("elsewhere",)),
    "reads 'layer'": layer(IDENTITY, ("layer",)),
    "cannot take 2 inputs": layer(IDENTITY, ("input", "input")),
    "takes no weights": layer(IDENTITY, weight=ones(4)),
    "rate is 1": layer(ops.Dropout(1.0)),
    "weight of 4 dimensions": layer(ops.Conv(), weight=ones(4, 4)),
    "in 1 groups does not fit": layer(ops.Conv(), weight=ones(4, 5, 1, 1)),
    "in 0 groups does not fit": conv(groups=0),
    "in 2 groups does not fit": layer(ops.Conv(groups=2), weight=ones(3, 2, 1, 1)),
    r"'bias': \(3,\)": layer(ops.Conv(), weight=ones(4, 4, 1, 1), bias=ones(3)),
    "'extra'": layer(ops.Conv(), weight=ones(4, 4, 1, 1), extra=ones(4)),
    "stride is": conv(stride=(0, 1)),
    "padding is": conv(padding=(0, -1, 0, 0)),
    "dilation is": conv(dilation=(1, 0)),
    "use a larger image": conv(dilation=(4, 4)),
    "the residual is": layer(ops.Conv(), ("input", "input"), weight=ones(4, 4, 3, 3)),
    "needs a vector": layer(ops.Linear(), weight=ones(2, 256)),
    "is float64": layer(ops.Conv(), weight=ones(4, 4, 1, 1, dtype=np.float64)),
    "weight holds NaN": layer(ops.Conv(), weight=ones(4, 4, 1, 1) * np.nan),
    "mean holds NaN or infinity": norm(mean=ones(4) * np.inf),
    "variance is negative": norm(variance=-ones(4)),
    "variance": norm(epsilon=0.0, variance=ones(4) * 0),
    "epsilon is": norm(epsilon=-1.0),
    "not a finite float32": conv(activation=Activation("clip", low=float("nan"))),
    "attribute 1e\\+39": layer(ops.Pad((0, 0, 0), (0, 0, 0), 1e39)),
    "cannot add the shapes": with_vector(ops.Binary("add")),
    "cannot join": with_vector(ops.Concat()),
    "with no pixel": layer(ops.Pool("max", (2, 2), (1, 1), (2, 0, 0, 0))),
    "window of \\(9, 1\\) does not fit": layer(ops.Pool("max", (9, 1), (1, 1))),
    "size is 0": layer(ops.LocalResponseNorm(size=0)),
    "axis 3 is outside": layer(ops.Softmax(3)),
    "axis -1 is outside": layer(ops.Concat(-1)),
    "0:9:1 is not a slice": layer(ops.Slice(1, 0, 9)),
    "-1:4:1 is not a slice": layer(ops.Slice(1, -1, 4)),
    "cannot reshape": layer(ops.Reshape((255,))),
    "empty shape \\(-16": layer(ops.Reshape((-16, -16))),
    "over 6 dimensions": layer(ops.Reshape((1, 1, 1, 1, 4, 8, 8))),
    "not an order": layer(ops.Transpose((0, 1, 1))),
    "do not divide": layer(ops.ChannelShuffle(3)),
    "not a padding": layer(ops.Pad((0, -1, 0), (0, 0, 0))),
    "empty shape \\(4, 0": layer(ops.Resize((0, 4), "nearest", (0.0, 0.0), (1.0, 1.0))),
    "has over 268,435,456 values": layer(ops.Pad((0, 0, 0), (0, 2**14, 2**14))),
    "needs 4 float32 scales": layer(IDENTITY, stored=BYTES[:3]),
    "scale outside": layer(IDENTITY, stored=Quantization.uniform(0, 0, 4)),
    "has a scale outside": layer(IDENTITY, stored=Quantization.uniform(np.nan, 0, 4)),
    "constant cannot be quantised": layer(ops.Constant(), (), BYTES, value=ones(4)),
    "but a float input": int8_conv(source=INPUT),
    "is float32, not int8": int8_conv(weight=ones(4, 4, 1, 1)),
    "weight of -128": int8_conv(weight=np.full((4, 4, 1, 1), -128, np.int8)),
    "weight scale below": int8_conv(scale=-ones(4)),
    "could overflow": int8_conv(bias=ones(4) * 2**31),
}


@pytest.mark.parametrize("message", FAULTY_LAYERS)
def test_a_faulty_layer_is_refused_by_name_in_one_line(message):
    with pytest.raises(GraphError, match=f"^layer 'layer' .*{message}") as refusal:
        verify(FAULTY_LAYERS[message])
    assert "\n" not in str(refusal.value)


FAULTY_GRAPHS = {
    "exactly one input": Graph((), ("input",)),
    "one input, as its first": Graph((INPUT, replace(INPUT, name="second")), ("input",)),
    "has no output": Graph((INPUT,), ()),
    "the output 'missing'": Graph((INPUT,), ("missing",)),
    "the output 'head'": Graph((INPUT,), ("input",), ("head",)),
    "another layer has this name": Graph((INPUT, Node("input", IDENTITY, ("input",))), ("input",)),
    "layers": Graph((INPUT,) * (MAX_LAYERS + 1), ("input",)),
}


@pytest.mark.parametrize("message", FAULTY_GRAPHS)
def test_a_faulty_graph_is_refused(message):
    with pytest.raises(GraphError, match=message):
        verify(FAULTY_GRAPHS[message])


def test_sums_are_refused_only_once_they_could_overflow():
    def linear(depth):
        source = Node("input", ops.Input((depth,)), (), {}, Quantization.uniform(1, 0, depth))
        weight = np.full((1, depth), -127, np.int8)
        return layer(ops.Linear(), source=source, weight=weight, scale=ones(1))

    deepest = 2**30 // (255 * 127)
    verify(linear(deepest))
    with pytest.raises(GraphError, match="could overflow"):
        verify(linear(deepest + 1))
