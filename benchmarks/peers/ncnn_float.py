"""ncnn in true float32, with its packed layouts and Winograd, from its own converter pnnx."""

import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ncnn
import numpy as np

from benchmarks.entrant import Entrant
from benchmarks.networks import Network
from falconet.graph import Array

ENGINE = "ncnn"


def entrants(network: Network, threads: int) -> Iterator[Entrant]:
    layers = network.cached("ncnn.param", partial(_convert, network))
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    net.load_param(str(layers))
    net.load_model(str(layers.with_suffix(".bin")))
    source = ncnn.Mat(network.sample[0]).clone()
    outputs = [f"out{number}" for number in range(len(network.graph.outputs))]

    def run() -> list[Array]:
        with net.create_extractor() as extractor:
            extractor.input("in0", source)
            return [np.array(extractor.extract(name)[1]) for name in outputs]

    yield Entrant(ENGINE, "float32", run)


def _convert(network: Network, draft: Path) -> None:
    # pnnx writes several files beside its input.
    scratch = draft.parent
    shutil.copy(network.onnx, scratch / "network.onnx")
    pnnx = Path(sysconfig.get_path("scripts"), "pnnx")
    command = [str(pnnx), "network.onnx", f"inputshape={list(network.sample.shape)}", "fp16=0"]
    subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    network.cached("ncnn.bin", (scratch / "network.ncnn.bin").rename)
    (scratch / "network.ncnn.param").rename(draft)
