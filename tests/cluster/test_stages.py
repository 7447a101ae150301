"""Steps that get a grid of their own, and operands that stay on the workers."""

import gc
from unittest import mock

import numpy as np
import pytest

import optimizer
from optimizer._plan.request import Machines
from optimizer._planner.planner import PLANNER
from optimizer._runtime.cluster import staging
from optimizer._runtime.cluster.workers import Workers
from optimizer._stats.tensor_stats import summary_of
from tests.arrays import densified, random_sparse, skewed_graph
from tests.cluster.test_failures import wait_until

GRAPH, X = skewed_graph(2000, 20_000), np.random.default_rng(0).random((2000, 16))


def stages_in(profile):
    return sum(note.startswith("ran on") for note in profile.notes)


@pytest.fixture
def free_stages(monkeypatch, finely):
    monkeypatch.setattr(staging, "_STAGE_SECONDS", -1e-3)


@pytest.mark.parametrize("last", [X, np.where(X < 0.001, np.inf, X), random_sparse((2000, 50), 3000)])
def test_an_einsum_in_several_stages(client, free_stages, last):
    operands = [GRAPH, GRAPH, GRAPH, last]
    profile = optimizer.analyze("ij,jk,kl,lm->im", *operands, client=client)
    np.testing.assert_allclose(densified(profile.result), densified(optimizer.einsum("ij,jk,kl,lm->im", *operands)))
    assert stages_in(profile) > 1 or last is not X


def test_products_that_share_no_index_are_each_cut_along_their_own():
    stats = optimizer.TensorStats((3000, 3000))
    plan = optimizer.plan("ij,jk,kl,lm->im", *[stats] * 4, optimize=[(0, 1), (0, 1), (0, 1)], threads=1)
    operands = [mock.Mock(**{"summary.return_value": summary_of(stats).unscanned()}) for _ in range(4)]
    _, found = staging.staged(plan._schedule, operands, lambda *part: PLANNER.grid(*part, Machines(8, 8), False))
    assert len(found) > 1


def test_a_tensor_that_every_block_reads_is_sent_once(client, finely):
    def held():
        return [key for keys in client.has_what().values() for key in keys if key.startswith("Operand")]

    graph = optimizer.Tensor(GRAPH)
    with mock.patch.object(Workers, "send", autospec=True, side_effect=Workers.send) as send:
        counts = [optimizer.einsum("ij,jk,ki->", graph, graph, graph, client=client) for _ in range(3)]
    assert send.call_count == 1 and counts == [(GRAPH @ GRAPH * GRAPH).sum()] * 3
    before = set(held())
    del graph, send
    wait_until(lambda: gc.collect() >= 0 and set(held()) < before)
