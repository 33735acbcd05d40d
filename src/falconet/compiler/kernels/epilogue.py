"""How a convolution's sums start and end: bias, residual, activation, rounding and the store."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from falconet.compiler.code import BOOL, F32, I8, I16, I32, Value, join
from falconet.compiler.kernels import convert
from falconet.compiler.kernels.kernel import Kernel
from falconet.compiler.kernels.lane_shift import LaneShift
from falconet.compiler.memory import View
from falconet.compiler.targets import Target
from falconet.graph.activations import activate
from falconet.graph.fixed_point import FixedPoint, fixed_point, integer_bias
from falconet.graph.graph import Array, Node
from falconet.graph.ops import Conv, Linear


@dataclass(frozen=True)
class Batch:
    """Up to four vectors of sums, which cover `count` channels from `first` for a few pixels.

    `slots` labels each lane with pixel * span + channel - first. A place is one pixel's pointers
    into the destination and the residual, at the block's first channel.
    """

    sums: Sequence[Value]
    slots: Sequence[Array]
    places: Sequence[Sequence[Value]]
    count: int
    first: int = 0

    @property
    def span(self) -> int:
        return sum(map(len, self.slots)) // len(self.places)

    def channels(self, slots: Array) -> Array:
        return np.asarray(self.first + slots % self.span)


@dataclass(frozen=True)
class _Shorts:
    """graph.fixed_point's operations, on a vector whose lanes hold these channels."""

    code: Kernel
    channels: Array
    # A formula asks for its constants in the same order every time.
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def constant(self, values: Array | int) -> Value:
        if isinstance(values, int):
            return self.code.constant(I16.times(len(self.channels)), values)
        return self.code.per_channel(I16, values, self.channels, f"short {next(self.numbers)}")

    def add(self, a: Value, b: Value) -> Value:
        return self.code.lanewise("sadd.sat", a, b)

    def high(self, a: Value, b: Value) -> Value:
        return self.code.target.multiply_high(a, b)

    def size(self, a: Value, limit: Value) -> Value:
        absolute = self.code.call(
            a.type, f"llvm.abs.{a.type.suffix}", a, self.code.constant(BOOL, 0)
        )
        return self.code.lanewise("umin", absolute, limit)

    def maximum(self, a: Value, b: Value) -> Value:
        return self.code.maximum(a, b)

    def minimum(self, a: Value, b: Value) -> Value:
        return self.code.minimum(a, b)


class Epilogue:
    def __init__(self, target: Target, node: Node, inputs: Sequence[View], output: View) -> None:
        assert isinstance(node.op, Conv | Linear)
        self._target, self._node, self._activation = target, node, node.op.activation
        self._output = output
        self._residual = inputs[1] if len(inputs) > 1 else None
        self._recipe = fixed_point(node) if node.is_integer else None
        self._start = node.weights.get("bias", np.zeros(len(node.weights["weight"])))
        if node.is_integer:
            assert inputs[0].quantization is not None
            weight, zero = (
                node.weights["weight"],
                convert.stored_zero(target, inputs[0].quantization),
            )
            zero = zero.reshape(-1, weight.shape[1])
            by_group = weight.reshape(len(zero), -1, weight.shape[1], weight[0, 0].size)
            blank_sum = np.einsum("goik,gi->go", by_group, zero).ravel()
            bias = (
                integer_bias(node).astype(np.int64) if self._recipe is None else self._recipe.offset
            )
            self._start = bias - blank_sum
        self._lane_shift = None
        if self._recipe is not None and not target.shifts_each_lane:
            self._lane_shift = LaneShift(self._recipe.shift, self._start, node.weights["weight"])

    @property
    def views(self) -> list[View]:
        """What a place points into."""
        return [self._output] if self._residual is None else [self._output, self._residual]

    @property
    def only_packs(self) -> bool:
        """Whether the order of channels among the lanes matters to the packing alone."""
        return self._output.quantization is not None and self._residual is None

    @property
    def _rounds_denormals_away(self) -> bool:
        """Whether the bytes that are stored would be the same if every denormal were zero."""
        stored, activation = self._output.quantization, self._activation
        is_plain = activation is None or activation.kind == "clip"
        return is_plain and stored is not None and bool(np.abs(np.log2(stored.scale)).max() < 30)

    def start(self, code: Kernel, channels: Array) -> Value:
        return code.per_channel(
            I32 if self._node.is_integer else F32, self._start, channels, "start"
        )

    def finish(self, code: Kernel, batch: Batch) -> None:
        target, stored = self._target, self._output.quantization
        order = convert.byte_order(target, batch.slots)
        if self._recipe is not None:
            results = convert.halves_to_bytes(target, self._fixed_point(code, batch, self._recipe))
        elif stored is None:
            results, order = join(self._floats(code, batch)), np.concatenate(batch.slots)
        else:
            ignores = not code.records.any_weights and self._rounds_denormals_away
            with code.ignoring_denormals() if ignores else nullcontext():
                steps = [
                    convert.channel_steps(code, value, stored, batch.channels(slots))
                    for value, slots in zip(self._floats(code, batch), batch.slots, strict=True)
                ]
            results = convert.halves_to_bytes(target, convert.in_pairs(target.narrow, steps))
        results = results.pick(convert.positions(order, np.arange(batch.span * len(batch.places))))
        for pixel, (destination, *_) in enumerate(batch.places):
            lanes = range(pixel * batch.span, pixel * batch.span + batch.count)
            place = destination + batch.first * self._output.item_bytes
            code.store(target.extract(results, lanes), place)

    def _fixed_point(self, code: Kernel, batch: Batch, recipe: FixedPoint) -> list[Value]:
        target = self._target
        order = np.concatenate(convert.in_pairs(target.narrowed_order, batch.slots))
        # As one wide vector, the halves take each step together and hide each other's latency.
        values = join(self._shifted(code, batch, recipe.shift))
        shorts = _Shorts(code, batch.channels(order))
        scaled: Value = recipe.scale(shorts, values, always_clips=code.records.any_weights)
        return scaled.split(2 * target.lanes)

    def _shifted(self, code: Kernel, batch: Batch, shift: Array) -> list[Value]:
        """The sums, shifted right and saturated to int16."""
        target = self._target
        vectors = [(x, batch.channels(y)) for x, y in zip(batch.sums, batch.slots, strict=True)]
        if target.shifts_with_saturation:
            # Shifted so that the answer is its upper half, a sum needs only a shuffle to narrow.
            raised = [
                target.shift_left(x, code.per_channel(I32, 16 - shift, y, "shift"))
                for x, y in vectors
            ]
            upper = range(1, 4 * target.lanes, 2)
            return convert.in_pairs(lambda a, b: a.view(I16).pick(upper, b.view(I16)), raised)
        shifted = [
            sums >> code.per_channel(I32, shift, channels, "shift")
            if self._lane_shift is None
            else self._lane_shift.apply(code, sums, channels)
            for sums, channels in vectors
        ]
        return convert.in_pairs(target.narrow, shifted)

    def _floats(self, code: Kernel, batch: Batch) -> list[Value]:
        results = []
        residuals = self._load_residuals(code, batch)
        for value, slots in zip(batch.sums, batch.slots, strict=True):
            channels = batch.channels(slots)
            if self._node.is_integer:
                value = value.to(F32) * code.per_channel(
                    F32, self._node.weights["scale"], channels, "scale"
                )
            if self._residual is not None:
                residual = residuals.pop(0)
                if (stored := self._residual.quantization) is not None:
                    zero = code.per_channel(
                        F32, convert.stored_zero(self._target, stored), channels, "residual zero"
                    )
                    scale = code.per_channel(F32, stored.scale, channels, "residual scale")
                    residual = convert.dequantize(self._target, residual, zero, scale)
                value = value + residual
            results.append(activate(code, self._activation, value))
        return results

    def _load_residuals(self, code: Kernel, batch: Batch) -> list[Value]:
        if self._residual is None:
            return []
        size = self._residual.item_bytes
        element = I8 if size == 1 else F32
        pointers = [residual + batch.first * size for _, residual in batch.places]
        slots = np.concatenate(batch.slots)
        if np.array_equal(slots, np.arange(len(slots))) and batch.span % self._target.lanes == 0:
            vector = element.times(self._target.lanes)
            starts = range(0, batch.span, vector.lanes)
            return [
                code.load(vector, pointer + start * size)
                for pointer in pointers
                for start in starts
            ]
        whole = join([code.load(element.times(batch.span), pointer) for pointer in pointers])
        return [whole.pick(lanes.tolist()) for lanes in batch.slots]
