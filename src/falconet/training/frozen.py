"""Networks that run during training but do not learn: early layers, and teachers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from falconet.graph import Graph
from falconet.graph.ops import Pair
from falconet.graph.passes import for_inference
from falconet.runtime.engine import Engine
from falconet.training.hardware import Hardware
from falconet.training.module import GraphModule
from falconet.training.surgery import with_input_size

# With fewer images to see, compiling takes longer than it saves.
_WORTH_COMPILING = 1000


class Frozen:
    """On a CPU it runs as compiled code, several times faster than PyTorch.

    `images` is about how many it will see.
    """

    def __init__(self, graph: Graph, hardware: Hardware, images: int) -> None:
        self._graph, self._hardware = graph, hardware
        self._engines: dict[Pair, Engine] = {}
        self._module = None
        pays = hardware.is_cpu and images >= _WORTH_COMPILING and len(graph.nodes) > 1
        if not (pays or graph.is_quantized):
            self._module = GraphModule(for_inference(graph)).to(hardware.device).eval()

    def __call__(self, batch: Tensor) -> list[Tensor]:
        if self._module is not None:
            with torch.no_grad(), self._hardware.mixed_precision():
                return [output.float() for output in self._module(batch)]
        size = batch.shape[2], batch.shape[3]
        if size not in self._engines:
            self._engines[size] = Engine(with_input_size(self._graph, size), threads=1)
        shares = np.array_split(batch.numpy(force=True), min(self._hardware.threads, len(batch)))
        results = self._hardware.pool.map(partial(self._engines[size].run, alone=True), shares)
        return [
            torch.from_numpy(np.concatenate(parts)).to(self._hardware.device)
            for parts in zip(*results, strict=True)
        ]
