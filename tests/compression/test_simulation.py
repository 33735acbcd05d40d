"""Quantisation-aware fine-tuning computes what the runtime does, and mends what int8 breaks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import detectors, quantizing
from support.box_training import block_data
from support.int8_graphs import quantized_at_random
from support.random_graphs import as_if_trained, batch_for, random_graph
from support.training import small_model, split_folders

from falconet.api.workshop import open_workshop
from falconet.compression.int8 import plain_int8, to_int8, tune_int8
from falconet.compression.simulation import Simulation
from falconet.graph import reference
from falconet.graph.verifier import verify
from falconet.quantization import calibrate, quantize_graph
from falconet.runtime.model import Model
from falconet.training.module import GraphModule


def assert_same_arithmetic(simulation, module, graph, batch):
    """Layer by layer on the reference's own inputs. Only a float sum's order may move a tie."""
    stand_ins, real = simulation.stand_ins(module), {}
    for node, stored in reference.trace(graph, batch):
        real[node.name] = expected = reference.dequantize(stored, node.quantization)
        if node.name not in stand_ins:
            continue
        inputs = [torch.tensor(x) for x in [real[name] for name in node.inputs] or [batch]]
        ours = stand_ins[node.name](*inputs).detach().numpy()
        if node.quantization is None:
            np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)
        elif node.is_integer and reference.fixed_point(node):
            np.testing.assert_array_equal(ours, expected)
        else:
            steps = np.abs(reference.quantize(ours, node.quantization).astype(int) - stored)
            assert steps.max() <= 1
            assert np.count_nonzero(steps) <= 2 + 0.02 * steps.size


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_run_as_in_the_reference(seed):
    batch = batch_for(graph := random_graph(seed))
    graph = quantized_at_random(graph, batch, np.random.default_rng(seed))
    simulation = Simulation(graph)
    assert_same_arithmetic(simulation, GraphModule(simulation.twin), graph, batch)


@pytest.mark.parametrize("make", [quantizing.mobile, quantizing.shuffling, quantizing.detector])
def test_what_was_learned_is_saved_exactly_and_runs_as_fast(make):
    graph, inputs = as_if_trained(make()), quantizing.photos(4)
    before = quantize_graph(graph, calibrate(graph, inputs), quantizing.PIXELS)
    simulation, batch = Simulation(before), np.concatenate(inputs)
    module = GraphModule(simulation.twin)
    for _ in range(3):
        module.zero_grad()
        outputs = module(torch.from_numpy(batch), stand_ins=simulation.stand_ins(module))
        sum(each.square().sum() for each in outputs).backward()
        with torch.no_grad():
            for weights in module.parameters():
                weights -= 0.03 * weights.abs().mean() * weights.grad.sign()
            simulation.constrain(module)
    verify(after := simulation.rounded(module.to_graph()))
    assert_same_arithmetic(simulation, module, after, batch)
    for node in (node for node in after.nodes if node.is_integer):
        assert (node.weights["weight"] != before[node.name].weights["weight"]).any()
        assert quantizing.chain_of(node) >= quantizing.chain_of(before[node.name])


def test_it_runs_only_where_plain_int8_loses_too_much(tmp_path):
    spec = replace(small_model(), labels=tuple("abcdefg"))
    steps = []
    with pytest.warns(UserWarning, match="without labels"):
        shop = open_workshop(spec, split_folders(tmp_path), threads=1, on_step=steps.append)
    to_int8(spec, shop, 2)
    assert len(steps) == 1

    # Ranges far too narrow stand for photos that calibration did not foresee.
    shop = replace(shop, epochs=40)
    for stored in shop.calibration.tensors.values():
        stored.scale[:] *= 0.15
    plain = shop.judge(Model(plain_int8(spec, shop), threads=1))
    assert plain.shortfall()
    assert shop.judge(Model(to_int8(spec, shop, 2), threads=1)).similarity > plain.similarity


@pytest.mark.parametrize("make", [detectors.single_shot, detectors.two_stage])
def test_detectors_learn_in_int8_too(make, tmp_path):
    spec = replace(make(), labels=("blue", "red", "green"))
    shop = open_workshop(spec, block_data(tmp_path, (2,) * 8, (2,) * 3), threads=1)
    plain = plain_int8(spec, shop)
    verify(tuned := tune_int8(plain, shop, views=16).graph)
    for node in (node for node in tuned.nodes if node.is_integer):
        assert node.quantization == plain.graph[node.name].quantization
        assert (node.weights["bias"] != plain.graph[node.name].weights["bias"]).any()
