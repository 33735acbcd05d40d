"""The compiler's steps, in order."""

import math
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from falconet.compiler import backend
from falconet.compiler.code import Code
from falconet.compiler.driver import CALLS, RUN, WORK
from falconet.compiler.kernels.elementwise import Operand
from falconet.compiler.kernels.kernel import Machine
from falconet.compiler.kernels.photo import prepare_photo
from falconet.compiler.kernels.search import Search, start_in_photo
from falconet.compiler.kernels.top_k import top_k
from falconet.compiler.linker import link
from falconet.compiler.memory import Buffer, ChangeableQuantization, Region, View
from falconet.compiler.options import Options
from falconet.compiler.plan.arena import place_buffers, widest_gap
from falconet.compiler.plan.detection import search_layers
from falconet.compiler.plan.fusion import fuse
from falconet.compiler.plan.layer import Layer
from falconet.compiler.plan.layout import lay_out
from falconet.compiler.plan.lowering import Lowering
from falconet.compiler.plan.schedule import Scheduler
from falconet.compiler.program import Boxes, Manifest, Photo, Program, Ranking, Tensor
from falconet.compiler.request import REQUEST
from falconet.graph import ops
from falconet.graph.activations import SIGMOID
from falconet.graph.graph import Graph, Node
from falconet.graph.passes import ends_in_probabilities, for_inference, with_float_inputs
from falconet.graph.spec import Letterbox
from falconet.graph.verifier import verify, verify_detector, verify_preprocessing

# Rough cycles to make one value of the network's input from a photo.
_PHOTO_CYCLES = 4


def compile_graph(graph: Graph, options: Options) -> Program:
    functions, program = generate(graph, options)
    code = backend.object_code(options.target, functions, (RUN, WORK, CALLS))
    return replace(program, manifest=msgspec.structs.replace(program.manifest, code=code))


def generate(graph: Graph, options: Options) -> tuple[dict[str, Code], Program]:
    """The functions as LLVM IR, and all of the program but their machine code."""
    verify(graph)
    graph = with_float_inputs(for_inference(graph))
    # Folding can overflow a weight, or add paddings up past their limit.
    verify(graph)
    # One fused multiply-add would make an int8 model's answers differ from CPU to CPU.
    machine = Machine(options.target, not graph.is_quantized, options.any_weights)
    views = lay_out(
        _with_changeable_scales(graph) if options.any_weights else graph, machine.target
    )
    request = Buffer.flat(REQUEST.size)
    pixels = views[graph.nodes[0].name] if options.exported else View.row_major(graph.input_shape)
    outputs = [_as_output(views[name]) for name in graph.outputs]
    kept = [request, *(view.buffer for view in outputs)]

    before: list[Layer] = []
    after: list[Layer] = []
    bands = 0
    if options.preprocessing is not None:
        verify_preprocessing(options.preprocessing, graph.input_shape)
        part = prepare_photo(
            machine, options.preprocessing, request, pixels, options.threads, options.exported
        )
        before = [Layer.of("photo", [part], _PHOTO_CYCLES * math.prod(pixels.shape))]
        bands = part.kernel.records.blocks
    scores = replace(outputs[0], shape=(math.prod(outputs[0].shape),))
    probabilities, classes = scores, View.row_major(scores.shape)
    if options.classify:
        if not ends_in_probabilities(graph):
            probabilities = View.row_major(scores.shape)
            op = ops.Softmax() if scores.channels > 1 else ops.Activate(SIGMOID)
            after += Lowering(machine, "answer").node(Node("answer", op), [scores], probabilities)
        after.append(
            Layer.of("answer", [top_k(machine, scores.buffer, request, classes.buffer)], 1)
        )
        kept += [probabilities.buffer, classes.buffer]
    found: list[View] = []
    if options.detector is not None:
        verify_detector(options.detector, graph, options.preprocessing)
        search = Search(options.detector, outputs[0])
        after += _detection(machine, graph, options, search, request, outputs)
        kept.append(search.buffer)
        found = [search.view(field) for field in Boxes.__struct_fields__]

    scheduler = Scheduler(machine)
    sections = [
        [scheduler.tasks(stage) for stage in fuse(layers, options.threads, kept)]
        for layers in (
            before,
            list(_network(machine, graph, views, outputs, options.exported)),
            after,
        )
    ]
    stages = [stage for section in sections for stage in section]
    # The caller writes the request first, and the network's first stage reads the pixels as input.
    extended = {request: len(stages)} | ({pixels.buffer: 2} if before and pixels.planar else {})
    offsets, workspace_bytes = place_buffers(stages, kept, extended)
    functions, constants, borrowed, matrices = link(machine, stages, offsets)

    def tensor(view: View) -> Tensor:
        return Tensor(offsets[view.buffer] + view.offset, view.shape)

    names = [
        [call.layer for tasks in section for task in tasks for call in task] for section in sections
    ]
    photo = None
    if before:
        spare = widest_gap({x: offsets[x] for x in (request, pixels.buffer)}, workspace_bytes)
        photo = Photo(offsets[request], tensor(pixels), bands, *spare)
    manifest = Manifest(
        code=b"",
        workspace_bytes=workspace_bytes,
        threads=max(map(len, stages)),
        stages=len(stages),
        network=(len(sections[0]), len(sections[0]) + len(sections[1])),
        outputs=tuple(map(tensor, outputs)),
        first_call=len(names[0]),
        calls=tuple(names[1]),
        borrowed=borrowed,
        photo=photo,
        ranking=Ranking(tensor(probabilities), tensor(classes)) if options.classify else None,
        boxes=Boxes(*map(tensor, found)) if found else None,
    )
    return functions, Program(manifest, constants, tuple(matrices))


def _with_changeable_scales(graph: Graph) -> Graph:
    nodes = (
        replace(node, quantization=ChangeableQuantization(stored.scale, stored.zero_point))
        if (stored := node.quantization)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _as_output(view: View) -> View:
    """Where the caller reads a tensor. A float32 table with no gaps needs no copy."""
    is_whole = view.buffer.size == 4 * math.prod(view.shape)
    if len(view.shape) == 2 and view.quantization is None and is_whole:
        return replace(view, planar=True)
    return View.row_major(view.shape)


def _network(
    machine: Machine, graph: Graph, views: dict[str, View], outputs: list[View], has_input: bool
) -> Iterator[Layer]:
    """With `has_input`, the first node's tensor has been written already."""
    source = View.row_major(graph.input_shape, Region.INPUT)
    for node in graph.nodes[has_input:]:
        inputs = [views[name] for name in node.inputs] or [source]
        yield from Lowering(machine, node.name).node(node, inputs, views[node.name])
    for name, output in zip(graph.outputs, outputs, strict=True):
        if output.buffer is not views[name].buffer:
            yield Lowering(machine, name).map(Operand.of(output), [Operand.of(views[name])])


def _detection(
    machine: Machine,
    graph: Graph,
    options: Options,
    search: Search,
    request: Buffer,
    outputs: list[View],
) -> Iterator[Layer]:
    assert options.preprocessing is not None, "boxes lie in a photo"
    (_, height, width), resize = graph.input_shape, options.preprocessing.resize
    padding = resize if isinstance(resize, Letterbox) else None
    if search.has_regions:
        regions = Operand.of(search.view("regions"))
        yield Lowering(machine, "answer").map(regions, [Operand.of(outputs[2])])
    start = start_in_photo(machine, search, request, (height, width), padding)
    yield from search_layers(machine, "answer", search, start, outputs[1])
