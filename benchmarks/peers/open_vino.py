"""OpenVINO set for latency: float32, NNCF's int8, and both with bf16 where the CPU has it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openvino

from benchmarks.entrant import Entrant
from benchmarks.networks import Network

ENGINE = "OpenVINO"


def entrants(network: Network, threads: int) -> Iterator[Entrant]:
    yield _entrant("float32", network.onnx, "f32", network, threads)
    yield int8_entrant(network, threads)
    if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        yield _entrant("bf16", network.onnx, "bf16", network, threads)
        yield _entrant("int8 with bf16", _int8_file(network), "bf16", network, threads)


def int8_entrant(network: Network, threads: int) -> Entrant:
    return _entrant("int8", _int8_file(network), "f32", network, threads)


def _entrant(precision: str, path: Path, floats: str, network: Network, threads: int) -> Entrant:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": floats,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(network.sample))
    return Entrant(ENGINE, precision, lambda: request.infer(share_outputs=True).to_tuple())


def _int8_file(network: Network) -> Path:
    return network.cached("nncf.xml", partial(_quantize, network))


def _quantize(network: Network, draft: Path) -> None:
    import nncf  # Slow to import, and not needed once the file is cached.

    model = openvino.Core().read_model(network.onnx)
    small = nncf.quantize(model, nncf.Dataset([network.sample]), subset_size=1)
    openvino.save_model(small, draft, compress_to_fp16=False)
    network.cached("nncf.bin", draft.with_suffix(".bin").rename)
