"""Where each layer and connection goes in a network's diagram.

Layers stand in rows, each just below its deepest input. A tensor that is needed further down keeps
a thin lane of its own through the rows between, so no line ever runs behind a box.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

from falconet.report.records import Layer

BOX_WIDTH, BOX_HEIGHT, LINK_HEIGHT = 148, 46, 20
_LANE_WIDTH, _GAP = 6, 8
# Where a box and a lane want one place, the lane gives way.
_BOX_WEIGHT = 1e6


@dataclass(frozen=True)
class Box:
    """`x` is the centre and `y` the top."""

    layer: Layer
    x: float
    y: float


@dataclass(frozen=True)
class Link:
    """A curve from `start` across the gap above the row at `y`, to `x`. A lane goes on below."""

    start: float
    x: float
    y: float
    is_lane: bool


@dataclass
class Block:
    """Rows that end where one tensor carries everything, at x = 0. A column may break there."""

    boxes: list[Box] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    height: float = 0


def extent(blocks: Sequence[Block]) -> tuple[float, float]:
    """The left edge and the width that hold every block."""
    edges = [link.x for block in blocks for link in block.links]
    for side in (-BOX_WIDTH / 2, BOX_WIDTH / 2):
        edges += [box.x + side for block in blocks for box in block.boxes]
    return min(edges) - _GAP / 2, max(edges) - min(edges) + _GAP


def lay_out(layers: Sequence[Layer]) -> list[Block]:
    rows = _rows(layers)
    last_read = {name: depth for depth, row in enumerate(rows) for x in row for name in x.inputs}
    blocks = [Block()]
    above: dict[str, float] = {}
    for depth, row in enumerate(rows):
        lanes = [name for name in above if last_read.get(name, 0) > depth]
        fresh = {layer.name: above[layer.name] for layer in rows[depth - 1]} if depth else {}
        wishes = {layer.name: _wish(layer, fresh) for layer in row if layer.inputs}
        wishes |= {name: above[name] for name in lanes}
        below = [layer for later in rows[depth + 1 : depth + 2] for layer in later]
        wishes |= {x.name: _beside_partner(x, below, wishes) for x in row if not x.inputs}
        places = _places(wishes, set(lanes))
        block = blocks[-1]
        y = block.height + LINK_HEIGHT
        block.links += [Link(above[name], places[name], y, True) for name in lanes]
        for layer in row:
            block.boxes.append(Box(layer, places[layer.name], y))
            block.links += _arrivals(sorted(above[x] for x in layer.inputs), places[layer.name], y)
        block.height, above = y + BOX_HEIGHT, places
        if len(places) == 1:
            blocks.append(Block())
    return [block for block in blocks if block.boxes]


def _rows(layers: Sequence[Layer]) -> list[list[Layer]]:
    depths: dict[str, int] = {}
    reader_depths = defaultdict(list)
    for layer in layers:
        least = 1 if layer.inputs else 0
        depths[layer.name] = max([least, *(depths[name] + 1 for name in layer.inputs)])
        for name in layer.inputs:
            reader_depths[name].append(depths[layer.name])
    rows: list[list[Layer]] = [[] for _ in range(max(depths.values()) + 1)]
    for layer in layers:
        is_constant = not layer.inputs and layer is not layers[0]
        beside_reader = min(reader_depths[layer.name], default=1) - 1
        rows[beside_reader if is_constant else depths[layer.name]].append(layer)
    return rows


def _wish(layer: Layer, fresh: dict[str, float]) -> float:
    """Below the first of its inputs in the row above, or amid them all if it only joins them."""
    parents = [fresh[name] for name in layer.inputs if name in fresh]
    return fmean(parents) if layer.kind == "movement" and parents else next(iter(parents), 0.0)


def _beside_partner(constant: Layer, below: Sequence[Layer], wishes: dict[str, float]) -> float:
    partners = (name for layer in below if constant.name in layer.inputs for name in layer.inputs)
    return next((wishes[name] for name in partners if name in wishes), 0.0)


def _places(wishes: dict[str, float], lanes: set[str]) -> dict[str, float]:
    """The centres nearest to the wishes, in their order, at which nothing overlaps."""
    if len(wishes) == 1:
        return dict.fromkeys(wishes, 0.0)
    names = sorted(wishes, key=lambda name: round(wishes[name]))
    widths = [_LANE_WIDTH if name in lanes else BOX_WIDTH for name in names]
    packed = list(accumulate(((a + b) / 2 + _GAP for a, b in pairwise(widths)), initial=0.0))
    # Neighbours that would overlap form a run, which moves as one: (shift, weight, length).
    runs: list[tuple[float, float, int]] = []
    for name, offset in zip(names, packed, strict=True):
        shift, weight, length = wishes[name] - offset, 1 if name in lanes else _BOX_WEIGHT, 1
        while runs and runs[-1][0] > shift:
            other_shift, other_weight, other_length = runs.pop()
            shift = fmean([shift, other_shift], [weight, other_weight])
            weight, length = weight + other_weight, length + other_length
        runs.append((shift, weight, length))
    shifts = [shift for shift, _, length in runs for _ in range(length)]
    return {x: round(a + b, 1) for x, a, b in zip(names, packed, shifts, strict=True)}


def _arrivals(starts: Sequence[float], x: float, y: float) -> Iterator[Link]:
    """Each input lands on the box's top edge, on the side that it comes from."""
    reach = BOX_WIDTH / 3 if len(starts) > 1 else 0
    for start in starts:
        yield Link(start, x + min(max((start - x) / 4, -reach), reach), y, False)
