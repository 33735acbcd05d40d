"""The most mult-adds a second that one core can do, measured on a loop of multiplies alone."""

import ctypes
import time
from functools import cache

import numpy as np

from falconet.compiler import backend
from falconet.compiler.code import F32, I32, I64, POINTER, Code, Value
from falconet.compiler.program import allocate
from falconet.compiler.targets import Target, choose_target
from falconet.compiler.targets.sweep import Read, Sum, Sweep
from falconet.graph.headroom import LONGEST_CHAIN, WORD
from falconet.graph.spec import Precision

_TURNS = 200_000
_TRIALS = 25
_PIXELS, _COLUMNS = 2, 6
_NO_WEIGHTS = np.zeros((1, 1, LONGEST_CHAIN, WORD), np.int8)


@cache
def multiply_peak(precision: Precision, target: str | None = None) -> float:
    """For int8 this is the rate of the longest chain, the fastest that any weights allow."""
    chosen = choose_target(target)
    code, mult_adds = peak_loop(chosen, precision)
    library = backend.Library(backend.object_code(chosen, {"peak": code}, ["peak"]), ["peak"])
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("peak"))
    zeros, fastest = allocate(4096), float("inf")
    for _ in range(_TRIALS):
        start = time.perf_counter()
        loop(zeros.ctypes.data, _TURNS)
        fastest = min(fastest, time.perf_counter() - start)
    return _TURNS * mult_adds / fastest


def peak_loop(chosen: Target, precision: Precision) -> tuple[Code, int]:
    """A function of (memory, turns), and its mult-adds in a turn."""
    code, is_float = Code([POINTER, I64], fused=True), precision == "float32"
    if not is_float and (sweep := chosen.byte_sweep(lambda: _NO_WEIGHTS, _PIXELS)):
        return code, _sweep_loop(code, chosen, sweep)
    return code, _dot_loop(code, chosen, is_float)


def _sweep_loop(code: Code, chosen: Target, sweep: Sweep) -> int:
    memory, turns = code.parameters
    start = code.load(I32.times(chosen.lanes), memory)
    pixels = sweep.prepare([start] * sweep.pixel_group)
    sums = {Sum(*place): code.variable(start) for place in np.ndindex(_PIXELS, _COLUMNS)}
    with code.loop(turns):
        held: dict[Sum | Read, Value] = {place: total.get() for place, total in sums.items()}
        for step in sweep.steps(_PIXELS, _COLUMNS, LONGEST_CHAIN):
            if isinstance(step.result, Sum):
                # Each product needs weights of its own, or LLVM would compute it once for all.
                start = chosen.settle(start)
                reads = (x for x in step.inputs if isinstance(x, Read))
                held |= {read: pixels if read.pixels else start for read in reads}
                held[step.result] = chosen.settle(step.make(*(held[x] for x in step.inputs)))
        for place, total in sums.items():
            total.set(held[place])
    return _PIXELS * _COLUMNS * LONGEST_CHAIN * chosen.lanes * WORD


def _dot_loop(code: Code, chosen: Target, is_float: bool) -> int:
    dot = chosen.float_dot(fused=True) if is_float else chosen.byte_dot(_NO_WEIGHTS)
    memory, turns = code.parameters
    count = chosen.registers - 1 - dot.temporaries - dot.chain * dot.pieces
    vector = (F32 if is_float else I32).times(chosen.lanes)
    sums = [code.variable(code.load(vector, memory, again=True)) for _ in range(count)]
    with code.loop(turns):
        pixels = [
            dot.prepare(code.load(I32.times(chosen.lanes), memory, again=True))
            for _ in range(dot.chain)
        ]
        for total in sums:
            # Each sum needs products of its own, or LLVM would compute them once for all.
            if dot.temporaries:
                weights = [dot.load(memory, link, again=True) for link in range(dot.chain)]
            else:
                weights = [(total.get().view(I32),)]
            total.set(dot.accumulate(total.get(), pixels, weights))
    for index, total in enumerate(sums):
        code.store(total.get(), memory + index * chosen.vector_bytes)
    return count * dot.chain * chosen.lanes * (1 if is_float else WORD)
