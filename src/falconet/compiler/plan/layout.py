"""Where each tensor lives. A slice of channels, or a part of a concatenation, is a view, and a
detector's heads write straight into their table."""

import math

import numpy as np

from falconet.compiler.memory import Buffer, View, pixel_grid
from falconet.compiler.targets import Target
from falconet.graph import ops
from falconet.graph.graph import Graph, Node, Quantization, channel_axis


def lay_out(graph: Graph, target: Target) -> dict[str, View]:
    homes = _shared_homes(graph)
    views: dict[str, View] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Rows) and node.quantization is None and node.name not in homes:
            views |= _table_and_heads(graph, node)

    def view_of(node: Node) -> View:
        if node.name not in views:
            shape = graph.shapes[node.name]
            if node.name in homes:
                home, channel = homes[node.name]
                parent = view_of(graph[home])
                views[node.name] = View(
                    parent.buffer, shape, node.quantization, parent.access(channel).offset
                )
            else:
                views[node.name] = View.new(shape, node.quantization)
        return views[node.name]

    # Each order reaches one kind of home before its guests, which keeps the recursion shallow.
    for node in (*(x for x in reversed(graph.nodes) if isinstance(x.op, ops.Concat)), *graph.nodes):
        view_of(node)
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv) and any(node.op.padding):
            _widen_border(views[node.inputs[0]], node.op.padding, target)
    return views


def _table_and_heads(graph: Graph, table: Node) -> dict[str, View]:
    """With no room between its pixels, a head's output already is a run of the table's rows."""

    def packed(name: str, within: tuple[Buffer, int] | None = None) -> View:
        height, width, channels = pixel_grid(graph.shapes[name])
        return View(Buffer(height, width, 4 * channels, within=within), graph.shapes[name])

    views, offset = {table.name: packed(table.name)}, 0
    for head in (graph[name] for name in table.inputs):
        is_float_filter = isinstance(head.op, ops.Conv) and head.quantization is None
        if is_float_filter and graph.only_reader(head.name):
            views[head.name] = packed(head.name, (views[table.name].buffer, offset))
        offset += 4 * math.prod(graph.shapes[head.name])
    return views


def _channels(stored: Quantization | None, start: int, count: int) -> Quantization | None:
    return None if stored is None else stored[start : start + count]


def _shared_homes(graph: Graph) -> dict[str, tuple[str, int]]:
    """For each tensor that lives inside another: that one's name, and the first channel there."""
    homes = {}
    for node in graph.nodes:
        shape = graph.shapes[node.name]
        match node.op:
            case ops.Slice(axis=axis, start=start, step=1) if axis == channel_axis(shape):
                if (
                    _channels(graph[node.inputs[0]].quantization, start, shape[axis])
                    == node.quantization
                ):
                    homes[node.name] = (node.inputs[0], start)
            case ops.Reshape() if pixel_grid(shape)[:2] == (1, 1):
                source = graph[node.inputs[0]]
                same_grid = pixel_grid(graph.shapes[source.name]) == pixel_grid(shape)
                if same_grid and source.quantization == node.quantization:
                    homes[node.name] = (source.name, 0)
            case ops.Concat(axis=axis) if axis == channel_axis(shape):
                start = 0
                for name in node.inputs:
                    count, part = graph.shapes[name][axis], graph[name]
                    movable = name not in homes and not isinstance(part.op, ops.Input)
                    if movable and part.quantization == _channels(node.quantization, start, count):
                        homes[name] = (node.name, start)
                    start += count
    return homes


def _widen_border(view: View, padding: ops.Padding, target: Target) -> None:
    buffer: Buffer = view.buffer
    top, left, bottom, right = map(max, buffer.border, padding)
    buffer.border = (top, left, bottom, right)
    if buffer.blank is None:
        buffer.blank = np.zeros(buffer.pitch, np.uint8)
    if view.quantization is not None:
        buffer.blank[view.offset :][: view.channels] = (
            view.quantization.zero_point ^ target.byte_offset
        )
