"""What plans do, by counted work and by shape."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optimizer
from optimizer import Plan, TensorStats
from tests.arrays import BACKENDS, SCHEDULERS, random_sparse, skewed_graph

SAMPLES = Path(__file__).parent / "samples"
rng = np.random.default_rng(0)


@pytest.mark.parametrize(("scheduler", "backend"), list(itertools.product(SCHEDULERS, BACKENDS)))
@pytest.mark.parametrize(("n", "rank"), [(500, 16), (8000, 16), (8000, 100)])
def test_sddmm_work_is_nnz_times_rank(n, rank, scheduler, backend):
    mask, left, right = random_sparse((n, n), 2000), rng.random((n, rank)), rng.random((rank, n))
    for subscripts, operands in (("ij,ik,kj->ij", (mask, left, right)), ("ik,kj,ij->ij", (left, right, mask))):
        flops = optimizer.analyze(subscripts, *operands, scheduler=scheduler, backend=backend).flops
        assert 1.9 <= flops / (mask.nnz * rank) <= 3.2


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("n", "rank"), [(200, 8), (2000, 8), (2000, 80)])
def test_mttkrp_work_is_nnz_times_rank(n, rank, backend):
    tensor = random_sparse((n, n, n), 5000)
    profile = optimizer.analyze("ikl,kj,lj->ij", tensor, rng.random((n, rank)), rng.random((n, rank)), backend=backend)
    assert 2 <= profile.flops / (tensor.nnz * rank) <= 5


@pytest.mark.parametrize("scheduler", ["cost", "greedy"])
def test_chains_that_end_in_a_sum_form_no_matrix_product(scheduler):
    graph = skewed_graph(5000, 50_000)
    assert optimizer.analyze("ij,jk,k->i", graph, graph, np.ones(5000), scheduler=scheduler).flops < 5 * graph.nnz
    profile = optimizer.analyze("ij,jk,kl->", graph, graph, graph, scheduler=scheduler)
    assert profile.result == (graph @ (graph @ graph.sum(axis=1))).sum()
    assert profile.flops < 7 * graph.nnz
    assert max(step.nnz for step in profile.steps) <= graph.nnz


def test_default_keeps_the_written_order_whatever_the_counts():
    for nnz in (10, 10**6):
        matrix = TensorStats((5000, 5000), nnz)
        plan = optimizer.plan("ij,jk,k->i", matrix, matrix, TensorStats((5000,)), scheduler="default")
        assert [(step.inputs, step.loops, step.format) for step in plan.steps] == [
            ((0, 1), ("i", "j", "k"), "csr"),
            ((3, 2), ("i", "k"), "dense"),
        ]


def test_dense_steps_go_to_blas():
    plan = optimizer.plan("ij,jk,kl->il", *map(TensorStats, [(300, 400), (400, 500), (500, 20)]))
    assert [(step.kernel, set(step.inputs)) for step in plan.steps] == [("matmul", {1, 2}), ("matmul", {0, 3})]
    assert plan.flops == 2 * 400 * 20 * (500 + 300)


def test_explain_snapshot():
    stats = TensorStats((1000, 1000), 20_000, layout="csc"), TensorStats((1000, 16)), TensorStats((1000, 16))
    text = optimizer.plan("ij,ik,jk->ij", *stats, threads=2).explain(loops=True, timings=False)
    assert text + "\n" == (SAMPLES / "sddmm-explain.txt").read_text()


def test_a_repeated_or_renamed_call_neither_plans_nor_compiles():
    graph = skewed_graph(301, 2000)
    vector = rng.random(301)

    def spent(subscripts, matrix, **options):
        phases = optimizer.analyze(subscripts, matrix, matrix, vector, backend="compiled", **options).phases
        return phases["planning"] > 0, phases["compilation"] > 0

    assert spent("ij,jk,k->i", graph)[0]
    assert spent("ij,jk,k->i", graph) == spent("zb,ba,a->z", graph) == spent("ij,jk,k", graph.copy()) == (False, False)
    assert spent("ij,jk,k->i", graph, cache=False) == (True, True)
    assert "x0[z,b]" in optimizer.plan("zb,ba,a->z", graph, graph, vector).explain()


def test_a_small_step_is_compiled_only_once_it_repeats():
    matrix = optimizer.Tensor(random_sparse((9, 7), 20).astype(np.int16))
    plan = optimizer.plan("ij,ij,ij,ij->j", *[matrix] * 4)
    executors = [plan.analyze(*[matrix] * 4).steps[0].executor for _ in range(12)]
    assert (executors[0], executors[-1]) == ("reference", "compiled")


def test_cached_decisions_get_bounds_from_the_statistics_at_hand():
    bounds = [
        optimizer.plan("ij,j->ij", TensorStats((99, 99), n), TensorStats((99,))).output_nnz_bound for n in (70, 90)
    ]
    assert bounds == [70, 90]


def test_a_plan_is_a_frozen_value():
    plan = optimizer.plan("ij,jk->ik", TensorStats((9, 9), 20), TensorStats((9, 9)))
    for copy in (Plan.from_json(plan.to_json()), pickle.loads(pickle.dumps(plan))):
        assert (copy, hash(copy), copy.explain()) == (plan, hash(plan), plan.explain())
    with pytest.raises(AttributeError):
        plan.steps = ()
    with pytest.raises(ValueError, match=r"operand 1 has the shape \(9, 8\)"):
        plan(np.eye(9), np.ones((9, 8)))


def test_stored_samples_still_open():
    graph = skewed_graph(60, 300)
    stats = TensorStats.from_json((SAMPLES / "statistics-v1.json").read_text())
    assert (stats.shape, stats.nnz, stats.layout) == ((60, 60), 482, "csr")
    assert optimizer.plan("ij,jk,ki->", stats, stats, stats).flops > 0
    plan = Plan.from_json((SAMPLES / "plan-v1.json").read_text())
    np.testing.assert_allclose(plan(graph, graph, graph, np.ones(60)), (graph @ graph).multiply(graph).sum(axis=1))


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(child, (*path, key))
    yield path


@given(
    st.data(), st.sampled_from([-1, 0, 1, 2, 3, 4, 2**70, "", "c", "dd", "cc", "hash", "append", "matmul", [], None])
)
def test_a_tampered_plan_is_refused_or_still_right(data, value):
    document = json.loads((SAMPLES / "plan-v1.json").read_text())
    *parents, last = data.draw(st.sampled_from([path for path in leaves(document) if path[:1] == ("steps",)]))
    node = document
    for key in parents:
        node = node[key]
    node[last] = value
    graph = skewed_graph(60, 300)
    try:
        result = Plan.from_json(json.dumps(document))(graph, graph, graph, np.ones(60), backend="compiled")
    except optimizer.EinplanError as refusal:
        assert "plan is invalid" in str(refusal)
    else:
        np.testing.assert_allclose(result, (graph @ graph).multiply(graph).sum(axis=1))


def test_compare_runs_every_scheduler_and_says_why():
    graph = skewed_graph(2000, 20_000)
    comparison = optimizer.compare("ij,jk,kl,l->i", graph, graph, graph, np.ones(2000))
    default, cost = comparison.schedulers["default"], comparison.schedulers["cost"]
    assert comparison.agree
    assert default.profile.flops > 10 * cost.profile.flops
    assert default.peak_bytes > 10 * cost.peak_bytes
    assert "groups the operands differently" in str(comparison)
    predicted = optimizer.compare("ij,jk", *[optimizer.stats(graph)] * 2)
    assert predicted.agree is None
    assert predicted.schedulers["cost"].seconds is None
