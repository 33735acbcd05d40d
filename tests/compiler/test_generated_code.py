"""Each target emits the instructions that it is meant to, and the planner keeps its promises."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from support.machines import Compiled
from support.random_graphs import batch_for, random_graph

from falconet import zoo
from falconet.compiler import backend, pipeline
from falconet.compiler.memory import Region
from falconet.compiler.options import Options
from falconet.compiler.targets import TARGETS, choose_target, host_targets
from falconet.errors import FalconetError
from falconet.graph import RELU6, Builder, reference
from falconet.quantization import quantize_graph, synthetic_calibration
from falconet.runtime.engine import Engine

MULTIPLIES = {
    "avx512-vnni": (r"vfmadd\d+ps\s.*zmm", r"vpdpbusd\s.*zmm"),
    "avx2-vnni": (r"vfmadd\d+ps\s.*ymm", r"\{vex\}\s+vpdpbusd\s.*ymm"),
    "avx2": (r"vfmadd\d+ps\s.*ymm", r"vpmaddubsw\s.*ymm"),
    "sse2": (r"\smulps\s", r"\spmaddwd\s"),
    "neon-i8mm": (r"fmla\s", r"smmla\s"),
    "armv7": (r"vmla.f32\s", r"vmlal.s8\s"),
    "neon-dot": (r"fmla\s", r"sdot\s"),
    "neon": (r"fmla\s", r"smlal2?\s"),
}


def int8(graph):
    return quantize_graph(graph, synthetic_calibration(graph))


def busiest_loop(assembly, multiply):
    """The innermost loop that has the most of this instruction."""
    loops = re.findall(
        r"^(\.?LBB\w+):((?:(?!^\.?LBB).)*?\s\1)$", assembly, re.MULTILINE | re.DOTALL
    )
    return max((body for _, body in loops), key=lambda body: len(re.findall(multiply, body)))


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "wasm"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_pointwise_loop_multiplies_without_spilling(target, precision):
    net = Builder((192, 14, 14))
    graph = net.build(net.conv(net.conv(net.input, 192, activation=RELU6), 64))
    functions, _ = pipeline.generate(
        int8(graph) if precision == "int8" else graph, Options(TARGETS[target])
    )
    multiply = MULTIPLIES[target][precision == "int8"]
    loop = busiest_loop(backend.assembly(TARGETS[target], functions), multiply)
    assert len(re.findall(multiply, loop)) >= 8
    assert not re.search(r"\(%rsp\)|\[sp", loop)


@pytest.mark.parametrize("name", ["mobilenet_v2", "mobilenet_v3_small"])
def test_a_whole_int8_network_gives_the_same_bits_on_every_target(name):
    graph = int8(zoo.build(name, width=0.35, imgsz=(64, 48), classes=10, seed=0))
    batch = batch_for(graph, 1)
    (expected,) = reference.run(graph, batch)
    assert len(np.unique(expected)) == 10
    for target in TARGETS.values():
        np.testing.assert_array_equal(Compiled(graph, target).run(batch)[0], expected, target.name)


@pytest.mark.parametrize("seed", range(12))
def test_buffers_that_share_the_workspace_do_not_disturb_each_other(seed):
    graph = random_graph(seed)
    batch = batch_for(graph)
    results = Engine(graph, cache=False).run(batch)
    for result, expected in zip(results, reference.run(graph, batch), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def test_buffers_of_one_stage_never_overlap_and_fusion_keeps_the_workspace_small(monkeypatch):
    def checked(stages, kept, extended, place=pipeline.place_buffers):
        offsets, size = place(stages, kept, extended)
        for stage in stages:
            calls = [call for task in stage for call in task]
            used = {buffer for call in calls for buffer, _ in (call.destination, *call.sources)}
            for a, b in combinations((x for x in used if x.region is Region.WORKSPACE), 2):
                assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
        return offsets, size

    monkeypatch.setattr(pipeline, "place_buffers", checked)
    graph = int8(zoo.build("mobilenet_v2", seed=0))
    pipeline.generate(graph, Options(TARGETS["avx2"], threads=3))
    _, program = pipeline.generate(graph, Options(TARGETS["avx2"]))
    # The widest tensor alone, 96 channels at 112x112, is 1.2 MB.
    assert program.manifest.workspace_bytes < 1_000_000


def test_a_target_that_this_cpu_cannot_run_is_refused():
    assert choose_target() is host_targets()[0]
    foreign = next(name for name, target in TARGETS.items() if target not in host_targets())
    with pytest.raises(FalconetError, match=f"cannot run the target '{foreign}'; choose from"):
        choose_target(foreign)


def test_the_fastest_target_that_the_cpu_lists_is_chosen():
    flags = set(cpuinfo.read_text().split()) if (cpuinfo := Path("/proc/cpuinfo")).exists() else {}
    best = {
        "avx512_vnni": "avx512-vnni",
        "avx_vnni": "avx2-vnni",
        "avx2": "avx2",
        "i8mm": "neon-i8mm",
        "asimddp": "neon-dot",
    }
    expected = next((name for flag, name in best.items() if flag in flags), host_targets()[0].name)
    assert choose_target().name == expected
