"""Each TFLite operation against LiteRT, on models written here."""

import itertools

import numpy as np
import pytest
from support.engines import TFLiteWriter, assert_close, kinds, normal, run_tflite

from falconet.errors import FalconetError
from falconet.formats.tflite_file import read_tflite
from falconet.graph import SILU, reference
from falconet.graph.fixed_point import fixed_point
from falconet.graph.passes import for_inference

SHAPE = (1, 10, 12, 4)
SAME, VALID = 0, 1
RELU6 = 3
UNIT_STRIDE = {"strideH": 1, "strideW": 1}
BORDER = [[0, 0], [1, 2], [2, 1], [0, 0]]


def imported(folder, writer, *outputs, steps=None):
    """The graph that runs, once its outputs are known to be LiteRT's, or within `steps` of them."""
    path = writer.write(folder / "model.tflite", *outputs)
    graph, x = for_inference(read_tflite(path).graph), normal(*SHAPE)
    ours, theirs = reference.run(graph, x.transpose(0, 3, 1, 2)), run_tflite(path, x)
    if steps is None:
        assert_close(ours, theirs)
    else:
        assert (
            abs(ours[0] - theirs[0]).max() < (steps + 0.5) * graph.nodes[-1].quantization.scale[0]
        )
    return graph


UNARY = "ABS ELU EXP GELU HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
CASES = [
    *((kind, [], {}) for kind in [*UNARY.split(), "SQUARE", "TANH"]),
    *(
        (kind, [normal(*shape)], {"table": kind.title(), "fusedActivationFunction": fused})
        for kind in ("ADD", "SUB", "MUL", "DIV")
        for fused, shape in enumerate([(4,), (12, 1), (1,), (10, 12, 4)])
    ),
    *((kind, [normal(4)], {}) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")),
    *(
        (kind, [axes], {"table": "Reducer", "keepDims": len(axes) == 1})
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
        for axes in ([1, 2], [-1], [1])
    ),
    *(
        (
            kind,
            [size],
            {"table": table, "alignCorners": mode == 1, "halfPixelCenters": mode == 2},
        )
        for kind, table in [
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for mode, size in itertools.product(range(3), ([20, 24], [7, 17]))
    ),
    *(
        (
            kind,
            [],
            {"table": "Pool2D", "padding": padding, "strideH": 2, "strideW": 3}
            | {"filterHeight": 3, "filterWidth": 4},
        )
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        for padding in (SAME, VALID)
    ),
    ("PRELU", [normal(1, 1, 4)], {}),
    ("LEAKY_RELU", [], {"table": "LeakyRelu", "alpha": 0.1}),
    ("GELU", [], {"table": "Gelu", "approximate": True}),
    ("SOFTMAX", [], {"table": "Softmax", "beta": 0.5}),
    ("L2_NORMALIZATION", [], {"table": "L2Norm"}),
    ("ARG_MAX", [[3]], {"table": "ArgMax", "outputType": 2, "dtype": np.int32}),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        [],
        {"table": "LocalResponseNormalization", "radius": 1, "bias": 2, "alpha": 0.1, "beta": 0.75},
    ),
    ("CONV_2D", [normal(5, 3, 3, 4), normal(5)], {"table": "Conv2D", "strideH": 2, "strideW": 1}),
    (
        "CONV_2D",
        [normal(6, 3, 2, 2), normal(6)],
        {"table": "Conv2D", "padding": VALID, "dilationHFactor": 2, **UNIT_STRIDE},
    ),
    (
        "DEPTHWISE_CONV_2D",
        [normal(1, 3, 3, 8), normal(8)],
        {"table": "DepthwiseConv2D", "depthMultiplier": 2, "strideH": 2, "strideW": 2},
    ),
    ("FULLY_CONNECTED", [normal(5, 480), normal(5)], {"table": "FullyConnected"}),
    ("FULLY_CONNECTED", [normal(5, 4), -1], {"table": "FullyConnected", "keepNumDims": True}),
    ("BATCH_MATMUL", [normal(5, 4)], {"table": "BatchMatMul", "adjY": True}),
    ("PAD", [BORDER], {}),
    ("PADV2", [[[0, 0], [0, 0], [1, 0], [2, 1]], [1.5]], {}),
    ("MIRROR_PAD", [BORDER], {"table": "MirrorPad", "mode": 0}),
    ("MIRROR_PAD", [BORDER], {"table": "MirrorPad", "mode": 1}),
    ("RESHAPE", [[1, -1, 2]], {}),
    ("RESHAPE", [], {"table": "Reshape", "newShape": [120, 4]}),
    ("TRANSPOSE", [[0, 2, 3, 1]], {}),
    ("EXPAND_DIMS", [[-2]], {}),
    ("SLICE", [[0, 1, 2, 1], [1, -1, 5, 2]], {}),
    (
        "STRIDED_SLICE",
        [[0, 1, 5, -1], [0, 0, 6, 0], [1, 2, 1, -1]],
        {"table": "StridedSlice", "beginMask": 1, "endMask": 11, "shrinkAxisMask": 4},
    ),
    (
        "STRIDED_SLICE",
        [[0, 0, 1], [0, 0, 3], [1, 1, 1]],
        {"table": "StridedSlice", "ellipsisMask": 1, "newAxisMask": 2},
    ),
    ("GATHER", [[2, 1, 0]], {"table": "Gather", "axis": 3}),
    ("REVERSE_V2", [[3]], {}),
    ("TILE", [[1, 2, 1, 2]], {}),
    ("DEPTH_TO_SPACE", [], {"table": "DepthToSpace", "blockSize": 2}),
    ("SPACE_TO_DEPTH", [], {"table": "SpaceToDepth", "blockSize": 2}),
]


@pytest.mark.parametrize(("kind", "constants", "options"), CASES, ids=[case[0] for case in CASES])
def test_operation(tmp_path, kind, constants, options):
    net = TFLiteWriter(SHAPE)
    imported(tmp_path, net, net.add(kind, net.input, *constants, **options))


@pytest.mark.parametrize(
    ("kernel", "padding", "size"),
    [(2, SAME, (20, 24)), (3, SAME, (20, 23)), (4, SAME, (20, 24)), (3, VALID, (21, 25))],
)
def test_transposed_convolution(tmp_path, kernel, padding, size):
    net = TFLiteWriter(SHAPE)
    inputs = [1, *size, 3], normal(3, kernel, kernel, 4), net.input, normal(3)
    options = {"table": "TransposeConv", "padding": padding, "strideH": 2, "strideW": 2}
    imported(tmp_path, net, net.add("TRANSPOSE_CONV", *inputs, **options))


def test_a_convolution_on_a_batch_of_pixel_blocks_is_a_dilated_one(tmp_path):
    net = TFLiteWriter(SHAPE)
    x = net.add("SPACE_TO_BATCH_ND", net.input, [3, 2], [[3, 5], [2, 2]])
    x = net.add(
        "CONV_2D", x, normal(5, 3, 3, 4), normal(5), table="Conv2D", padding=VALID, **UNIT_STRIDE
    )
    x = net.add("BATCH_TO_SPACE_ND", x, [3, 2], [[0, 2], [0, 0]])
    assert imported(tmp_path, net, x).nodes[1].op.dilation == (3, 2)


def test_splits_joins_and_shape_arithmetic(tmp_path):
    net = TFLiteWriter(SHAPE)
    a, b = net.add("SPLIT", [3], net.input, table="Split", numSplits=2, count=2)
    _, c = net.add("SPLIT_V", net.input, [3, -1], [3], table="SplitV", numSplits=2, count=2)
    joined = net.add("CONCATENATION", b, c, a, table="Concatenation", axis=-1)
    pair = net.add("UNPACK", a, table="Unpack", num=2, axis=3, count=2)
    packed = net.add("PACK", *pair[::-1], table="Pack", valuesCount=2, axis=1)
    shape = net.add("SHAPE", net.input, table="Shape", outType=2, dtype=np.int32)
    size = net.add("SLICE", shape, [1], [2], dtype=np.int32)
    doubled = net.add("MUL", size, [2], table="Mul", dtype=np.int32)
    imported(tmp_path, net, net.add("RESIZE_BILINEAR", joined, doubled), packed)


def test_an_nhwc_network_keeps_no_transpose(tmp_path):
    net = TFLiteWriter(SHAPE)
    x = net.add("CONV_2D", net.input, normal(6, 3, 3, 4), normal(6), table="Conv2D", **UNIT_STRIDE)
    x = net.add("MUL", x, net.add("LOGISTIC", x))
    x = net.add("TRANSPOSE", net.add("RESHAPE", x, [1, 10, 12, 2, 3]), [0, 1, 2, 4, 3])
    x = net.add("RESHAPE", x, [1, 10, 12, 6])
    gate = net.add("MEAN", x, [1, 2], table="Reducer", keepDims=True)
    x = net.add("MUL", gate, x)
    y = net.add("FULLY_CONNECTED", x, normal(5, 720), normal(5), table="FullyConnected")
    graph = imported(tmp_path, net, y)
    expected = ["Conv", "ChannelShuffle", "GlobalAveragePool", "Binary", "Reshape", "Linear"]
    assert kinds(graph) == expected
    assert graph.nodes[1].op.activation == SILU


def test_float16_weights_run_as_float32(tmp_path):
    net = TFLiteWriter(SHAPE)
    weight = net.add("DEQUANTIZE", normal(5, 3, 3, 4).astype(np.float16))
    y = net.add("CONV_2D", net.input, weight, normal(5), table="Conv2D", **UNIT_STRIDE)
    assert not imported(tmp_path, net, y).is_quantized


def quantized_conv(net, x, input_scale, grid, weight_grid, codes, **options):
    bias_grid = (np.int32, np.multiply(weight_grid[1], input_scale), 0, 0)
    bias = net.constant(normal(len(codes)) * 0.3 / bias_grid[1], bias_grid)
    weight = net.constant(codes, weight_grid)
    return net.add("CONV_2D", x, weight, bias, table="Conv2D", grid=grid, **UNIT_STRIDE, **options)


def int8_codes(*shape):
    return np.random.default_rng(1).integers(-127, 128, shape)


def test_int8_layers_stay_integer_and_fuse(tmp_path):
    net = TFLiteWriter(SHAPE, (np.int8, 0.031, 3))
    weights = (np.int8, [0.002, 0.001, 0.0015, 0.0005], 0, 0)
    padded = net.add("PAD", net.input, BORDER, grid=(np.int8, 0.031, 3))
    grid = (np.int8, 6 / 255, -128)
    x = quantized_conv(
        net, padded, 0.031, grid, weights, int8_codes(4, 4, 4, 4), padding=VALID,
        fusedActivationFunction=RELU6,
    )  # fmt: skip
    x = quantized_conv(net, x, 6 / 255, (np.int8, 0.043, 7), weights, int8_codes(4, 3, 3, 4))
    x = net.add("ADD", x, net.input, table="Add", grid=(np.int8, 0.052, -4))
    x = quantized_conv(net, x, 0.052, (np.int8, 0.021, 0), weights, int8_codes(4, 1, 1, 4))
    y = net.add("HARD_SWISH", x, grid=(np.int8, 0.011, -90))
    graph = imported(tmp_path, net, y, steps=3)
    assert kinds(graph) == ["Conv", "Conv", "Conv", "Transpose"]
    first, residual, last = graph.nodes[1:4]
    assert all(node.is_integer for node in (first, residual, last))
    assert (first.weights["weight"] == int8_codes(4, 4, 4, 4).transpose(0, 3, 1, 2)).all()
    assert len(residual.inputs) == 2
    assert fixed_point(first) is not None
    assert fixed_point(last).curve is not None


@pytest.mark.parametrize("grid", [(np.int8, 0.019, -128), (np.int8, 2 / 255, 0)])
def test_a_range_that_stands_for_a_clip_is_not_fused_away(tmp_path, grid):
    net = TFLiteWriter(SHAPE, (np.int8, 0.031, 3))
    x = quantized_conv(net, net.input, 0.031, grid, (np.int8, 0.003, 0), int8_codes(4, 3, 3, 4))
    y = net.add("ADD", x, net.input, table="Add", grid=(np.int8, 0.062, 0))
    imported(tmp_path, net, y, steps=1)


@pytest.mark.parametrize("zero_point", [0, 60, 128, 204])
def test_uint8_weights_are_recentred(tmp_path, zero_point):
    net = TFLiteWriter(SHAPE, (np.uint8, 0.031, 128))
    codes = np.random.default_rng(0).integers(0, 256, (6, 3, 3, 4))
    y = quantized_conv(
        net, net.input, 0.031, (np.uint8, 0.041, 120), (np.uint8, 0.002, zero_point), codes
    )
    layer = imported(tmp_path, net, y, steps=1).nodes[1]
    assert fixed_point(layer) is not None
    real = layer.weights["weight"] * layer.weights["scale"][:, None, None, None] / (0.031 * 0.002)
    errors = real - (codes - zero_point).transpose(0, 3, 1, 2)
    assert errors.std() < 0.6
    assert abs(errors.sum(axis=(1, 2, 3))).max() < 1.3


def test_a_dead_channel_keeps_its_bias_and_the_integer_route(tmp_path):
    net = TFLiteWriter(SHAPE, (np.int8, 0.031, 3))
    weights = (np.int8, [0.002, 1e-8, 0.001, 2e-8], 0, 0)
    y = quantized_conv(net, net.input, 0.031, (np.int8, 0.02, 5), weights, int8_codes(4, 1, 1, 4))
    assert fixed_point(imported(tmp_path, net, y, steps=1).nodes[1]) is not None


def test_unsupported_operations_are_listed_together(tmp_path):
    net = TFLiteWriter(SHAPE)
    y = net.add("FLOOR", net.add("SIN", net.add("RELU", net.add("SIN", net.input))))
    with pytest.raises(FalconetError) as raised:
        read_tflite(net.write(tmp_path / "model.tflite", y))
    assert "SIN (at 'tensor1', 'tensor3'); FLOOR (at 'tensor4')" in str(raised.value)
