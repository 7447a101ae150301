"""Statistics, estimates and bounds."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer import TensorStats
from tests.arrays import densified, einsums, random_sparse, skewed_graph

ESTIMATORS = ("uniform", "chain", "norms", "sketch")


def through_json(array):
    return TensorStats.from_json(optimizer.stats(array).to_json())


def q_error(estimate, truth):
    return max(estimate, truth, 1) / max(min(estimate, truth), 1)


@given(
    case=einsums(dtypes=["uint64"]),
    estimator=st.sampled_from(ESTIMATORS),
    source=st.sampled_from(["live", "json", "nnz"]),
)
@settings(max_examples=250)
def test_the_bound_is_never_below_the_truth(case, estimator, source):
    operands = known = case.operands
    if source != "live":
        known = [through_json(operand) for operand in operands]
    if source == "nnz":
        known = [TensorStats(s.shape, s.nnz, s.dtype, s.layout) for s in known]
    plan = optimizer.plan(case.subscripts, *known, estimator=estimator)
    profile = plan.analyze(*operands, backend="reference")
    stored = profile.result.nnz if sp.issparse(profile.result) else np.count_nonzero(densified(profile.result))
    assert plan.output_nnz_bound >= max(stored, plan.output_nnz)
    assert all(step.nnz_bound >= actual.nnz for step, actual in zip(plan.steps, profile.steps, strict=True))


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,jk,ik->ijk", "ij,jk,ik->ik", "ij,jk,kl,il->il"])
def test_estimators_rank_as_designed_on_a_skewed_graph(subscripts):
    graph = optimizer.Tensor(skewed_graph(3000, 12_000))
    operands = [graph] * (subscripts.count(",") + 1)
    truth = optimizer.einsum(subscripts, *operands).nnz
    plans = {name: optimizer.plan(subscripts, *operands, estimator=name) for name in ESTIMATORS}
    assert q_error(plans["sketch"].output_nnz, truth) < 1.25
    assert q_error(plans["uniform"].output_nnz, truth) > q_error(plans["sketch"].output_nnz, truth)
    assert truth <= plans["norms"].output_nnz <= plans["chain"].output_nnz
    assert q_error(optimizer.plan(subscripts, *map(through_json, operands)).output_nnz, truth) < 2.5


def test_norms_reach_the_agm_bound_from_nnz_alone():
    edges = [TensorStats((10**6, 10**6), 10**4)] * 3
    assert optimizer.plan("ij,jk,ki->ijk", *edges, estimator="norms").output_nnz_bound == pytest.approx(1e6, rel=1e-4)
    assert optimizer.plan("ij,jk,ki->ijk", *edges, estimator="chain").output_nnz_bound == 1e8


def test_sketch_on_an_order_3_tensor_is_close_and_repeatable():
    tensor = random_sparse((300, 20, 300), 20_000)
    truth = optimizer.einsum("ijk,kjl->il", tensor, tensor).nnz
    first, second = (optimizer.plan("ijk,kjl->il", tensor, tensor, estimator="sketch", cache=False) for _ in range(2))
    assert first == second
    assert q_error(first.output_nnz, truth) < 1.15


@pytest.mark.parametrize("shape", [(2**62, 2**62), (10**6,) * 3, (10**9,) * 12, (10**7,)])
def test_statistics_json_is_small_and_round_trips(shape):
    text = optimizer.stats(random_sparse(shape, 30_000) if len(shape) != 2 else _huge_matrix(shape)).to_json()
    assert len(text) <= 100_000
    assert TensorStats.from_json(text).to_json() == text


def _huge_matrix(shape):
    rng = np.random.default_rng(0)
    return sp.coo_array((np.ones(30_000), tuple(rng.integers(size, size=30_000) for size in shape)), shape=shape)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s: s.update(nnz=10**9), "only 3600 cells"),
        (lambda s: s.update(nnz=-1), "whole number"),
        (lambda s: s.update(version=2), "format version 2"),
        (lambda s: s.update(nzz=3), "unknown field 'nzz'"),
        (lambda s: s.update(layout="dense"), "layout is dense"),
        (lambda s: s.update(closure=2), "between 0 and 1"),
        (lambda s: s["axes"].pop(), "2 axes"),
        (lambda s: s["axes"][0].update(distinct=61), "exceeds the size"),
        (lambda s: s["axes"][0].update(max_degree=1), "cannot make"),
        (lambda s: s["axes"][1]["norms"].update({"2": 1.0}), "2-norm"),
        (lambda s: s["axes"][1]["sample"]["counts"].__setitem__(0, 10**6), "sample's counts"),
        (lambda s: s["axes"][1].pop("distinct"), "lack the field"),
        (lambda s: s.update(axes=[1, 2]), "malformed"),
    ],
)
def test_contradictory_statistics_are_refused_with_the_reason(change, reason):
    fields = json.loads(optimizer.stats(skewed_graph(60, 300)).to_json())
    change(fields)
    with pytest.raises(optimizer.EinplanError, match=reason):
        TensorStats.from_json(json.dumps(fields))
