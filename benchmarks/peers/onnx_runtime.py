"""ONNX Runtime with every graph optimisation, in float32 and as a QDQ int8 model."""

import platform
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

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
    small = network.cached("int8.onnx", partial(_quantize, network))
    for precision, path in (("float32", network.onnx), ("int8", small)):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: network.sample}
        yield Entrant(ENGINE, precision, partial(session.run, None, feed))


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
    )
