"""The most mult-adds a second that one core can do, measured on a loop of multiplies alone."""

import ctypes
import time
from functools import cache

import numpy as np

from falconet.compiler import backend
from falconet.compiler.code import F32, I32, I64, POINTER, Code
from falconet.compiler.program import allocate
from falconet.compiler.targets import choose_target
from falconet.graph.headroom import LONGEST_CHAIN, WORD
from falconet.graph.spec import Precision

_TURNS = 200_000
_TRIALS = 25


@cache
def multiply_peak(precision: Precision, target: str | None = None) -> float:
    """For int8 this is the rate of the longest chain, the fastest that any weights allow."""
    chosen = choose_target(target)
    is_float = precision == "float32"
    dot = (
        chosen.float_dot(fused=True)
        if is_float
        else chosen.byte_dot(np.zeros((1, 1, LONGEST_CHAIN, WORD), np.int8))
    )
    code = Code([POINTER, I64], fused=True)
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

    library = backend.Library(backend.object_code(chosen, {"peak": code}, ["peak"]), ["peak"])
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("peak"))
    zeros, fastest = allocate(4096), float("inf")
    for _ in range(_TRIALS):
        start = time.perf_counter()
        loop(zeros.ctypes.data, _TURNS)
        fastest = min(fastest, time.perf_counter() - start)
    return _TURNS * count * dot.chain * chosen.lanes * (1 if is_float else WORD) / fastest
