"""Each ONNX operation, in the forms that exporters write, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.engines import assert_close, kinds, normal, run_onnx, write_onnx

from falconet.formats.onnx_file import read_onnx
from falconet.graph import HARD_SIGMOID, HARD_SWISH, SILU, Activation, reference
from falconet.graph.passes import for_inference

SHAPE = (1, 4, 9, 10)
CONSTANTS = {
    "w": normal(6, 4, 3, 3),
    "grouped": normal(6, 2, 3, 2),
    "square": normal(4, 4, 1, 1),
    "b": normal(6),
    "c": normal(4),
    "positive": abs(normal(4)) + 0.1,
    "each": normal(4, 1, 1),
    "columns": normal(10),
    "matrix": normal(10, 7),
    "dense": normal(6, 360),
    "half": 0.5,
    "one": 1.0,
    "three": 3.0,
    "six": 6.0,
    "zero": 0.0,
    "sixth": 0.16667,
    "root2": 2**0.5,
    "lowest": -np.inf,
    "i0": 0,
    "i1": 1,
    "i2": 2,
    "first": [0],
    "second": [1],
    "third": [2],
    "last": [-1],
    "spatial": [2, 3],
    "border": [0, 0, 1, 2, 0, 0, 2, 1],
}


def imported(folder, body, shape=SHAPE, opset=18, outputs="y", **constants):
    """The graph that runs, once its outputs are known to be ONNX Runtime's."""
    path = write_onnx(folder / "model.onnx", body, shape, opset, outputs, **CONSTANTS | constants)
    graph, x = for_inference(read_onnx(path).graph), normal(*shape) * 2
    assert_close(reference.run(graph, x), run_onnx(path, x))
    return graph


UNARY = "Abs Elu Celu Selu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish Neg"
UNARY += " Reciprocal Relu Sigmoid Softmax Softplus Softsign Tanh GlobalMaxPool Flatten Transpose"
BODIES = [
    *(f"y = {kind}(x)" for kind in UNARY.split()),
    *(
        f"y = {kind}({operands})"
        for kind in ("Add", "Sub", "Mul", "Div", "Max", "Min")
        for operands in ("x, each", "columns, x", "three, x")
    ),
    *(
        f"y = Reduce{kind}<keepdims={keep}>(x, {axes})"
        for kind, keep in (("Mean", 1), ("Max", 0), ("Min", 1), ("Sum", 0), ("L2", 1))
        for axes in ("spatial", "second", "third", "last")
    ),
    "y = ReduceMean(x)",
    *(
        f"u = Unsqueeze(x, second) n = Exp(u) k = Concat<axis=1>(u, n, u)"
        f" y = Reduce{kind}(k, second)"
        for kind in ("Mean", "Sum", "Min")
    ),
    'y = Gelu<approximate="tanh">(x)',
    "y = PRelu(x, each)",
    "y = Clip(x, , one)",
    "y = Sum(x, x, each)",
    "y = Mean(x, each)",
    "y = Pow(x, three)",
    "a = Abs(x) p = Pow(a, root2) y = Sqrt(p)",
    "a = ArgMax<axis=1, keepdims=0>(x) y = Cast<to=1>(a)",
    "r = Relu(x) a = ArgMax<axis=1, select_last_index=1>(r) y = Cast<to=1>(a)",
    "y = Softmax<axis=1>(x)",
    "y = Conv<pads=[0,1,2,3], strides=[2,1], dilations=[1,2]>(x, w, b)",
    'y = Conv<auto_pad="SAME_UPPER", strides=[2,2], group=2>(x, grouped)',
    'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)',
    "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
    'y = MaxPool<kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_UPPER">(x)',
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
    "y = BatchNormalization<epsilon=0.01>(x, c, c, c, positive)",
    "y = InstanceNormalization(x, positive, c)",
    "y = GroupNormalization<num_groups=2>(x, positive, c)",
    "y = LayerNormalization(x, columns, columns)",
    "y = LpNormalization<axis=1>(x)",
    "y = LRN<size=3, alpha=0.1>(x)",
    "y = MatMul(x, matrix)",
    "y = MatMul(x, columns)",
    "t = Transpose<perm=[0,1,3,2]>(x) y = MatMul(x, t)",
    "t = Transpose<perm=[0,1,3,2]>(x) m = Transpose(matrix) y = MatMul(m, t)",
    "f = Flatten(x) y = Gemm<transB=1, alpha=0.5, beta=2.0>(f, dense, b)",
    *(f'y = Pad<mode="{mode}">(x, border)' for mode in ("reflect", "edge", "wrap")),
    "y = Pad(x, border, three)",
    "y = Pad(x, spatial, , second)",
    "p = Constant<value_ints=[0,0,-1,2,0,0,1,-3]>() y = Pad(x, p)",
    "e = Constant<value_ints=[-99]>() y = Slice(x, last, e, second, last)",
    "y = Slice(x, second, last, last, third)",
    "i = Constant<value_ints=[2,1,0,0,-1]>() y = Gather<axis=1>(x, i)",
    "y = Gather<axis=2>(x, i1)",
    "p, q, r = Split<axis=3, num_outputs=3>(x) y = Concat<axis=-1>(r, p, q)",
    "s = SplitToSequence<axis=1>(x, i2) y = SequenceAt(s, i1)",
    "r = Constant<value_ints=[1,2,1,3]>() y = Tile(x, r)",
    "g = GlobalAveragePool(x) s = Shape(x) y = Expand(g, s)",
    "y = DepthToSpace<blocksize=2>(x)",
    'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
    "d = DepthToSpace<blocksize=2>(x) y = SpaceToDepth<blocksize=2>(d)",
    "u = Unsqueeze(x, spatial) y = Squeeze(u, third)",
    "s = Shape(x) n = Gather(s, i2) k = Equal(n, i1)"
    " y = If<then_branch = a () => (float t) { t = Relu(x) },"
    " else_branch = b () => (float e) { e = Sigmoid(x) }>(k)",
]


@pytest.mark.parametrize("body", BODIES)
def test_operation(tmp_path, body):
    imported(tmp_path, body, opset=21)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "y = Softmax<axis=2>(x)",
        "y = Clip<min=-0.5, max=2.0>(x)",
        "y = Slice<starts=[1,-4], ends=[3,1000], axes=[1,3]>(x)",
        "y = Pad<pads=[0,0,1,1,0,0,2,2], value=1.5>(x)",
        "y = ReduceMean<axes=[2,3], keepdims=0>(x)",
        "p, y = Split<axis=1, split=[1,3]>(x)",
        "u = Unsqueeze<axes=[1]>(x) y = Squeeze<axes=[1]>(u)",
        "y = Upsample(x, scales)",
        'y = Upsample<mode="linear">(x, scales)',
        "y, mask = Dropout<ratio=0.3>(x)",
    ],
)
def test_opset_9(tmp_path, body):
    imported(tmp_path, body, opset=9, scales=[1.0, 1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "convention", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(
    "mode",
    [
        'mode="nearest"',
        'nearest_mode="floor"',
        'nearest_mode="ceil"',
        'nearest_mode="round_prefer_ceil"',
        'mode="linear"',
        'mode="cubic"',
        'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5',
    ],
)
def test_resize(tmp_path, mode, convention):
    resize = f'Resize<{mode}, coordinate_transformation_mode="{convention}">'
    body = f"y = {resize}(x, , scales) z = {resize}(x, , , sizes)"
    imported(tmp_path, body, outputs="y z", scales=[1, 1, 2, 0.5], sizes=[1, 4, 4, 16])


def test_antialiased_resize(tmp_path):
    body = 'y = Resize<mode="linear", antialias=1, exclude_outside=1>(x, , , sizes)'
    imported(tmp_path, body, sizes=[1, 4, 4, 3])


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (2, "strides=[2,2]"),
        (4, "strides=[2,2], pads=[1,1,1,1]"),
        (3, "strides=[2,3], pads=[1,0,1,2], output_padding=[1,2]"),
        (3, "strides=[2,2], dilations=[2,1], group=2"),
        (3, "pads=[3,1,0,4]"),
        (1, "strides=[3,2], group=4"),
        (3, 'strides=[2,2], auto_pad="SAME_UPPER"'),
        (3, 'strides=[2,2], auto_pad="SAME_LOWER"'),
        (3, "strides=[2,2], output_shape=[18,20]"),
    ],
)
def test_transposed_convolution(tmp_path, kernel, options):
    imported(tmp_path, f"y = ConvTranspose<{options}>(x, k)", k=normal(4, 3, kernel, kernel))


def test_one_dimensional_layers(tmp_path):
    body = """c1 = Conv<pads=[1,2], strides=[2]>(x, k) p = MaxPool<kernel_shape=[2]>(c1)
        y = ConvTranspose<strides=[2], pads=[1,0]>(p, k, c)"""
    imported(tmp_path, body, shape=(1, 4, 20), k=normal(4, 4, 3))


@pytest.mark.parametrize(
    ("spelling", "activation"),
    [
        ("s = Sigmoid(v) y = Mul(v, s)", SILU),
        ("n = Neg(v) e = Exp(n) d = Add(one, e) y = Div(v, d)", SILU),
        ("s = HardSigmoid<alpha=0.16666667>(v) y = Mul(s, v)", HARD_SWISH),
        ("a = Add(v, three) r = Clip(a, zero, six) m = Mul(v, r) y = Div(m, six)", HARD_SWISH),
        (
            "a = Add(v, three) r = Relu(a) l = Min(r, six) m = Mul(l, sixth) y = Mul(m, v)",
            HARD_SWISH,
        ),
        ("a = Add(v, three) r = Clip(a, zero, six) y = Div(r, six)", HARD_SIGMOID),
        ("m = Mul(v, half) y = Max(v, m)", Activation("leaky_relu", slope=0.5)),
        (
            "d = Div(v, root2) e = Erf(d) a = Add(e, one) m = Mul(v, a) y = Mul(m, half)",
            Activation("gelu"),
        ),
    ],
)
def test_spelled_out_activations_fuse_into_their_layer(tmp_path, spelling, activation):
    graph = imported(tmp_path, f"v = Conv(x, w, b) {spelling}")
    assert kinds(graph) == ["Conv"]
    assert graph.nodes[1].op.activation == activation


@pytest.mark.parametrize("guarded", ["Relu(x)", "HardSigmoid(x)"])
def test_an_epsilon_is_not_mistaken_for_rounding(tmp_path, guarded):
    imported(tmp_path, f"r = {guarded} a = Add(r, epsilon) y = Reciprocal(a)", epsilon=1e-9)


def test_standardised_weights_are_folded(tmp_path):
    body = """flat = Reshape(w, rows) s = Shape(w)
        n, mean, variance = BatchNormalization<training_mode=1>(flat, b, b, m, v)
        k = Reshape(n, s) y = Conv(x, k)"""
    assert kinds(imported(tmp_path, body, rows=[1, 6, -1], m=[0.0] * 6, v=[1.0] * 6)) == ["Conv"]


def test_a_function_that_only_resembles_an_activation_is_kept(tmp_path):
    body = "big = Mul(x, gain) s = Sigmoid(big) m = Mul(big, s) y = Min(m, limit)"
    assert imported(tmp_path, body, gain=100.0, limit=200.0).nodes[-1].op.activation.high == 200


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "r = Reshape(x, groups) t = Transpose<perm=[0,2,1,3,4]>(r) s = Shape(x)"
            " y = Reshape(t, s)",
            ["ChannelShuffle"],
        ),
        ("y = ReduceMean(x, spatial)", ["GlobalAveragePool"]),
        ("y = AveragePool<kernel_shape=[9,10]>(x)", ["GlobalAveragePool"]),
        ("y = AveragePool<kernel_shape=[10,11], pads=[0,0,1,1]>(x)", ["GlobalAveragePool"]),
        ("v = Conv(x, square) m = Mul(v, each) a = Sub(each, m) y = Relu(a)", ["Conv"]),
        ("s = Sub(x, each) y = Div(s, three)", ["Conv"]),
        (
            "f = Flatten(x) t = Transpose(dense) m = MatMul(f, t) y = Add(b, m)",
            ["Reshape", "Linear"],
        ),
        ("p = Pad(x, border, lowest) y = MaxPool<kernel_shape=[3,3]>(p)", ["Pool"]),
        ("p = Pad(x, border) y = MaxPool<kernel_shape=[3,3]>(p)", ["Pad", "Pool"]),
        ("p = Pad(x, border) y = AveragePool<kernel_shape=[3,3]>(p)", ["Pool"]),
        (
            "g = GlobalAveragePool(x) s = Shape(x) e = Expand(g, s) y = Mul(x, e)",
            ["GlobalAveragePool", "Binary"],
        ),
    ],
)
def test_compact_forms_are_recovered(tmp_path, body, expected):
    assert kinds(imported(tmp_path, body, groups=[1, 2, 2, 9, 10])) == expected


def test_an_nhwc_network_takes_nchw_and_keeps_no_transpose(tmp_path):
    body = """t = Transpose<perm=[0,3,1,2]>(x) v = Conv<pads=[1,1,1,1]>(t, k)
        n = Transpose<perm=[0,2,3,1]>(v) a = Add(n, c) r = Relu(a) m = ReduceMean(r, rows)
        e = Mul(r, m) f = Flatten(e) y = Gemm<transB=1>(f, dense)"""
    constants = CONSTANTS | {"k": normal(4, 3, 3, 3), "rows": [1, 2]}
    path = write_onnx(tmp_path / "model.onnx", body, (1, 9, 10, 3), **constants)
    graph, x = for_inference(read_onnx(path).graph), normal(1, 3, 9, 10)
    assert_close(reference.run(graph, x), run_onnx(path, x.transpose(0, 2, 3, 1)))
    assert kinds(graph) == ["Conv", "GlobalAveragePool", "Binary", "Reshape", "Linear"]


@settings(max_examples=60)
@given(st.data())
def test_any_chain_of_rearrangements(tmp_path_factory, data):
    shape, lines, constants = [1, 4, 6, 6], ["v0 = Identity(x)"], {}
    steps = data.draw(st.lists(st.sampled_from("RRTTSCMA"), min_size=2, max_size=7))
    for index, step in enumerate(steps):
        old, new, axis = f"v{index}", f"v{index + 1}", data.draw(st.integers(0, len(shape) - 1))
        if step == "R":
            rest, shape = int(np.prod(shape)), []
            for _ in range(data.draw(st.integers(0, 3))):
                sizes = [size for size in range(1, 13) if rest % size == 0]
                shape.append(data.draw(st.sampled_from(sizes)))
                rest //= shape[-1]
            constants[f"k{index}"] = shape = [*shape, rest]
            lines.append(f"{new} = Reshape({old}, k{index})")
        elif step == "T":
            order = list(data.draw(st.permutations(range(len(shape)))))
            shape = [shape[each] for each in order]
            lines.append(f"{new} = Transpose<perm={order}>({old})")
        elif step == "S":
            lines.append(f"{new} = Softmax<axis={axis}>({old})")
        elif step == "A":
            constants[f"k{index}"] = normal(*shape[axis : axis + 1], *[1] * len(shape[axis + 1 :]))
            lines.append(f"{new} = Sub({old}, k{index})")
        elif step == "M":
            lines.append(
                f"m{index} = ReduceMean<axes=[{axis}]>({old}) {new} = Add(m{index}, {old})"
            )
        else:
            shape = [size * (1 + (each == axis)) for each, size in enumerate(shape)]
            lines.append(f"n{index} = Neg({old}) {new} = Concat<axis={axis}>({old}, n{index})")
    folder = tmp_path_factory.mktemp("chain")
    imported(folder, " ".join(lines), (1, 4, 6, 6), 17, f"v{len(steps)}", **constants)
