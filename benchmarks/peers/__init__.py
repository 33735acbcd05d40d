"""The other engines. Each module yields its fastest configurations of a network."""

from benchmarks.entrant import Entrant
from benchmarks.networks import Network
from benchmarks.peers import litert, ncnn_float, onnx_runtime, open_vino


def entrants(network: Network, threads: int) -> list[Entrant]:
    peers = (onnx_runtime, open_vino, litert, ncnn_float)
    return [entrant for peer in peers for entrant in peer.entrants(network, threads)]
