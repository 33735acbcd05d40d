"""An int8 graph in PyTorch: the runtime's own arithmetic forwards, and float gradients back."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import torch
from torch import Tensor

from falconet.graph import Array, Graph, Node, Quantization, ops
from falconet.graph.fixed_point import fixed_point, integer_bias
from falconet.graph.headroom import CHAIN_LIMIT, longest_chain, weight_runs
from falconet.quantization.fitting import chain_numbers
from falconet.quantization.layout import along_channels
from falconet.quantization.weights import MAX_WEIGHT, USUAL_CHAIN, groups_of, per_row, per_weight
from falconet.training import operations
from falconet.training.module import GraphModule, Layer, StandIns

_ONE = 2**15


class Simulation:
    """`twin` is the float graph that the int8 one stands for. It is what learns: scales stay."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._filters = {x.name: _Filter(graph, x) for x in graph.nodes if x.is_integer}
        nodes = (
            replace(node, quantization=None, weights=self._float_weights(node))
            for node in graph.nodes
        )
        self.twin = replace(graph, nodes=tuple(nodes))

    def _float_weights(self, node: Node) -> dict[str, Array]:
        return self._filters[node.name].unrounded() if node.is_integer else dict(node.weights)

    def stand_ins(self, module: GraphModule) -> StandIns:
        """For a module of the whole twin."""
        found = {}
        for node in self._graph.nodes:
            layer = module.layer(node.name)
            if node.is_integer:
                found[node.name] = partial(self._filters[node.name].run, layer)
            elif node.quantization is not None:
                found[node.name] = partial(_then_store, layer, node.quantization)
        return found

    def constrain(self, module: GraphModule) -> None:
        for name, each in self._filters.items():
            each.keep_in_bounds(module.weights(name)["weight"])

    def rounded(self, twin: Graph) -> Graph:
        """The int8 graph with what a twin has learned."""
        nodes = []
        for node in self._graph.nodes:
            weights = dict(twin[node.name].weights)
            if node.is_integer:
                whole = np.rint(weights["weight"] / self._filters[node.name].step).astype(np.int8)
                weights |= {"weight": np.ascontiguousarray(whole), "scale": node.weights["scale"]}
            nodes.append(replace(node, weights=weights))
        return replace(self._graph, nodes=tuple(nodes))


class _Filter:
    """An int8 layer. `step` is the real value of one integer step of each weight."""

    def __init__(self, graph: Graph, node: Node) -> None:
        source, weight = graph[node.inputs[0]].quantization, node.weights["weight"]
        assert source is not None
        self._node, self._source, self._recipe = node, source, fixed_point(node)
        self.step = per_row(node.weights["scale"], weight) / per_weight(node, source.scale)
        runs = weight_runs(weight, groups_of(node))
        chains = {longest_chain(runs), longest_chain(runs, USUAL_CHAIN)} - {0}
        self._chains = [torch.as_tensor(chain_numbers(node, chain)) for chain in chains]
        self._allowed = torch.from_numpy(self.unrounded()["weight"])

    def unrounded(self) -> dict[str, Array]:
        weights = self._node.weights
        bias = weights.get("bias", np.zeros_like(weights["scale"]))
        return {"weight": weights["weight"] * self.step, "bias": bias}

    def keep_in_bounds(self, weight: Tensor) -> None:
        """Undo what overloads a 16-bit sum, since the layer would compile to slower code."""
        step = torch.from_numpy(self.step).to(weight.device)
        weight.clamp_(-MAX_WEIGHT * step, MAX_WEIGHT * step)
        settled = False
        while not settled:
            settled = True
            for numbers in self._chains:
                numbers, whole = numbers.to(weight.device), (weight / step).round().flatten(1)
                signed = torch.stack([whole, -whole]).clamp(min=0)
                loads = signed.new_zeros(2, len(whole), int(numbers.max()) + 1)
                over = loads.index_add_(2, numbers, signed).amax(0) > CHAIN_LIMIT
                if over.any():
                    undone = over[:, numbers].reshape(weight.shape)
                    weight.copy_(torch.where(undone, self._allowed.to(weight.device), weight))
                    settled = len(self._chains) == 1
        self._allowed = weight.detach().clone()

    def run(self, layer: Layer, *inputs: Tensor) -> Tensor:
        node, op, weights, x = self._node, self._node.op, layer.weights(), inputs[0].float()
        assert isinstance(op, ops.Conv | ops.Linear)
        # float32 holds these sums exactly, and bfloat16 does not.
        with torch.autocast(x.device.type, enabled=False):
            unit = torch.from_numpy(node.weights["scale"].copy()).to(x.device)
            whole = {
                "weight": _round(weights["weight"] / torch.from_numpy(self.step).to(x.device)),
                "bias": _round(weights["bias"].double() / unit).float(),
            }
            centred = _round(x / _by_channel(self._source.scale, x))
            sums = operations.apply(
                msgspec.structs.replace(op, activation=None), [centred], whole, training=True
            )
            result = sum(inputs[1:], start=sums * _by_channel(node.weights["scale"], sums))
            if op.activation is not None:
                result = operations.apply(ops.Activate(op.activation), [result], {}, training=True)
            if node.quantization is None:
                return result
            return _store(result, node.quantization, self._bytes(sums.detach()))

    def _bytes(self, sums: Tensor) -> Tensor | None:
        """By the integer recipe, where the layer has one. `sums` include the bias."""
        if (recipe := self._recipe) is None:
            return None
        on = _Shorts(sums.device)
        offset = on.constant(recipe.offset - integer_bias(self._node).astype(np.int64))
        value = (sums.movedim(1, -1).int() + offset) >> on.constant(recipe.shift)
        result: Tensor = recipe.scale(on, value.clamp_(-_ONE, _ONE - 1))
        return result.clamp_(0, 255).movedim(-1, 1).float()


class _Shorts:
    """The 16-bit operations of `graph.fixed_point`, on tensors of int32."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def constant(self, values: Array | int) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self._device)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return (a + b).clamp_(-_ONE, _ONE - 1)

    def high(self, a: Tensor, b: Tensor) -> Tensor:
        return (a * b).add_(_ONE // 2) >> 15

    def size(self, a: Tensor, limit: Tensor) -> Tensor:
        return torch.minimum(a.abs(), limit)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.maximum(a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.minimum(a, b)


def _then_store(layer: Layer, stored: Quantization, *inputs: Tensor) -> Tensor:
    return _store(layer(*inputs).float(), stored)


def _store(values: Tensor, stored: Quantization, exact: Tensor | None = None) -> Tensor:
    """As they read back from bytes. What is cut off at either end gets no gradient."""
    scale, zero = _by_channel(stored.scale, values), _by_channel(stored.zero_point, values)
    steps = values.detach() * (1 / scale) + zero
    if exact is None:
        exact = steps.clamp(0, 255).round_()
    inside = steps.sub_(127.5).abs_() <= 128
    return (exact - zero) * scale + (values - values.detach()) * inside


def _round(values: Tensor) -> Tensor:
    """The gradient passes straight through."""
    return values.detach().round() + (values - values.detach())


def _by_channel(values: Array, batch: Tensor) -> Tensor:
    return batch.new_tensor(along_channels(values, batch.shape[1:]).astype(np.float32))
