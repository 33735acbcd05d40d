"""Weight sharing meets its budget, and spends it better than plain k-means does."""

from dataclasses import replace

import numpy as np
import pytest
from support import quantizing
from support.quantizing import PIXELS, chain_of, noise, off_the_integer_route, photos, with_weights
from support.shrinking import shared, sharing_of, weighty

from falconet.compression.clustering import Centroids, Inputs, cluster, without
from falconet.compression.drift import Drift
from falconet.compression.sharing import Sharing
from falconet.formats.falconet_file import file_bytes, verify_model
from falconet.graph import ModelSpec, reference

UNSEEN = photos(8, first=100)


def test_each_budget_is_filled_and_more_bytes_give_less_noise():
    noises = []
    for budget in (6_000, 10_000, 18_000):
        spec = shared(budget)
        assert 0.97 * budget < file_bytes(spec) <= budget
        noises.append(noise(weighty().graph, spec.graph, UNSEEN))
    assert noises == sorted(noises, reverse=True)
    assert noises[1] < 0.01


def test_a_budget_to_spare_gives_about_plain_int8():
    spec = shared(10**7)
    assert file_bytes(spec) < 36_000
    assert noise(weighty().graph, spec.graph, UNSEEN) < 1e-3


def test_a_tight_budget_prunes_and_shares_and_keeps_the_fast_kernels():
    graph = shared(6_000).graph
    weight = graph["wide"].weights["weight"]
    assert np.mean(weight == 0) > 0.5
    assert len(np.unique(weight)) <= 16
    assert chain_of(graph["wide"]) >= 4
    assert not off_the_integer_route(graph)


def test_the_least_size_has_no_weights_and_can_be_met():
    sharing = sharing_of()
    assert sharing.within(100).kept == 0
    assert file_bytes(shared(sharing.least_bytes())) <= sharing.least_bytes()


def test_weights_that_were_zero_stay_zero():
    spec = weighty()
    weight = spec.graph["wide"].weights["weight"]
    weight = weight * (np.abs(weight) > np.median(np.abs(weight)))
    sharing = Sharing(
        replace(spec, graph=with_weights(spec.graph, "wide", weight=weight)), photos(6)
    )
    draft = sharing.within(14_000)
    for graph in (sharing.model(draft).graph, sharing.pruned(draft)):
        assert not graph["wide"].weights["weight"][weight == 0].any()
        assert graph["wide"].weights["weight"].any()


@pytest.mark.parametrize("network", [quantizing.mobile, quantizing.shuffling, quantizing.detector])
def test_every_kind_of_layer_is_shared(network):
    sharing = Sharing(ModelSpec("net", network(), PIXELS), photos(12))
    budget = (sharing.least_bytes() + file_bytes(sharing.model(sharing.within(10**6)))) // 2
    verify_model(spec := sharing.model(sharing.within(budget + 300)))
    assert file_bytes(spec) <= budget + 300
    assert noise(network(), spec.graph, UNSEEN) < 0.1
    assert not off_the_integer_route(spec.graph)


def correlated(size=40, rows=200):
    random = np.random.default_rng(0)
    mixing = random.standard_normal((size, size)) / np.arange(1, size + 1)
    covariance = mixing @ mixing.T + 0.01 * np.eye(size)
    inputs = Inputs(covariance[None])
    exact = 2 * random.laplace(size=(1, size, rows)).astype(np.float32)
    ordered = covariance[inputs.order][:, inputs.order]
    return inputs, exact, lambda x: np.einsum("ir,ij,jr", (exact - x)[0], ordered, (exact - x)[0])


def test_errors_cancel_on_correlated_inputs():
    inputs, exact, loss = correlated()
    chosen = cluster(inputs, exact, np.full((1, 200), 1e6), Centroids.fitted(15, exact), grain=8)
    assert len(np.unique(chosen)) <= 31
    assert loss(chosen) < 0.2 * loss(np.rint(exact))


def test_the_weights_that_are_left_make_up_for_those_pruned():
    inputs, exact, loss = correlated()
    kept = without(inputs, exact, alive := np.abs(exact) > 1)
    assert not kept[~alive].any()
    assert loss(kept) < 0.3 * loss(exact * alive)


def test_centroids_move_to_their_members_mean():
    targets = np.repeat([-1.25, 0.2, 0.875], 10_000)
    assert Centroids.fitted(2, targets, targets, 8).values.tolist() == [-2, -1.25, 0, 0.875, 2]


def test_drift_restores_the_mean_of_the_outputs():
    graph, inputs = sharing_of().graph, photos(6)
    changed = with_weights(graph, "wide", weight=graph["wide"].weights["weight"] / 2)
    for name, shift in Drift(graph, inputs).shifts(changed).items():
        changed = with_weights(changed, name, bias=changed[name].weights.get("bias", 0) + shift)
    ours, theirs = (reference.run(x, np.concatenate(inputs))[0].mean(0) for x in (changed, graph))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
