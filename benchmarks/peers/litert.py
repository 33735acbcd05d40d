"""LiteRT with XNNPACK, its default delegate. It is handed its input channels last and quantised."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert._pywrap_tensorflow_lite_calibration_wrapper import CalibrationWrapper
from ai_edge_litert.interpreter import Interpreter

from benchmarks.entrant import Entrant
from benchmarks.networks import TEST_DATA, Network
from benchmarks.tflite_writer import tflite_bytes
from falconet.graph import Array

ENGINE = "LiteRT"
PUBLISHED = {"mobilenet_v2": TEST_DATA / "models/coral/tf2_mobilenet_v2_1.0_224_ptq.tflite"}


def entrants(network: Network, threads: int) -> Iterator[Entrant]:
    pixels = np.ascontiguousarray(network.sample.transpose(0, 2, 3, 1))
    plain = network.cached("float32.tflite", lambda to: to.write_bytes(tflite_bytes(network.graph)))
    small = network.cached("int8.tflite", lambda to: to.write_bytes(_quantize(plain, pixels)))
    yield Entrant(ENGINE, "float32", _Session(plain, pixels, threads))
    yield Entrant(ENGINE, "int8", _Session(small, pixels, threads))
    if (published := PUBLISHED.get(network.name)) and published.exists():
        session = _Session(published, pixels, threads)
        yield Entrant(ENGINE, "int8 (Coral's file)", session, comparable=False)


def _quantize(path: Path, pixels: Array) -> bytes:
    """TensorFlow Lite's own post-training quantiser, with a scale for each output channel."""
    model = path.read_bytes()  # The calibrator borrows these bytes without holding on to them.
    calibrator = CalibrationWrapper(model, [], [])
    calibrator.Prepare()
    calibrator.FeedTensor([pixels])
    int8, int32, float32 = (np.dtype(name).num for name in ("int8", "int32", "float32"))
    source, result, allow_float, activations, biases = int8, float32, True, int8, int32
    per_tensor = False
    return bytes(
        calibrator.QuantizeModel(
            source, result, allow_float, activations, biases, per_tensor, per_tensor
        )
    )


class _Session:
    def __init__(self, path: Path, pixels: Array, threads: int) -> None:
        self._interpreter = Interpreter(str(path), num_threads=threads)
        self._interpreter.allocate_tensors()
        (source,) = self._interpreter.get_input_details()
        scale, zero_point = source["quantization"]
        if scale:
            limits = np.iinfo(source["dtype"])
            pixels = np.rint(pixels / scale + zero_point).clip(limits.min, limits.max)
        self._interpreter.set_tensor(source["index"], pixels.astype(source["dtype"]))
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]

    def __call__(self) -> list[Array]:
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]
