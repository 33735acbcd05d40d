"""ONNX Runtime and LiteRT as oracles, and small models in their formats."""

import warnings

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_close(ours, theirs, tolerance=1e-4):
    """Outputs agree in shape, and in value relative to the largest. Ours always have a batch."""
    assert len(ours) == len(theirs)
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.shape in (expected.shape, (1, *expected.shape)), actual.shape
        error = abs(actual - expected).max() / abs(expected).max()
        assert error <= tolerance, error


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes[1:]]


def run_onnx(path, x):
    """Without ONNX Runtime's own fusions, whose int8 kernels saturate on some CPUs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def write_onnx(path, body, shape=(1, 4, 9, 10), opset=18, outputs="y", **constants):
    """A model from ONNX's text syntax, with the input `x`. Lists of integers become int64."""
    sizes = ",".join(map(str, shape))
    results = ",".join(f"float {name}" for name in outputs.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "com.example" : 1]>\n'
        f"test (float[{sizes}] x) => ({results}) {{ {body} }}"
    )
    for output in model.graph.output:
        output.ClearField("type")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def export_onnx(module, path, shape, dynamo=False, **options):
    """Export a torch module, with its batch norms set to the statistics of random images."""
    import torch

    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        module.eval()
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
                layer.weight.uniform_(0.3, 0.7)
                layer.bias.uniform_(-0.2, 0.5)
        module(torch.randn(8, *shape[1:]))
        example = (torch.randn(shape),)
        torch.onnx.export(
            module.eval(), example, path, dynamo=dynamo, verbose=False, input_names=["x"], **options
        )
    return path


def run_tflite(path, x):
    """LiteRT's built-in kernels, with real values in and out. `x` is in the file's layout."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    (source,) = interpreter.get_input_details()
    interpreter.resize_tensor_input(source["index"], x.shape)
    interpreter.allocate_tensors()
    scale, zero = source["quantization"]
    if scale:
        limits = np.iinfo(source["dtype"])
        x = np.clip(np.rint(x / scale) + zero, limits.min, limits.max)
    interpreter.set_tensor(source["index"], x.astype(source["dtype"]))
    interpreter.invoke()
    outputs = []
    for output in interpreter.get_output_details():
        scale, zero = output["quantization"]
        values = interpreter.get_tensor(output["index"]).astype(np.float32)
        outputs.append((values - zero) * (scale or 1))
    return outputs


class TFLiteWriter:
    """Collects operators into a file. A grid is (dtype, scales, zero points, axis)."""

    def __init__(self, shape, grid=None):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []
        self.input = self.tensor(shape, grid)
        self.graph.inputs = [self.input]

    def tensor(self, shape=(), grid=None, dtype=np.float32):
        tensor = schema.TensorT()
        tensor.shape, tensor.name = list(shape), f"tensor{len(self.graph.tensors)}"
        if grid is not None:
            dtype, scale, zero, *axis = grid
            stored = tensor.quantization = schema.QuantizationParametersT()
            stored.scale = np.ravel(scale).tolist()
            stored.zeroPoint = np.broadcast_to(zero, len(stored.scale)).tolist()
            stored.quantizedDimension = sum(axis)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, grid=None):
        values = np.asarray(values)
        narrow = {"float64": np.float32, "int64": np.int32}.get(values.dtype.name, values.dtype)
        values = values.astype(grid[0] if grid else narrow)
        index = self.tensor(values.shape, grid, values.dtype)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        return index

    def add(self, kind, *inputs, table=None, count=1, grid=None, dtype=np.float32, **options):
        """Integers among `inputs` are tensors, and anything else is a new constant."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        operator.outputs = [self.tensor((), grid, dtype) for _ in range(count)]
        if table is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs if count > 1 else operator.outputs[0]

    def write(self, path, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path
