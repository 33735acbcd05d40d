"""The benchmarks are only fair if the peers are handed the network that Falconet runs."""

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

from benchmarks.entrant import Entrant
from benchmarks.onnx_writer import write_onnx
from benchmarks.tflite_writer import tflite_bytes
from falconet import zoo
from falconet.graph import reference
from falconet.graph.passes import for_inference


@pytest.fixture(
    scope="module", params=["mobilenet_v2", "mobilenet_v3_small", "googlenet", "resnet18"]
)
def case(request):
    graph = for_inference(zoo.build(request.param, width=0.25, imgsz=(70, 64), classes=10))
    x = np.random.default_rng(0).standard_normal((1, *graph.input_shape), np.float32)
    (expected,) = reference.run(graph, x)
    return graph, x, pytest.approx(expected, abs=1e-4 * float(np.abs(expected).max()))


def test_the_onnx_file_computes_the_graph(case, tmp_path):
    graph, x, expected = case
    write_onnx(graph, tmp_path / "network.onnx")
    (output,) = onnxruntime.InferenceSession(tmp_path / "network.onnx").run(None, {"input": x})
    assert output == expected


def test_the_tflite_file_computes_the_graph(case):
    graph, x, expected = case
    interpreter = Interpreter(model_content=tflite_bytes(graph))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x.transpose(0, 2, 3, 1))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]) == expected


@pytest.mark.parametrize("wrong", [4.01, np.nan])
def test_a_float_peer_with_other_outputs_is_refused(wrong):
    peer = Entrant("Peer", "float32", lambda: [np.array([3.0, wrong])])
    with pytest.raises(ValueError, match="Peer float32 is off by"):
        peer.check([np.array([3.0, 4.0])])


def test_an_int8_peer_reports_its_cosine():
    peer = Entrant("Peer", "int8", lambda: [np.array([4.0, 3.0])])
    assert peer.check([np.array([3.0, 4.0])]) == pytest.approx(24 / 25)
