"""From the tournament to boxes: decoding, clipping and non-maximum suppression.

Candidates come best first, so each is decoded only when its turn comes, is tested against the boxes
kept so far, and is final. The work ends at the limit, however crowded the scene.
"""

import math

import numpy as np

from falconet.compiler.code import F32, F64, I32, I64, Value, join
from falconet.compiler.kernels.kernel import Machine, Part
from falconet.compiler.kernels.search import OUT, SPARE, Search, SearchKernel, by_halves
from falconet.compiler.memory import Access, View
from falconet.graph.box_formulas import confidence_of, corners, overlaps

_BOX = F32.times(4)


def pick_boxes(machine: Machine, search: Search, boxes: View) -> Part:
    """Fill the search's `count`, `xyxy`, `confidence` and `class_id`. Spare boxes are zero."""
    code = _PickKernel(machine, search, boxes)
    sources = (Access(view.buffer, view.offset) for view in (search.scores, boxes))
    return code.part(Access(search.buffer), *sources)


class _PickKernel(SearchKernel):
    def __init__(self, machine: Machine, search: Search, boxes: View) -> None:
        super().__init__(machine, search)
        self.boxes = boxes
        self.count = self.variable(self.constant(I64, 0))
        ceiling = self.variable(self.constant(F32, 1))
        open_classes = self.variable(self.constant(I32, search.classes))
        self._clear()
        self._play_tournament()
        # Every turn uses up one class of one row, so no scores can keep this loop going.
        with self.forever() as finished:
            winner = self.load(I64, self.tree(self.constant(I64, 1)))
            self.leave(finished, winner.equals(OUT) | open_classes.get().equals(0))
            rank, row = self.rank_and_row(winner)
            class_id, following = self._take_class(rank, row)
            self._replay(row, following)
            tally = self.field("taken", class_id.to(I64) * 4)
            taken = self.load(I32, tally) + 1
            with self.when(taken < self.rules.candidates + 1):
                self.store(taken, tally)
                open_classes.add(
                    self.select(taken.equals(self.rules.candidates), taken.like(-1), 0)
                )
                box = self._box(row, class_id)
                with self.when(self._survives(box, class_id)):
                    confidence = confidence_of(self, self.rules.scores, rank)
                    ceiling.set(self.minimum(confidence, ceiling.get()))
                    self.leave(finished, ceiling.get() < self.load(F32, self.field("conf")))
                    self._keep(box, ceiling.get(), class_id)
                    self.leave(finished, self.count.get().equals(self.rules.limit))
        self.store(self.count.get().to(I32), self.field("count"))

    def _clear(self) -> None:
        with self.walk(self.search.classes, (self.field("taken"), 4)) as (tally,):
            self.store(self.constant(I32, 0), tally)
        with self.walk(self.rules.limit, (self.field("xyxy"), 16)) as (box,):
            self.store(self.constant(_BOX, 0), box)
        self._end_list()

    def _end_list(self) -> None:
        """What follows the kept boxes is of no class, and so hides nothing."""
        end = self.field("class_id", self.count.get() * 4)
        self.store(self.constant(I32.times(SPARE), -1), end)

    def _play_tournament(self) -> None:
        if matches := self.search.rows - 1:
            with self.loop(matches) as played:
                node = matches - played
                left, right = (self.load(I64, self.tree(node * 2) + side) for side in (0, 8))
                self.store(self.maximum(left, right), self.tree(node))

    def _replay(self, row: Value, entry: Value) -> None:
        """Give a row a new entry, and play its matches again."""
        node, best = self.variable(self.narrowed(row + self.search.rows)), self.variable(entry)
        with self.forever() as decided:
            self.store(best.get(), self.tree(node.get()))
            self.leave(decided, node.get().equals(1))
            best.set(self.maximum(best.get(), self.load(I64, self.tree(node.get() ^ 1))))
            node.set(node.get() >> 1)

    def _take_class(self, rank: Value, row: Value) -> tuple[Value, Value]:
        """The row's first class of this rank that is not yet taken, and the row's next entry."""
        classes, lanes = self.search.classes, self.lanes
        if classes == 1:
            return self.constant(I32, 0), self.constant(I64, OUT)

        def ranks(scores: Value) -> Value:
            if self.rules.scores == "softmax":
                for term in (0, 4):
                    shift = self.load(F32, self.field("shifts", row * 8 + term))
                    scores -= shift.splat(scores.type.lanes)
            return scores

        tie = self.field("ties", row * 4)
        untaken, wanted = self.load(I32, tie), rank.splat(lanes)
        first, last = (self.variable(self.constant(I32.times(lanes), x)) for x in (classes - 1, 0))
        lower = self.variable(wanted.like(-math.inf))
        start = self.source + row * self.search.scores.strides[0] + 4 * self.rules.background
        for values, class_ids in self.each_vector(start, classes, -math.inf, ranks):
            level = values.equals(wanted) & (class_ids > (untaken - 1).splat(lanes))
            first.set(self.minimum(self.select(level, class_ids, classes), first.get()))
            last.set(self.select(level, class_ids, last.get()))
            lower.set(self.maximum(self.select(values < wanted, values, -math.inf), lower.get()))
        class_id = by_halves(first.get(), self.minimum)
        is_tied = by_halves(last.get(), self.maximum) > class_id
        self.store(self.select(is_tied, class_id + 1, 0), tie)
        following = self.select(is_tied, rank, by_halves(lower.get(), self.maximum))
        return class_id, self.entry(following, row, self.load(F32, self.field("floor")))

    def _box(self, row: Value, class_id: Value) -> Value:
        """(x1, y1, x2, y2) in the photo, clipped to it."""
        place = self.other + row * self.boxes.strides[0]
        if self.boxes.shape[1] > 4:
            place += (class_id + int(self.rules.background)).to(I64) * 16
        numbers = self.load(_BOX, place) * self.constants(F32, self.rules.box_scale)
        anchor = _halves(self._anchor(row)) if self.rules.boxes == "offsets" else ()
        low, high = corners(self, self.rules.boxes, *_halves(numbers), anchor)
        corner, factor, size = (self.load(_BOX, self.field("frame", at)) for at in (0, 16, 32))
        return self.clamp((low.pick([0, 1, 4, 5], high) - corner) * factor, 0.0, size)

    def _anchor(self, row: Value) -> Value:
        """Worked out as graph.anchors does. A table of them could outweigh a small network."""
        if self.search.has_regions:
            return self.load(_BOX, self.field("regions", row * 16))
        anchor, first = self.variable(self.constant(_BOX, 0)), 0
        for grid in self.rules.anchors:
            index = row.to(I32) - first
            first += grid.count
            with self.when((index > -1) & (index < grid.count)):
                halves = np.array(grid.sizes, np.float64)[:, ::-1] / 2
                table = self.record + self.records.add_array(np.hstack([-halves, halves])[None])
                cell, size = index // len(halves), index % len(halves)
                y, x = (
                    (position.to(F64) * grid.step[axis] + grid.origin[axis]).splat(1)
                    for axis, position in enumerate((cell // grid.cells[1], cell % grid.cells[1]))
                )
                reach = self.load(F64.times(4), table + size.to(I64) * 32)
                anchor.set((join([x, y]).pick([0, 1, 0, 1]) + reach).to(F32))
        return anchor.get()

    def _survives(self, box: Value, class_id: Value) -> Value:
        lanes, (low, high) = max(self.target.lanes, 8), _halves(box)
        sides = high - low
        solid = self.any((sides > 0.0) ^ 1 | (sides < self.search.least_side)) ^ 1
        survives = self.variable(solid)
        candidate = [number.splat(lanes) for number in _with_area(box)]
        place, end = self.variable(self.constant(I64, 0)), self.count.get() * 4
        with self.forever() as settled:
            self.leave(settled, (survives.get() & (place.get() < end)) ^ 1)
            kept = [self.load(F32.times(lanes), side) for side in self._sides(place.get())]
            hides = overlaps(self, kept, candidate, self.rules.iou)
            classes = self.load(I32.times(lanes), self.field("class_id", place.get()))
            survives.set(self.any(hides & classes.equals(class_id.splat(lanes))) ^ 1)
            place.add(4 * lanes)
        return survives.get()

    def _sides(self, offset: Value) -> list[Value]:
        """Where the kept boxes' x1, y1, x2, y2 and area lie."""
        count, length = self.search.shapes["sides"]
        return [self.field("sides", offset) + 4 * length * side for side in range(count)]

    def _keep(self, box: Value, confidence: Value, class_id: Value) -> None:
        offset = self.count.get() * 4
        self.store(box, self.field("xyxy", offset * 4))
        self.store(confidence, self.field("confidence", offset))
        self.store(class_id, self.field("class_id", offset))
        for number, side in zip(_with_area(box), self._sides(offset), strict=True):
            self.store(number, side)
        self.count.add(1)
        self._end_list()


def _halves(box: Value) -> tuple[Value, Value]:
    """Each half twice over, since every target has vectors of four floats."""
    return box.pick([0, 1, 0, 1]), box.pick([2, 3, 2, 3])


def _with_area(box: Value) -> list[Value]:
    x1, y1, x2, y2 = map(box.lane, range(4))
    return [x1, y1, x2, y2, (x2 - x1) * (y2 - y1)]
