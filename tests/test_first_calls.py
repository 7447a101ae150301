"""Plans made at a glance, the searches that replace them, and the effort that planning takes."""

import gc
import itertools
import os
import sys
import time

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings

import optimizer
from optimizer._api import einsum as api
from optimizer._api.habits import HABITS
from optimizer._api.tensor import as_operands
from optimizer._codegen.compiler import KERNELS, compile_kernel
from optimizer._machine import collector_paused
from optimizer._planner.contraction import planner
from optimizer._runtime import background, first_calls, step_runner, supply
from optimizer._runtime.reference import lookups, nest, products, tuples
from optimizer._runtime.task import Settings
from optimizer._runtime.threads import PastDeadline
from optimizer._stats.summary import Summary
from tests.arrays import densified, einsums, random_sparse, skewed_graph

GRAPH = skewed_graph(400, 3000)
DENSE = GRAPH.toarray()
MASKS = [sp.coo_array(np.arange(400) % 5 == label, dtype=float) for label in range(4)]
DIAMOND = "ab,ac,bc,bd,cd,a,b,c,d->", *[GRAPH] * 5, *MASKS
DIAMONDS = ((DENSE[1::5, ::5] @ DENSE[::5, 2::5]) * DENSE[1::5, 2::5] * (DENSE[1::5, 3::5] @ DENSE[3::5, 2::5])).sum()


@pytest.fixture
def searches(monkeypatch):
    """The problem of each search that is made from now on, with empty caches."""
    from optimizer._planner.planner import DECISIONS

    for cache in (api.CALLS, api._AS_WRITTEN, api._REPEATS, HABITS, DECISIONS):
        cache.clear()
    made, original = [], planner.search
    monkeypatch.setattr(planner, "search", lambda problem, *rest: made.append(problem) or original(problem, *rest))
    return made


def test_a_first_call_scans_nothing_and_repeats_earn_one_full_search(searches, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Summary, "gather", None)
        assert optimizer.einsum(*DIAMOND) == optimizer.einsum(*DIAMOND) == DIAMONDS
    assert {problem.request.hasty for problem in searches} == {True}
    for _ in range(20_000):
        background.finish_orders()
        assert optimizer.einsum(*DIAMOND) == DIAMONDS
        if not searches[-1].request.hasty:
            break
    searched = len(searches)
    for _ in range(20):
        assert optimizer.einsum(*DIAMOND) == DIAMONDS
    assert not searches[-1].request.hasty and len(searches) == searched


def test_a_long_job_is_searched_at_once(searches):
    graph = skewed_graph(3000, 40_000)
    square = graph @ graph
    assert optimizer.einsum("ij,jk,kl,li->", *[graph] * 4) == square.multiply(square).sum()
    assert not searches[-1].request.hasty


@pytest.mark.parametrize("options", [{"scheduler": "greedy"}, {"estimator": "chain"}, {"backend": "reference"}])
def test_what_the_user_asks_for_is_not_hurried(searches, options):
    assert optimizer.einsum(*DIAMOND, **options) == DIAMONDS
    assert not any(problem.request.hasty for problem in searches)


def test_a_hasty_plan_that_overruns_is_given_up(searches, monkeypatch):
    fractions = []
    monkeypatch.setattr(first_calls, "_PATIENCE", 0)
    assert optimizer.einsum(*DIAMOND, progress=fractions.append) == DIAMONDS
    assert not searches[-1].request.hasty
    assert fractions == sorted(fractions) and (fractions[0], fractions.count(1)) == (0, 1)


def test_a_deadline_stops_a_compiled_kernel():
    full = sp.csr_array(np.ones((400, 400)))
    subscripts = ",".join(map("".join, itertools.combinations("abcdef", 2))) + "->"
    plan = optimizer.plan(subscripts, *[optimizer.TensorStats(full.shape, 500)] * 15, optimize=[tuple(range(15))])
    assert plan(*[sp.eye_array(400, format="csr")] * 15, backend="compiled") == 400
    (call,), operands = plan._bound._calls.values(), as_operands([full] * 15)
    with pytest.raises(PastDeadline):
        call.run(operands, Settings("compiled", 2, True, deadline=time.perf_counter() + 0.05))


def test_a_reference_run_that_outlasts_a_compile_gives_way_to_it(monkeypatch):
    monkeypatch.setattr(step_runner, "_PATIENCE", 0)
    small = skewed_graph(30, 90)
    profile = optimizer.analyze("ij,jk,ki->", small, small, small, cache=False)
    assert profile.result == (small @ small).multiply(small).sum()
    assert "compiled" in [step.executor for step in profile.steps]


@settings(max_examples=150)
@given(einsums())
def test_the_reference_executor_agrees_with_numpy_on_threads_and_in_small_chunks(case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nest, "_WORTH_THREADS", 0)
        patch.setattr(nest, "_WORTH_SCIPY", 0)
        patch.setattr(nest, "_CHUNK_TUPLES", 5)
        patch.setattr(tuples, "_FEW_CANDIDATES", 0)
        patch.setattr(lookups, "_WORTH_SIEVING", 0)
        patch.setattr(products, "_bands", lambda wanted, threads: 3)
        result = optimizer.einsum(case.subscripts, *case.operands, backend="reference", threads=3)
    dtype = np.result_type(*case.dense)
    assert np.array_equal(densified(result), np.einsum(case.subscripts, *[x.astype(dtype) for x in case.dense]))


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int64", "bool"])
def test_products_in_bands_equal_scipys(monkeypatch, dtype):
    monkeypatch.setattr(products, "_bands", lambda wanted, threads: 7)
    a, b = (random_sparse(shape, 300).ceil().astype(dtype) for shape in ((50, 40), (40, 60)))
    for right in (b, b.toarray(), b.toarray()[:, 0]):
        result = optimizer.einsum("ij,j...->i...", a, right, backend="reference", threads=2)
        assert np.array_equal(densified(result), densified(a @ right))


def label(number):
    return chr(0x4E00 + number)


@pytest.mark.parametrize("term", [lambda n: "ij", lambda n: label(n) + label(n + 1)])
def test_the_work_of_planning_is_linear_in_the_operands(searches, term):
    for count in (50, 200):
        operands = [random_sparse((50, 50), 500, seed) for seed in range(count)]
        optimizer.plan(",".join(map(term, range(count))) + "->", *operands)
    few, many = (problem.work for problem in searches)
    assert many < 5 * few and many < 200 * 100


def test_many_operands_with_the_same_indices():
    rng = np.random.default_rng(0)
    dense = [(rng.random((50, 50)) < 0.99) * rng.choice([0.5, 1, 2], (50, 50)) for _ in range(150)]
    result = optimizer.einsum(",".join(["ij"] * 150) + "->i", *map(sp.csr_array, dense))
    assert np.allclose(result, np.prod(dense, axis=0).sum(axis=1)) and result.all()


@pytest.mark.parametrize("verb", [optimizer.einsum, optimizer.plan])
@pytest.mark.parametrize("operand", [np.ones((2, 2)), sp.eye_array(100, format="csr")])
def test_all_pairs_of_66_indices_are_refused_without_a_search(searches, verb, operand):
    terms = [label(a) + label(b) for a, b in itertools.combinations(range(66), 2)]
    with pytest.raises(optimizer.EinplanError, match="more than 64 indices"):
        verb(",".join(terms) + "->", *[operand] * len(terms))
    assert not searches


@settings(max_examples=40)
@given(einsums())
def test_draft_kernels_agree_with_numpy(case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step_runner, "kernel_for", lambda spec, *_: compile_kernel(spec, cache=False, draft=True))
        result = optimizer.einsum(case.subscripts, *case.operands, backend="compiled", cache=False)
    dtype = np.result_type(*case.dense)
    assert np.array_equal(densified(result), np.einsum(case.subscripts, *[x.astype(dtype) for x in case.dense]))


def test_a_draft_serves_until_the_real_kernel_replaces_it(monkeypatch, tmp_path):
    background.finish_orders()
    KERNELS.clear()
    monkeypatch.setenv("EINPLAN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(supply, "waiting_seconds", lambda estimate: 0)
    plan = optimizer.plan("ij,jk,ki->", GRAPH, GRAPH, GRAPH, optimize=[(0, 1, 2)])
    with background.orders_held():
        assert plan(GRAPH, GRAPH, GRAPH) == (DENSE @ DENSE * DENSE).sum()
        (launch,) = [runner._launches for call in plan._bound._calls.values() for runner in call._driver.steps.runners]
        assert (launch, list(tmp_path.iterdir())) == ({}, [])
    background.finish_orders()
    assert plan(GRAPH, GRAPH, GRAPH) == (DENSE @ DENSE * DENSE).sum()
    assert [each.kernel.is_draft for each in launch.values()] == [False]


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("forms", [("dense",), ("coo",), ("dense", "dense"), ("coo", "dense")])
@pytest.mark.parametrize("kept", [0, 2, 64])
def test_operands_of_64_axes(forms, kept, backend):
    array = np.arange(1.0, 13).reshape(2, 3, *[1] * 61, 2)
    listed = sp.coo_array((array.ravel(), np.unravel_index(np.arange(12), (2, 3, 2))), shape=(2, 3, 2))
    columns = [*listed.coords[:2], *[np.zeros(12, int)] * 61, listed.coords[2]]
    operands = [array if form == "dense" else sp.coo_array((listed.data, columns), array.shape) for form in forms]
    arguments = [part for operand in operands for part in (operand, range(64))]
    result = optimizer.einsum(*arguments, range(kept), output="dense", backend=backend)
    assert np.array_equal(result, (array ** len(forms)).sum(tuple(range(kept, 64))))


def test_the_callers_own_timeout_stops_a_first_call(searches):
    def stop(fraction):
        if 0 < fraction < 1 and not stopped:
            stopped.append(fraction)
            raise TimeoutError

    stopped = []
    with pytest.raises(TimeoutError):
        optimizer.einsum(*DIAMOND, progress=stop)


def test_threads_of_the_reference_executor_round_alike_in_every_run(monkeypatch):
    monkeypatch.setattr(nest, "_WORTH_THREADS", 0)
    monkeypatch.setattr(nest, "_CHUNK_TUPLES", 500)
    a = random_sparse((3000, 20), 30_000)
    plan = optimizer.plan("ij,ij,i->j", a, a, np.ones(3000), backend="reference", threads=2)
    assert len({plan(a, a, np.ones(3000)).tobytes() for _ in range(8)}) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it cannot fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_in_mid_work_has_the_usual_collector_and_switch_interval():
    background.finish_orders()
    usual = sys.getswitchinterval()
    with collector_paused(), background._giving_way():
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() and sys.getswitchinterval() == usual else 1)
    assert (os.waitpid(child, 0)[1], gc.isenabled(), sys.getswitchinterval()) == (0, True, usual)


def test_a_compile_of_seconds_is_not_left_to_the_background(monkeypatch):
    ordered = []
    monkeypatch.setattr(supply, "order", lambda spec, work: ordered.append(spec))
    not_both = sp.csr_array([[1, 1], [1, 0]])
    arguments = [part for pair in itertools.combinations(range(20), 2) for part in (not_both, pair)]
    assert optimizer.einsum(*arguments, [0, 1]).toarray().tolist() == [[19, 1], [1, 0]] and not ordered
