"""Threads, fork, the lifetime of a compiled graph, and the cache of its code."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.random_graphs import batch_for

from falconet.compiler import pipeline
from falconet.errors import FalconetError
from falconet.graph import RELU, Builder
from falconet.runtime import code_cache, threads
from falconet.runtime.engine import Engine


def network(seed=0):
    net = Builder((3, 48, 48), seed)
    x = net.conv(net.input, 32, 3, padding=1, activation=RELU)
    return net.build(net.linear(net.global_average_pool(net.conv(net.depthwise(x), 48)), 10))


GRAPH = network()
BATCH = batch_for(GRAPH, 1)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "falconet"]


@pytest.fixture(scope="module")
def expected():
    return Engine(GRAPH, threads=1).run(BATCH)[0]


@pytest.mark.parametrize("count", [2, 3, 16])
def test_many_callers_and_any_number_of_threads_give_one_answer(count, expected):
    engine = Engine(GRAPH, threads=count)
    with ThreadPoolExecutor(8) as callers:
        for result in callers.map(lambda _: engine.run(BATCH)[0], range(400)):
            np.testing.assert_array_equal(result, expected)


def test_an_idle_worker_sleeps_and_a_dropped_engine_frees_everything():
    gc.collect()
    before = set(workers())
    engine = Engine(GRAPH, threads=3)
    engine.run(BATCH)
    team = engine._pool._team
    assert len(set(workers()) - before) == 2
    deadline = time.monotonic() + 60
    while not all(worker._asleep for worker in team._workers):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    held = [weakref.ref(x) for x in (team, team.memory, team.executable.constants)]
    del engine, team
    assert set(workers()) <= before
    assert [reference() for reference in held] == [None] * 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_mid_inference_has_a_working_engine(expected):
    engine, stop = Engine(GRAPH, threads=2), threading.Event()

    def keep_busy():
        while not stop.is_set():
            engine.run(BATCH)

    with ThreadPoolExecutor(1) as busy:
        busy.submit(keep_busy)
        statuses = []
        for _ in range(10):
            if (child := os.fork()) == 0:
                status = 1
                try:
                    right = np.array_equal(engine.run(BATCH)[0], expected)
                    status = 0 if right and workers() else 2
                finally:
                    os._exit(status)
            statuses.append(os.waitpid(child, 0)[1])
        stop.set()
    assert statuses == [0] * 10


def test_the_callers_rounding_of_tiny_floats_is_restored():
    Engine(GRAPH, threads=1).run(BATCH)
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("count", [0, -1, 1.5, 1000])
def test_a_wrong_thread_count_is_refused(count):
    with pytest.raises(FalconetError, match="must be a whole number from 1 to 256"):
        Engine(GRAPH, threads=count)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, np.inf),
        ({"cpu.max": "max 100000"}, np.inf),
        ({"cpu.max": "250000 100000\n"}, 2.5),
        ({"pod/cpu.max": "100000 100000", "pod/app/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_the_containers_quota_is_read(tmp_path, files, cores):
    for name, text in (files | {"membership": "3:memory:/other\n0::/pod/app\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.cpu_quota(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize(
    ("cores", "quota", "count"), [(8, np.inf, 8), (8, 2.5, 2), (2, 6, 2), (4, 0.5, 1)]
)
def test_default_threads_follow_affinity_and_quota(monkeypatch, cores, quota, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    assert threads.default_threads() == count


class TestCache:
    @pytest.fixture(autouse=True)
    def private_cache(self, tmp_path, monkeypatch, expected):
        def counted(*arguments, compile_graph=pipeline.compile_graph):
            self.compiles += 1
            return compile_graph(*arguments)

        self.compiles, self.folder = 0, tmp_path / "cache" / "code"
        monkeypatch.setenv("FALCONET_CACHE", str(self.folder.parent))
        monkeypatch.setattr(pipeline, "compile_graph", counted)

    def test_only_the_same_graph_and_options_are_served_from_it(self, expected):
        for _ in range(2):
            np.testing.assert_array_equal(Engine(GRAPH, threads=1).run(BATCH)[0], expected)
        assert self.compiles == 1
        Engine(network(seed=1), threads=1)
        Engine(GRAPH, threads=2)
        Engine(replace(GRAPH, outputs=("conv",)), threads=1)
        assert self.compiles == 4

    @pytest.mark.parametrize("where", [0, 33, 39, 100, -1, "short", "empty"])
    def test_a_damaged_entry_is_made_again(self, where, expected):
        Engine(GRAPH, threads=1)
        (entry,) = self.folder.iterdir()
        data = bytearray(entry.read_bytes())
        if isinstance(where, int):
            data[where] ^= 0x10
        entry.write_bytes({"short": data[:-9], "empty": b""}.get(where, data))
        for _ in range(2):
            np.testing.assert_array_equal(Engine(GRAPH, threads=1).run(BATCH)[0], expected)
        assert self.compiles == 2

    def test_a_cache_that_cannot_be_written_costs_only_time(self, expected):
        self.folder.parent.write_text("a file where the folder should be")
        np.testing.assert_array_equal(Engine(GRAPH, threads=1).run(BATCH)[0], expected)

    def test_the_entries_used_longest_ago_go_first(self, monkeypatch):
        Engine(GRAPH, threads=1)
        (first,) = self.folder.iterdir()
        os.utime(first, (0, 0))
        monkeypatch.setattr(code_cache, "CACHE_BYTES", first.stat().st_size * 5 // 2)
        for seed in (1, 2):
            Engine(network(seed), threads=1)
        assert len(list(self.folder.iterdir())) == 2
        assert not first.exists()
