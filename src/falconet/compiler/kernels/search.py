"""The memory in which a detector looks for its boxes, and the kernels that set it up.

Each row of scores enters a tournament with the rank of its best class. The winner gives up that
class and enters again with its next, so candidates come out best first without ever being sorted,
and the memory grows with the rows alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import add

from falconet.compiler.code import BOOL, F32, F64, I32, I64, Value, join
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, Buffer, View, round_up
from falconet.compiler.request import Request
from falconet.graph.activations import exp, log
from falconet.graph.box_formulas import SUM_LANES, rank_floor
from falconet.graph.ops import Pair, Shape
from falconet.graph.placement import letterbox
from falconet.graph.spec import Detector, Letterbox

# The entry of a row with no candidate left.
OUT = -(2**63)
# The lists of kept boxes are read a vector at a time, and have this much room to spare.
SPARE = 16
# So many vectors take each step of a formula together, and hide each other's latency.
_TOGETHER = 4
_UNROLLED_GROUPS = 3


@dataclass(frozen=True, eq=False)
class Search:
    """With `odds`, a rank is a score less the background's."""

    rules: Detector
    scores: View
    odds: bool = False
    least_side: float = 0.0

    @property
    def rows(self) -> int:
        return self.scores.shape[0]

    @property
    def classes(self) -> int:
        return self.scores.shape[1] - self.rules.background

    @property
    def has_regions(self) -> bool:
        return self.rules.boxes == "offsets" and not self.rules.anchors

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The fields, in values of four bytes."""
        limit, rows = self.rules.limit, self.rows
        return {
            "floor": (1,),
            "conf": (1,),
            # A box in the photo is (box - corner) * factor, clipped to the size.
            "frame": (3, 4),
            "count": (1,),
            "xyxy": (limit, 4),
            "confidence": (limit,),
            "class_id": (limit + SPARE,),
            "sides": (5, limit + SPARE),
            "taken": (self.classes,),
            "regions": (rows * self.has_regions, 4),
            # What a softmax subtracts from each row: its highest score, and then a logarithm.
            "shifts": (rows * (self.rules.scores == "softmax"), 2),
            # Among a row's classes of equal rank, the first that is not yet taken.
            "ties": (rows * (self.classes > 1),),
            "tree": (2 * rows, 2),
        }

    @cached_property
    def at(self) -> dict[str, int]:
        offsets, size = {}, 0
        for field, shape in self.shapes.items():
            offsets[field], size = size, size + round_up(4 * math.prod(shape))
        return offsets | {"end": size}

    @cached_property
    def buffer(self) -> Buffer:
        return Buffer.flat(self.at["end"])

    def view(self, field: str) -> View:
        return View(self.buffer, self.shapes[field], offset=self.at[field], planar=True)


class SearchKernel(Kernel):
    """Its destination is the search's memory."""

    def __init__(self, machine: Machine, search: Search) -> None:
        super().__init__(Machine(machine.target, fused=False))
        self.search, self.rules = search, search.rules
        self.lanes = SUM_LANES if search.scores.shape[1] > 4 else 4

    def field(self, name: str, offset: Value | int = 0) -> Value:
        return self.destination + self.search.at[name] + offset

    def tree(self, node: Value) -> Value:
        """Node 1 is the winner, and node n the better of 2n and 2n + 1."""
        return self.field("tree", node * 8)

    def entry(self, rank: Value, row: Value, floor: Value) -> Value:
        """An integer that is greater for a higher rank, and then for an earlier row."""
        # Adding zero makes -0 equal to 0.
        ordered = _flip_negatives((rank + 0.0).view(I32))
        return self.select(rank > floor, (ordered.to(I64) << 32) - row, OUT)

    def rank_and_row(self, entry: Value) -> tuple[Value, Value]:
        row = (0 - entry) & 0xFFFFFFFF
        return _flip_negatives(((entry + row) >> 32).to(I32)).view(F32), row

    def each_vector(
        self, start: Value, count: int, spare: float, change: Callable[[Value], Value] | None = None
    ) -> Iterator[tuple[Value, Value]]:
        """Emit a pass over `count` floats, giving their changed values and their positions."""
        lanes, group = self.lanes, self.lanes * _TOGETHER

        def vectors(pointer: Value, first: Value, size: int) -> Iterator[tuple[Value, Value]]:
            values = self.load(F32.times(round_up(size, lanes)), pointer)
            for index, vector in enumerate((change(values) if change else values).split(lanes)):
                inside = size - index * lanes
                mask = [lane + lanes * (lane >= inside) for lane in range(lanes)]
                yield vector.pick(mask, vector.like(spare)), first + index * lanes

        positions, done = self.constants(I32, range(lanes)), 0
        if count > _UNROLLED_GROUPS * group:
            with self.walk(count // group, (start, 4 * group), (positions, group)) as cursors:
                yield from vectors(cursors[0], cursors[1], group)
            done = count // group * group
        for first in range(done, count, group):
            yield from vectors(start + 4 * first, positions + first, min(group, count - first))

    def any(self, tests: Value) -> Value:
        return self.call(BOOL, f"llvm.vector.reduce.or.{tests.type.suffix}", tests)


def _flip_negatives(bits: Value) -> Value:
    """Between a float's bits and an integer in the same order, either way."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def by_halves(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine a vector's lanes into one."""
    lanes = half = vector.type.lanes
    while half := half // 2:
        vector = combine(vector, vector.pick([*range(half, 2 * half), *[-1] * (lanes - half)]))
    return vector.lane(0)


def start_in_photo(
    machine: Machine, search: Search, request: Buffer, frame: Pair, padding: Letterbox | None
) -> Part:
    """Look for the boxes that a request asks for, in its photo's pixels."""
    code = SearchKernel(machine, search)
    conf = Request.CONFIDENCE.read(code, code.source)
    height, width = (
        side.read(code, code.source).to(I32).to(F64) for side in (Request.HEIGHT, Request.WIDTH)
    )
    place = [height.like(number) for number in (0, 0, *frame)]
    if padding is not None:
        place = list(letterbox(code, (height, width), frame, padding.centred))
    corner, scaled, size = (
        join([x.to(F32).splat(1), y.to(F32).splat(1)]).pick([0, 1, 0, 1])
        for y, x in (place[:2], place[2:], (height, width))
    )
    floor = rank_floor(code, search.rules.scores, conf)
    _store_settings(code, floor, conf, join([corner, size / scaled, size]))
    return code.part(Access(search.buffer), Access(request))


def start_in_image(machine: Machine, search: Search, image: Pair) -> Part:
    """Look for the best boxes however poor, in the pixels of the network's input."""
    code = SearchKernel(machine, search)
    lowest = code.constant(F32, -math.inf)
    _store_settings(
        code, lowest, lowest, code.constants(F32, [0] * 4 + [1] * 4 + [*image[::-1]] * 2)
    )
    return code.part(Access(search.buffer), Access(search.buffer))


def _store_settings(code: SearchKernel, floor: Value, conf: Value, frame: Value) -> None:
    for name, value in (("floor", floor), ("conf", conf), ("frame", frame)):
        code.store(value, code.field(name))


def enter_rows(machine: Machine, search: Search) -> Part:
    """Give each row its entry. A softmax is spent only on rows that could pass the floor."""
    code, rules = SearchKernel(machine, search), search.rules
    pitch, floor = search.scores.strides[0], code.load(F32, code.field("floor"))
    with code.walk(code.rows, (code.source, pitch), (code.first_row, 1)) as (scores, row):
        highest = code.variable(code.constant(F32.times(code.lanes), -math.inf))
        for values, _ in code.each_vector(scores + 4 * rules.background, search.classes, -math.inf):
            highest.set(code.maximum(values, highest.get()))
        best, slot = by_halves(highest.get(), code.maximum), code.tree(row + search.rows)
        background = code.load(F32, scores) if rules.background else best
        if search.classes > 1:
            code.store(code.constant(I32, 0), code.field("ties", row * 4))
        if rules.scores != "softmax":
            code.store(code.entry(best - background if search.odds else best, row, floor), slot)
        else:
            code.store(code.constant(I64, OUT), slot)
            # No class is likelier than it would be with the background as its only rival.
            with code.when((best - background < floor) ^ 1):
                rank = _softmax_rank(code, scores, row, best, code.maximum(background, best))
                code.store(code.entry(rank, row, floor), slot)
    return code.part(
        Access(search.buffer), Access(search.scores.buffer, search.scores.offset, pitch)
    )


def _softmax_rank(code: SearchKernel, scores: Value, row: Value, best: Value, top: Value) -> Value:
    def power(values: Value) -> Value:
        result: Value = exp(code, values - top.splat(values.type.lanes))
        return result

    sums = code.variable(code.constant(F32.times(code.lanes), 0))
    for powers, _ in code.each_vector(scores, code.search.scores.shape[1], 0, power):
        sums.add(powers)
    logarithm: Value = log(code, by_halves(sums.get(), add))
    code.store(top, code.field("shifts", row * 8))
    code.store(logarithm, code.field("shifts", row * 8 + 4))
    return best - top - logarithm
