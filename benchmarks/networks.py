"""The networks under test, in the forms that Falconet and the peers start from."""

import os
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Literal

import numpy as np
import platformdirs
from PIL import Image

from benchmarks.onnx_writer import write_modern, write_onnx
from falconet.api.load import load_spec
from falconet.api.quantize import quantize
from falconet.graph import Array, Graph, ModelSpec, Precision, Preprocessing
from falconet.graph.passes import for_inference
from falconet.storage import atomic_write

CACHE = Path(
    os.environ.get("FALCONET_BENCH_CACHE") or platformdirs.user_cache_path("falconet-bench")
)
TEST_DATA = Path(os.environ.get("FALCONET_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
PACKAGE = Path(str(files("falconet")))
PHOTO = PACKAGE / "samples" / "coffee.jpg"

IMAGENET = Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), 256, "bicubic")


class MissingInputError(Exception):
    """A measurement that this machine lacks the data or the hardware for."""


def find_data(name: str) -> Path:
    if not (TEST_DATA / name).exists():
        raise MissingInputError(f"no {name} in {TEST_DATA}; set FALCONET_TEST_DATA")
    return TEST_DATA / name


def _make_once(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        with atomic_write(path) as draft:
            write(draft)
    return path


def _checksum(parts: Iterable[bytes | memoryview]) -> str:
    total = 0
    for part in parts:
        total = zlib.crc32(part, total)
    return f"{total:08x}"


def quantizer_version() -> str:
    return _checksum(path.read_bytes() for path in sorted((PACKAGE / "quantization").glob("*.py")))


class Network:
    """A zoo network. The peers get it as ONNX, written from the graph that Falconet runs."""

    def __init__(self, name: str, weights: Literal["pretrained"] | None = "pretrained") -> None:
        self.name, self.weights = name, weights

    def spec(self, precision: Precision) -> ModelSpec:
        return load_spec(self.name, precision=precision, weights=self.weights)

    @cached_property
    def graph(self) -> Graph:
        return for_inference(self.spec("float32").graph)

    @cached_property
    def onnx(self) -> Path:
        return self.cached("float32.onnx", lambda path: write_onnx(self.graph, path))

    @cached_property
    def sample(self) -> Array:
        """The one input that every engine is timed and checked on, and that peers calibrate on."""
        _, height, width = self.graph.input_shape
        pixels = np.asarray(Image.open(PHOTO).resize((width, height)), np.float32)
        return np.ascontiguousarray((pixels.transpose(2, 0, 1)[None] - 127) / 128)

    def cached(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file made from this network, which is written on first use."""
        return _make_once(self._folder / name, write)

    @cached_property
    def _folder(self) -> Path:
        weights = (array for node in self.graph.nodes for array in node.weights.values())
        return CACHE / f"{self.name}-{_checksum(np.ravel(array).data for array in weights)}"


class Imported(Network):
    """An ONNX file, which Falconet and the peers all read. Its int8 form comes from `quantize`."""

    def __init__(self, name: str, find: Callable[[], Path], preprocessing: Preprocessing) -> None:
        super().__init__(name)
        self._find, self._preprocessing = find, preprocessing

    @cached_property
    def onnx(self) -> Path:
        return self.cached("float32.onnx", lambda path: write_modern(self._find(), path))

    def spec(self, precision: Precision) -> ModelSpec:
        spec = replace(load_spec(self._find()), preprocessing=self._preprocessing)
        if precision == "float32":
            return spec
        photos = find_data("imagenet/calibration")
        name = f"int8-{quantizer_version()}.falconet"
        return load_spec(self.cached(name, lambda path: quantize(spec, photos, path)))


def _from_timm(name: str, checkpoint: str) -> Imported:
    def export(path: Path) -> None:
        import timm
        import torch

        model = timm.create_model(checkpoint, pretrained=True).eval()
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(model, example, path, external_data=False, verbose=False)

    return Imported(name, lambda: _make_once(CACHE / f"{checkpoint}.onnx", export), IMAGENET)


def network(name: str) -> Network:
    match name:
        case "efficientnet_b0":
            return _from_timm(name, "efficientnet_b0.ra_in1k")
        case "mobilenet_v4":
            return _from_timm(name, "mobilenetv4_conv_small.e2400_r224_in1k")
        case "mobilenet_v2_onnx":
            return _from_timm(name, "mobilenetv2_100.ra_in1k")
        case "ultraface":
            stretched = Preprocessing(mean=(127, 127, 127), std=(128, 128, 128))
            return Imported(
                name, lambda: find_data("models/ultraface/version-RFB-320.onnx"), stretched
            )
        # Their checkpoints are not served everywhere, and runs should compare between machines.
        case "mobilenet_v1" | "squeezenet1_1" | "googlenet":
            return Network(name, weights=None)
    return Network(name)
