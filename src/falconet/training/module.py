"""Any float graph as a `torch.nn.Module`, and back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from falconet.errors import FalconetError
from falconet.graph import Array, Graph, Node, ops
from falconet.graph.graph import in_best_order
from falconet.training import operations
from falconet.training.team import sum_over_team
from falconet.zoo.published_ssd import L2_SCALE

# A constant is as often part of a formula, such as an epsilon, as something that was learned.
# SSD's scale on conv4_3 is the exception.
_NOT_LEARNED = ("mean", "variance", "value")

# A network's input, or one for each of its Input nodes.
Inputs = Tensor | Sequence[Tensor]
StandIns = Mapping[str, Callable[..., Tensor]]


def channels_last(x: Tensor) -> Tensor:
    """The layout in which PyTorch's convolutions are fastest."""
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


class Layer(nn.Module):
    """One node, whose weights are attributes named after their roles."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.op, self.roles = node.op, tuple(node.weights)
        for role, values in node.weights.items():
            tensor = channels_last(torch.from_numpy(np.array(values, order="C")))
            if role in _NOT_LEARNED and node.name != L2_SCALE:
                self.register_buffer(role, tensor)
            else:
                self.register_parameter(role, nn.Parameter(tensor))

    def weights(self) -> dict[str, Tensor]:
        return {role: getattr(self, role) for role in self.roles}

    def forward(self, *inputs: Tensor) -> Tensor:
        return operations.apply(self.op, inputs, self.weights(), self.training)


class Norm(Layer):
    """A batch norm. Training leaves its stored statistics alone: `GraphModule.settle` sets them."""

    op: ops.BatchNorm
    weight: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor
    uses_batch = True
    spans_team = False
    batches_settled: int | None = None

    @property
    def epsilon(self) -> float:
        return max(self.op.epsilon, 1e-12)

    @property
    def is_fixed(self) -> bool:
        return self.batches_settled is None and not (self.training and self.uses_batch)

    def after(self, conv: Layer, x: Tensor) -> Tensor:
        """A fixed norm of a convolution. Scaling the filter spares three passes over the map."""
        weights = conv.weights()
        factor = self.weight * (self.variance + self.epsilon).rsqrt()
        folded = {
            "weight": weights["weight"] * factor[:, None, None, None],
            "bias": self.bias + (weights.get("bias", 0) - self.mean) * factor,
        }
        return operations.apply(conv.op, [x], folded, self.training)

    def forward(self, *inputs: Tensor) -> Tensor:
        x, epsilon = inputs[0], self.epsilon
        affine = self.weight, self.bias
        count = x.numel() // x.shape[1]
        if self.batches_settled is not None and count > 1:
            mean, variance = torch.zeros_like(self.mean), torch.ones_like(self.variance)
            x = functional.batch_norm(x, mean, variance, *affine, True, 1.0, epsilon)
            self.batches_settled += 1
            self.mean.lerp_(mean, 1 / self.batches_settled)
            # Training divides by the biased variance, and on small maps the difference compounds.
            self.variance.lerp_(variance * (1 - 1 / count), 1 / self.batches_settled)
            return x
        if not (self.training and self.uses_batch):
            return functional.batch_norm(x, self.mean, self.variance, *affine, eps=epsilon)
        if self.spans_team:
            return self._over_team(x.float(), count, epsilon).to(x.dtype)
        return functional.batch_norm(x, None, None, *affine, True, eps=epsilon)

    def _over_team(self, x: Tensor, count: int, epsilon: float) -> Tensor:
        """PyTorch's SyncBatchNorm does this on GPUs only."""
        axes, shape = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
        sums = sum_over_team(torch.cat([x.sum(axes), x.new_full((1,), count)]))
        total = sums[-1].detach()
        centred = x - (sums[:-1] / total).reshape(shape)
        variance = sum_over_team(centred.square().sum(axes)) / total
        factor = self.weight * (variance + epsilon).rsqrt()
        return torch.addcmul(self.bias.reshape(shape), centred, factor.reshape(shape))


class GraphModule(nn.Module):
    """Calling it gives a list: the graph's outputs and then, in training, its auxiliary ones."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        if graph.is_quantized:
            raise FalconetError("an int8 model cannot be trained: start from its float32 original")
        self.graph = graph
        self._layers = {
            node.name: (Norm if isinstance(node.op, ops.BatchNorm) else Layer)(node)
            for node in graph.nodes
        }
        # Node names may hold dots, which PyTorch's may not.
        self.layers = nn.ModuleList(self._layers.values())
        self.norms = [layer for layer in self._layers.values() if isinstance(layer, Norm)]
        self._norm_of = {
            node.name: norm
            for node in graph.nodes
            if isinstance(node.op, ops.Conv) and node.op.activation is None
            if len(node.inputs) == 1 and (reader := graph.only_reader(node.name))
            if isinstance(norm := self._layers[reader.name], Norm)
        }

    def layer(self, name: str) -> Layer:
        return self._layers[name]

    def weights(self, name: str) -> dict[str, Tensor]:
        """The live weights of a node."""
        return self._layers[name].weights()

    def forward(
        self, batch: Inputs, names: Sequence[str] | None = None, stand_ins: StandIns | None = None
    ) -> list[Tensor]:
        """`names` asks for other tensors than the outputs. `stand_ins` run in place of layers."""
        graph, stand_ins = self.graph, stand_ins or {}
        given = [channels_last(x) for x in ([batch] if isinstance(batch, Tensor) else batch)]
        if names is None:
            names = graph.outputs + (graph.auxiliary_outputs if self.training else ())
        live: dict[str, Tensor] = {}
        folded = {x for x, norm in self._norm_of.items() if norm.is_fixed and x not in names}
        for index, node in enumerate(graph.nodes):
            inputs = [live[name] for name in node.inputs] or [given[min(index, len(given) - 1)]]
            if node.name in folded:
                live[node.name] = self._norm_of[node.name].after(self._layers[node.name], *inputs)
            elif folded.intersection(node.inputs):
                (live[node.name],) = inputs
            else:
                live[node.name] = stand_ins.get(node.name, self._layers[node.name])(*inputs)
            for name in set(node.inputs).difference(names):
                if graph.readers[name][-1] is node:
                    del live[name]
        return [live[name] for name in names]

    @torch.no_grad()
    def settle(self, batches: Iterable[Inputs], only: Collection[str] | None = None) -> None:
        """Measure the batch norms' statistics anew, for the weights as they now are."""
        named = self.norms if only is None else map(self.layer, only)
        if not (norms := [layer for layer in named if isinstance(layer, Norm)]):
            return
        self.eval()
        for norm in norms:
            norm.batches_settled = 0
        try:
            for batch in batches:
                self(batch)
        finally:
            for norm in norms:
                norm.batches_settled = None

    def to_graph(self) -> Graph:
        """The graph with a copy of the present weights."""
        nodes = tuple(
            replace(node, weights={r: _array(w) for r, w in self.weights(node.name).items()})
            for node in self.graph.nodes
        )
        return replace(self.graph, nodes=nodes)


def _array(tensor: Tensor) -> Array:
    return in_best_order(np.array(tensor.numpy(force=True), order="C"))
