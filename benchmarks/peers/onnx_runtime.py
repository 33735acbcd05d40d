"""ONNX Runtime with every graph optimisation, in float32 and as a QDQ int8 model."""

import platform
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
from onnxruntime.quantization import QuantFormat, QuantType, quant_pre_process, quantize_static

from benchmarks.entrant import Entrant
from benchmarks.networks import Network

ENGINE = "ONNX Runtime"
ERRORS_ONLY = 3


def entrants(network: Network, threads: int) -> Iterator[Entrant]:
    onnxruntime.set_default_logger_severity(ERRORS_ONLY)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for precision, path in (("float32", network.onnx), ("int8", int8_file(network))):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: network.sample}
        yield Entrant(ENGINE, precision, partial(session.run, None, feed))


def int8_file(network: Network) -> Path:
    return network.cached("int8.onnx", partial(_quantize, network))


def _quantize(network: Network, destination: Path) -> None:
    prepared = destination.with_name("prepared.onnx")
    quant_pre_process(network.onnx, prepared, skip_symbolic_shape=True)
    name = onnxruntime.InferenceSession(prepared).get_inputs()[0].name
    feeds = iter([{name: network.sample}])
    # Its x86 kernels multiply unsigned bytes by signed ones, and its Arm kernels signed by signed.
    unsigned = platform.machine() in ("x86_64", "AMD64")
    quantize_static(
        prepared,
        destination,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=QuantFormat.QDQ,
        per_channel=True,
        reduce_range=unsigned,
        activation_type=QuantType.QUInt8 if unsigned else QuantType.QInt8,
        weight_type=QuantType.QInt8,
        nodes_to_exclude=_box_arithmetic(prepared),
    )


def _box_arithmetic(path: Path) -> list[str]:
    """The nodes from a proposal network's maps to its regions, which bytes would ruin."""
    nodes = onnx.load(path).graph.node
    makers = {name: node for node in nodes for name in node.output}
    waiting = [node.input[1] for node in nodes if node.op_type == "MaxRoiPool"]
    found = set()
    while waiting:
        node = makers.pop(waiting.pop(), None)
        if node is not None and node.op_type != "Conv":
            found.add(node.name)
            waiting += node.input
    return sorted(found)
