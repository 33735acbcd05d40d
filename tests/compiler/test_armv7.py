"""What 32-bit Arm lacks is made up for exactly, and with no run-time library to link."""

from dataclasses import replace

import numpy as np
from support.machines import BASE, Compiled, emulate

from falconet.compiler import backend
from falconet.compiler.code import F32, F64, I32, I64, POINTER, Code
from falconet.compiler.targets import TARGETS
from falconet.graph import RELU, Builder, Quantization, ops, reference

ARMV7 = TARGETS["armv7"]


def mapped(formula, rows):
    """Replace each row of int64 by formula(*row), on the emulated CPU."""
    code = Code([], dialect=ARMV7.dialect)
    start = code.emit(POINTER, f"inttoptr i32 {BASE} to ptr")
    with code.walk(len(rows), (start, rows[0].nbytes)) as (row,):
        fields = [row + 8 * field for field in range(rows.shape[1])]
        results = formula(*(code.load(I64, field) for field in fields))
        for result, field in zip(results, fields, strict=True):
            code.store(result.to(I64), field)
    program = backend.object_code(ARMV7, {"main": code}, ["main"])
    return emulate(ARMV7, program, rows).view(np.int64).reshape(rows.shape)


def test_division_equals_numpys():
    random = np.random.default_rng(0)
    rows = random.integers(0, 2**63, (500, 4)) >> random.integers(0, 63, (500, 4))
    rows[:, 2:] %= 2**31
    rows[:, 1::2] = np.maximum(rows[:, 1::2], 1)
    rows[:2] = [0, 7, 0, 1], [2**63 - 1, 1, 6, 6]
    results = mapped(lambda a, b, c, d: (a // b, a % b, c.to(I32) // d.to(I32), a // 1000), rows)
    a, b, c, d = rows.T
    np.testing.assert_array_equal(results.T, [a // b, a % b, c // d, a // 1000])


def test_int64_converts_to_floats_and_back():
    random = np.random.default_rng(0)
    rows = random.integers(-(2**52), 2**52, (500, 2)) >> random.integers(0, 52, (500, 2))
    results = mapped(lambda a, b: (a.to(F64) * 0.75, b.to(F32)), rows)
    np.testing.assert_array_equal(results[:, 0], (rows[:, 0] * 0.75).astype(np.int64))
    np.testing.assert_array_equal(results[:, 1], rows[:, 1].astype(np.float32).astype(np.int64))


def test_an_int8_graph_keeps_its_denormals():
    net = Builder((3, 2, 8))
    tiny = net.apply(
        ops.Binary("multiply", RELU), net.input, net.constant(np.full((1, 1, 1), 1e-41))
    )
    graph = net.build(net.add(tiny, tiny))
    source = replace(graph.nodes[0], quantization=Quantization.uniform(0.5, 100, 3))
    graph = replace(graph, nodes=(source, *graph.nodes[1:]))
    batch = np.arange(-8, 40, dtype=np.float32).reshape(1, 3, 2, 8)
    (expected,) = reference.run(graph, batch)
    assert 0 < expected.max() < np.finfo(np.float32).smallest_normal
    np.testing.assert_array_equal(Compiled(graph, ARMV7).run(batch)[0], expected)
