"""Which kernels compute a Conv or Linear layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from falconet.compiler.kernels.convolution import Convolution
from falconet.compiler.kernels.dense import dense
from falconet.compiler.kernels.depthwise import depthwise
from falconet.compiler.kernels.depthwise_taps import MOST_WIDENED_TAPS, depthwise_taps
from falconet.compiler.kernels.kernel import Part
from falconet.compiler.kernels.short_dense import DEEPEST_FILTER, short_dense
from falconet.compiler.kernels.short_depthwise import MOST_TAPS, short_depthwise
from falconet.compiler.kernels.sparse_input import sparse_input
from falconet.compiler.kernels.winograd import SIZES, Winograd
from falconet.compiler.plan.layer import VECTOR_CYCLES, Layer, Window
from falconet.graph.headroom import is_depthwise
from falconet.graph.ops import Linear

# Rough figures: bytes of weights that arrive from main memory in a cycle, and cycles to transform
# one vector for Winograd's method.
FETCH_BYTES = 5
TRANSFORM_CYCLES = 3.5
# Weights this large come from main memory on every run, so skipping some is worth the branches.
STREAMED_BYTES = 4 * 2**20


def filter_layers(layer: Convolution) -> list[Layer]:
    direct = _direct(layer)
    is_linear = isinstance(layer.node.op, Linear)
    if is_linear and layer.is_plain_float and layer.weight.nbytes >= STREAMED_BYTES:
        return [replace(direct, emit=lambda _: sparse_input(layer))]
    choices = [*_winograd_choices(layer), [direct]]
    return min(choices, key=_work)


def _work(layers: Sequence[Layer]) -> float:
    return sum(layer.work for layer in layers)


def _kernels(layer: Convolution, row_counts: Sequence[int]) -> list[Part]:
    in_shorts = layer.node.is_integer and not layer.target.multiplies_bytes
    size = layer.weight[0].size
    if is_depthwise(layer.weight, layer.op.groups):
        if layer.node.is_integer and layer.target.widens_products and size <= MOST_WIDENED_TAPS:
            return depthwise_taps(layer)
        return short_depthwise(layer) if in_shorts and size <= MOST_TAPS else depthwise(layer)
    return short_dense(layer) if in_shorts and size <= DEEPEST_FILTER else dense(layer, row_counts)


def _direct(layer: Convolution) -> Layer:
    op, weight, output = layer.op, layer.weight, layer.output.buffer
    pixels = output.height * output.width / layer.target.lanes
    channelwise = is_depthwise(weight, op.groups)
    # Two multipliers, which depthwise words fill only in part.
    multiplies = weight.size * pixels / (2 if channelwise else 2 * layer.word)
    fetching = weight.nbytes / FETCH_BYTES
    return Layer(
        layer.node.name,
        output,
        tuple(view.buffer for view in (layer.source, *layer.epilogue.views[1:])),
        partial(_kernels, layer),
        max(multiplies, fetching)
        + min(multiplies, fetching) / 4
        + VECTOR_CYCLES * len(weight) * pixels,
        output.height,
        Window(
            layer.source.buffer,
            op.extent(weight.shape[2:])[0],
            op.stride[0],
            op.padding[0],
            padded=True,
        ),
        weight.nbytes,
    )


def _winograd_choices(layer: Convolution) -> Iterator[list[Layer]]:
    op, lanes, name = layer.op, layer.target.lanes, layer.node.name
    outputs, depth, *kernel = layer.weight.shape
    if (
        not layer.is_plain_float
        or kernel != [3, 3]
        or op.stride + op.dilation != (1,) * 4
        or min(outputs, depth) < lanes
    ):
        return
    for size in SIZES:
        method = Winograd(layer, size)
        rows, columns = method.grid
        cycles = rows * columns * method.side**2 / lanes * TRANSFORM_CYCLES
        source, products = layer.source.buffer, method.products.buffer
        residual = tuple(view.buffer for view in layer.epilogue.views[1:])
        yield [
            Layer(
                name,
                method.inputs.buffer,
                (source,),
                partial(_once, method.transform_inputs),
                cycles * depth,
                rows,
                Window(source, method.side, size, op.padding[0], padded=True),
            ),
            replace(_direct(method.multiply()), continues=True),
            Layer(
                name,
                layer.output.buffer,
                (products, *residual),
                partial(_once, method.transform_products),
                cycles * outputs,
                rows,
                Window(products),
                continues=True,
            ),
        ]


def _once(emit: Callable[[], Part], row_counts: Sequence[int]) -> list[Part]:
    return [emit()]
