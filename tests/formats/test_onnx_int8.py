"""Quantised ONNX, as ONNX Runtime's quantiser and training with fake quantisation write it."""

import numpy as np
import pytest
from onnxruntime import quantization as ort
from support.engines import assert_close, kinds, normal, run_onnx, write_onnx

import falconet
from falconet.formats.onnx_file import read_onnx
from falconet.graph import SILU, reference
from falconet.graph.fixed_point import fixed_point

SHAPE = (1, 3, 16, 16)
NETWORK = """
    padded = Pad(x, border)
    stem = Conv<strides=[2,2]>(padded, w1, b) a = Clip(stem, zero, six)
    depthwise = Conv<group=8, pads=[1,1,1,1]>(a, w2, b) s = Sigmoid(depthwise) d = Mul(depthwise, s)
    project = Conv(d, w3, b) sum = Add(project, a) r = Relu(sum)
    left = Conv(r, w3, b) l = Relu(left) right = Conv(r, w4) joined = Concat<axis=1>(l, right)
    pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(joined)
    mean = GlobalAveragePool(pooled) flat = Flatten(mean) y = Gemm<transB=1>(flat, w5)
"""
WEIGHTS = {
    "w1": normal(8, 3, 3, 3) / 4,
    "w2": normal(8, 1, 3, 3) / 4,
    "w3": normal(8, 8, 1, 1) / 3,
    "w4": normal(8, 8, 1, 1, seed=1) / 3,
    "w5": normal(5, 16),
    "b": normal(8) / 4,
    "border": [0, 0, 0, 0, 0, 0, 1, 1],
    "zero": 0.0,
    "six": 6.0,
}


class Samples(ort.CalibrationDataReader):
    def __init__(self):
        self.samples = ({"x": normal(*SHAPE, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture
def quantized(tmp_path):
    def quantize(**options):
        source = write_onnx(tmp_path / "float.onnx", NETWORK, SHAPE, **WEIGHTS)
        ort.quantize_static(source, tmp_path / "int8.onnx", Samples(), **options)
        return tmp_path / "int8.onnx"

    return quantize


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "activation_type": ort.QuantType.QUInt8},
        {"activation_type": ort.QuantType.QUInt8, "weight_type": ort.QuantType.QUInt8},
        {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
        {"extra_options": {"DedicatedQDQPair": True}},
        {
            "quant_format": ort.QuantFormat.QOperator,
            "activation_type": ort.QuantType.QUInt8,
            "weight_type": ort.QuantType.QUInt8,
        },
    ],
    ids=["int8", "per-channel", "uint8", "symmetric", "dedicated", "operators"],
)
def test_a_quantised_network_stays_integer_and_fuses(quantized, options):
    path, x = quantized(**options), normal(*SHAPE)
    graph = read_onnx(path).graph
    assert_close(reference.run(graph, x), run_onnx(path, x), tolerance=0.03)
    assert kinds(graph) == [
        *["Conv"] * 5,
        "Concat",
        "Pool",
        "GlobalAveragePool",
        "Reshape",
        "Linear",
    ]
    stem, depthwise, project, left, right = graph.nodes[1:6]
    assert all(node.quantization is not None for node in graph.nodes)
    assert all(node.is_integer for node in graph.nodes if "weight" in node.weights)
    assert all(fixed_point(node) for node in (stem, left, right, graph.nodes[-1]))
    assert (depthwise.op.activation, len(project.inputs)) == (SILU, 2)
    assert left.quantization == right.quantization


def test_compiled_code_runs_a_quantised_network(quantized):
    path, x = quantized(per_channel=True), normal(*SHAPE)
    model = falconet.load(path, threads=1)
    assert model.precision == "int8"
    assert_close(model.run(x), run_onnx(path, x), tolerance=0.03)


def test_scales_for_each_input_channel_fold_into_the_weights(tmp_path):
    body = """q = QuantizeLinear(x, scales, zeros) a = DequantizeLinear(q, scales, zeros)
        w = DequantizeLinear(codes, step) y = Conv(a, w)"""
    constants = {
        "scales": [0.02, 0.05, 0.03],
        "zeros": np.array([100, 128, 140], np.uint8),
        "codes": (normal(4, 3, 3, 3) * 40).clip(-128, 127).astype(np.int8),
        "step": 0.01,
    }
    path, x = write_onnx(tmp_path / "model.onnx", body, SHAPE, **constants), normal(*SHAPE)
    graph = read_onnx(path).graph
    assert graph.nodes[-1].is_integer
    assert_close(reference.run(graph, x), run_onnx(path, x), tolerance=0.02)


def test_quantised_weights_on_a_float_input_run_as_float32(tmp_path):
    body = "w = DequantizeLinear(codes, step) t = Transpose<perm=[1,0,2,3]>(w) y = Conv(x, t)"
    codes = (normal(3, 4, 3, 3) * 30).astype(np.int8)
    path = write_onnx(tmp_path / "model.onnx", body, SHAPE, codes=codes, step=0.01)
    spec, x = read_onnx(path), normal(*SHAPE)
    assert spec.precision == "float32"
    assert_close(reference.run(spec.graph, x), run_onnx(path, x))
