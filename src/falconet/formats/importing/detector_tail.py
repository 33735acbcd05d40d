"""Takes over the work that an imported detector does for every box, after its last layers.

Compiled detection scores and decodes only the boxes that pass the threshold. Each rewrite is a
guess, which is kept only if it gives the same scores and boxes from random inputs to the tail.
"""

from dataclasses import replace

import msgspec
import numpy as np

from falconet.formats.importing.integers import implied_clip
from falconet.graph import SIGMOID, AnchorGrid, Array, Detector, Graph, Node, ops, reference
from falconet.graph.anchors import anchor_boxes
from falconet.graph.detection import decode
from falconet.graph.passes import decoding
from falconet.graph.passes import without_training_heads as without_unread

_MOVES = ops.Concat | ops.Slice | ops.Reshape | ops.Transpose | ops.Rows
_PIXELS_OFF = 0.01
_SCORES_OFF = 1e-5


def added(graph: Graph, op: ops.AnyOp, *inputs: str) -> tuple[Graph, str]:
    """The graph with one more node, and that one's name."""
    name = _free_name(graph, f"{inputs[0]}.{type(op).__name__.lower()}")
    return replace(graph, nodes=(*graph.nodes, Node(name, op, inputs))), name


def _free_name(graph: Graph, name: str) -> str:
    while name in graph.shapes:
        name += "'"
    return name


def with_float_tail(graph: Graph) -> Graph:
    """An int8 file may round boxes and scores to one scale, which leaves the scores two levels."""
    tail, nodes = decoding(graph), []
    for node in graph.nodes:
        readers = graph.readers[node.name]
        is_last = all(each.name in tail and not each.is_integer for each in readers)
        may_clip = (
            node.name not in tail and not _is_sigmoid(node) and implied_clip(node.quantization)
        )
        nodes.append(replace(node, quantization=None) if is_last and not may_clip else node)
    return replace(graph, nodes=tuple(nodes))


def _is_sigmoid(node: Node) -> bool:
    return getattr(node.op, "activation", None) == SIGMOID


def simplify_tail(graph: Graph, detector: Detector) -> tuple[Graph, Detector]:
    """The graph's outputs are tables of scores and boxes, as `detector` reads them."""
    graph = _direct_tables(graph)
    random, tail = np.random.default_rng(0), decoding(graph)
    heads = {x for name in tail for x in graph[name].inputs if x not in tail}
    heads |= tail & {graph.nodes[0].name}
    values = {
        node.name: reference.quantize(
            random.standard_normal((1, *graph.shapes[node.name]), np.float32), node.quantization
        )
        for node in graph.nodes
        if node.name in heads
    }
    scores, boxes = _answers(graph, detector, values)
    for rewrite in (_as_logits, _as_offsets):
        if guess := rewrite(graph, detector):
            new_scores, new_boxes = _answers(*guess, values)
            same = np.allclose(new_scores, scores, rtol=0, atol=_SCORES_OFF)
            if same and np.allclose(new_boxes, boxes, rtol=1e-5, atol=_PIXELS_OFF):
                graph, detector = guess
    return _direct_tables(graph), detector


def _run(graph: Graph, given: dict[str, Array]) -> dict[str, Array]:
    """Every tensor that follows from the given ones alone."""
    values = dict(given)
    for node in graph.nodes[1:]:
        if node.name not in values and all(name in values for name in node.inputs):
            inputs = [values[name] for name in node.inputs] or [np.zeros(1, np.float32)]
            values[node.name] = reference.evaluate(graph, node, inputs)
    return values


@np.errstate(all="ignore")
def _answers(graph: Graph, detector: Detector, heads: dict[str, Array]) -> tuple[Array, Array]:
    """Probabilities, and corners in pixels."""
    values = _run(graph, heads)
    scores, boxes = (values[name][0] for name in graph.outputs)
    if detector.scores != "probabilities":
        powers = np.exp(scores)
        scores = powers / (powers.sum(1)[:, None] if detector.scores == "softmax" else powers + 1)
    anchors = anchor_boxes(detector.anchors) if detector.anchors else None
    return scores, decode(boxes, detector.boxes, detector.box_scale, anchors)


def _origins(graph: Graph, name: str) -> tuple[Array, dict[str, Array]]:
    """A tensor as the numbers of the values that were moved into it.

    The tensors that made those come with it, numbered, in the order in which they appear in it.
    """
    sources: dict[str, Array] = {}

    def numbered(node: Node) -> Array:
        if isinstance(node.op, _MOVES) and node.quantization is None:
            return reference.rearrange(node.op, [numbered(graph[x]) for x in node.inputs])
        if node.name not in sources:
            shape, start = graph.shapes[node.name], sum(each.size for each in sources.values())
            sources[node.name] = start + np.arange(np.prod(shape)).reshape(1, *shape)
        return sources[node.name]

    numbers = numbered(graph[name])
    starts = [each.flat[0] for each in sources.values()]
    used, first = np.unique(np.searchsorted(starts, numbers, "right") - 1, return_index=True)
    order = [list(sources)[index] for index in used[first.argsort()]]
    return numbers, {source: sources[source] for source in order}


def _direct_tables(graph: Graph) -> Graph:
    """Tables that many moves put together come straight from their maps, or from one tensor."""
    tail = decoding(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        readers = graph.readers[node.name]
        only_moved = all(isinstance(each.op, ops.Concat | ops.Transpose) for each in readers)
        is_table = node.name in tail and len(graph.shapes[node.name]) == 2
        wanted = is_table and (node.name in graph.outputs or not only_moved)
        nodes += _direct(graph, node) if wanted and isinstance(node.op, _MOVES) else [node]
    return without_unread(replace(graph, nodes=tuple(nodes)))


def _direct(graph: Graph, node: Node) -> list[Node]:
    numbers, sources = _origins(graph, node.name)
    parts, turn = list(sources.values()), ops.Transpose((1, 0))
    for table, turned in ((numbers, False), (numbers.swapaxes(1, 2), True)):
        width = table.shape[2]
        op: ops.AnyOp
        if all(part.ndim == 4 and part.shape[1] % width == 0 for part in parts):
            op = ops.Rows(width)
        elif len(parts) == 1 and parts[0].size == table.size:
            op = ops.Reshape(table.shape[1:])
        else:
            continue
        if len(parts) in op.arity and np.array_equal(reference.rearrange(op, parts), table):
            name = _free_name(graph, f"{node.name}.rows") if turned else node.name
            first = Node(name, op, tuple(sources), quantization=node.quantization)
            return [first, replace(node, op=turn, inputs=(name,))] if turned else [first]
    return [node]


def _as_logits(graph: Graph, detector: Detector) -> tuple[Graph, Detector] | None:
    if detector.scores != "probabilities":
        return None
    names = _origins(graph, graph.outputs[0])[1]
    curves = {graph[name].op for name in names}
    if all(isinstance(op, ops.Softmax) for op in curves):
        detector = msgspec.structs.replace(detector, scores="softmax")
    elif curves == {ops.Activate(SIGMOID)}:
        detector = msgspec.structs.replace(detector, scores="sigmoid")
    else:
        return None
    nodes = (
        replace(node, op=ops.Reshape(graph.shapes[node.name])) if node.name in names else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes)), detector


def _as_offsets(graph: Graph, detector: Detector) -> tuple[Graph, Detector] | None:
    """SSD's decoding gives the anchors from offsets of zero, and its scales from offsets of one."""
    scores, boxes = graph.outputs
    before = without_unread(Graph(graph.nodes, (boxes,))).nodes
    rows = next((node for node in before if node.op == ops.Rows(4)), None)
    if rows is None or graph.shapes[rows.name] != graph.shapes[boxes]:
        return None
    decoded = []
    for offset in (0, 1):
        values = _run(graph, {rows.name: np.full((1, *graph.shapes[boxes]), offset, np.float32)})
        if boxes not in values:
            return None
        corners = decode(values[boxes][0], detector.boxes, detector.box_scale).astype(np.float64)
        decoded.append(((corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]))
    (centres, sizes), (moved, grown) = decoded
    if not (np.all(sizes > 0) and np.all(grown > sizes) and np.all(moved > centres)):
        return None
    scales = np.median(np.hstack([(moved - centres) / sizes, np.log(grown / sizes)]), axis=0)
    grids, start = [], 0
    for channels, height, width in map(graph.shapes.__getitem__, rows.inputs):
        part = slice(start, start := start + height * width * channels // 4)
        grids.append(
            _grid(*(x[part, ::-1].reshape(height, width, -1, 2) for x in (centres, sizes)))
        )
    offsets = msgspec.structs.replace(
        detector, boxes="offsets", box_scale=tuple(scales.round(6).tolist()), anchors=tuple(grids)
    )
    return without_unread(Graph(graph.nodes, (scores, rows.name))), offsets


def _grid(centres: Array, sizes: Array) -> AnchorGrid:
    """From (rows, columns, anchors, 2) arrays, whose pairs are (vertical, horizontal)."""
    rows, columns = centres.shape[:2]
    origin, span = centres[0, 0, 0], centres[-1, -1, 0] - centres[0, 0, 0]
    step = span / np.maximum([rows - 1, columns - 1], 1)
    (top, left), (down, across), *each = np.vstack([origin, step, sizes[0, 0]]).round(4).tolist()
    return AnchorGrid((rows, columns), (top, left), (down, across), tuple(map(tuple, each)))
