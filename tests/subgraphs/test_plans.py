"""What symmetry, distinct indices and conditions save, where they are offered, and how they are refused."""

import itertools
import json
import math

import networkx
import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import Labelled, Tensor, einsum
from tests import real_data
from tests.arrays import BACKENDS, densified, needs_data, random_sparse, skewed_graph

GRAPH = skewed_graph(300, 4000, dtype=np.int64)


def clique(size):
    return ",".join(map("".join, itertools.combinations("ijklmn"[:size], 2))) + "->"


def copies(subscripts, operand):
    return [operand] * (subscripts.count(",") + 1)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_each_clique_is_visited_once(size):
    found = networkx.enumerate_all_cliques(networkx.from_scipy_sparse_array(GRAPH))
    count = sum(len(each) == size for each in itertools.takewhile(lambda each: len(each) <= size, found))
    operands = copies(clique(size), Tensor(GRAPH))
    plan = optimizer.plan(clique(size), *operands)
    profile = plan.analyze(*operands, backend="compiled")
    assert profile.result == count * math.factorial(size)
    assert f"one tuple stands for {math.factorial(size)}" in plan.explain(loops=True)
    stored, corner = optimizer.Plan.from_json(plan.to_json()), GRAPH[:12, :12].toarray()
    for other in (np.triu(corner), corner + np.eye(12, dtype=int), corner * 2):
        padded = sp.csr_array(np.pad(other, (0, 288)))
        assert stored(*copies(clique(size), padded)) == np.einsum(clique(size), *copies(clique(size), other))


def test_the_plan_of_a_directed_graph_does_not_serve_an_undirected_one():
    shifted = sp.csr_array((GRAPH.data, (GRAPH.indices + 1) % 300, GRAPH.indptr)).sorted_indices()
    directed, undirected = (optimizer.plan(clique(4), *[graph] * 6).explain() for graph in (shifted, GRAPH))
    assert "stands for 24" in undirected and "stands for" not in directed


@pytest.mark.parametrize("vertices", [64, 65, 66, 140])
def test_a_neighbourhood_of_several_words(vertices):
    complete = Tensor(sp.csr_array(1 - np.eye(vertices, dtype=int)))
    assert einsum(clique(4), *copies(clique(4), complete), backend="compiled") == math.perm(vertices, 4)


def test_statistics_carry_what_the_planner_needs():
    sent = optimizer.TensorStats.from_json(optimizer.stats(GRAPH).to_json())
    explanation = optimizer.plan(clique(4), *copies(clique(4), sent), distinct=True).explain()
    assert "loopless" in explanation and "stands for 24" in explanation and "!=" not in explanation


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_four_cycles_by_exclusion_cost_little_more_than_closed_walks(dtype):
    A = skewed_graph(3000, 60_000, dtype=dtype)
    operands, degrees = [Tensor(A)] * 4, A.sum(axis=1)
    plain, distinct = (optimizer.analyze("ij,jk,kl,li->", *operands, distinct=flag) for flag in (False, True))
    assert distinct.result == plain.result - 2 * degrees @ degrees + A.nnz and distinct.flops < 1.2 * plain.flops


def test_a_long_pattern_in_a_small_graph_is_not_cut_into_hundreds_of_terms():
    graph = Tensor(networkx.to_scipy_sparse_array(networkx.gnp_random_graph(200, 0.04, seed=0)))
    assert optimizer.plan("ab,bc,cd,de,ef,fg->", *[graph] * 6, distinct=True).explain().count("\nstep ") < 20


def test_weights_that_dwarf_the_result_do_not_cost_it_its_digits():
    A = skewed_graph(3000, 60_000).tolil()
    A.resize(3002, 3002)
    expected = einsum("ij,jk,kl,li->", *[Tensor(A)] * 4, distinct=True)
    A[3000, 3001] = A[3001, 3000] = 1e7 / 3
    assert einsum("ij,jk,kl,li->", *[Tensor(A)] * 4, distinct=True) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sp.coo_array])
def test_masks_that_do_not_overlap_need_no_condition(form):
    even, odd = (form((np.arange(300) % 2 == rest).astype(int)) for rest in (0, 1))
    plan = optimizer.plan("ij,jk,i,k->", GRAPH, GRAPH, even, odd, distinct=True)
    assert "are disjoint" in plan.explain() and "!=" not in plan.explain()
    for first, last in ((even, odd), (odd, odd)):
        walks = (GRAPH @ GRAPH).toarray() * (1 - np.eye(300, dtype=int))
        expected = densified(first) @ walks @ densified(last)
        assert (
            plan(GRAPH, GRAPH, first, last)
            == einsum("ij,jk,i,k->", GRAPH, GRAPH, first, last, distinct=True)
            == expected
        )


def test_a_condition_bounds_its_loop():
    x, text = np.arange(2000.0), "y[] = sum[i,j] [i < j] * abs(x[i] - x[j])"
    profile = optimizer.analyze(text, x, backend="compiled")
    assert profile.result == abs(x[:, None] - x).sum() / 2
    assert "maximum(0, level + 1)" in (loops := optimizer.plan(text, x).explain(loops=True)) or "minimum(" in loops


@pytest.mark.parametrize("options", [{"backend": name} for name in BACKENDS] + [{"memory_limit_bytes": 1e6}])
def test_a_condition_means_the_same_in_every_block(options):
    A, text = random_sparse((3000, 400), 30_000), "y[i] = max[k] [k < i] * sum[j] A[i,j] * A[k,j]"
    np.testing.assert_allclose(einsum(text, A, **options), np.tril((A @ A.T).toarray(), -1).max(axis=1))


def test_an_excluded_term_counts_for_nothing_even_if_it_is_infinite():
    A = np.where(np.eye(3), np.inf, 1)
    assert einsum("ij->", A, distinct=True) == einsum("y[] = sum[i,j] A[i,j] * [i != j]", A) == 6
    assert densified(einsum("y[i,j] = A[i,j] * (1 - [i >= j]) + [i == j]", np.full((2, 2), 5))).tolist() == [
        [1, 5],
        [0, 1],
    ]


def test_conditions_add_and_subtract_as_ones_do():
    A = np.arange(4.0).reshape(2, 2)
    for text, expected in {"[i < j] + [i <= j]": 5, "[i < j] - [j < i]": -1, "-[i < j]": -1}.items():
        assert einsum(f"t[] = sum[i,j] A[i,j] * ({text})", A) == expected


def test_a_batch_is_not_among_the_distinct_indices():
    assert einsum("...ij->...", np.ones((3, 3, 3)), distinct=True).tolist() == [6, 6, 6]


def test_a_plan_computes_only_what_its_program_does():
    plan = optimizer.plan("ij,jk->", GRAPH, GRAPH, distinct="ik")
    stored = json.loads(plan.to_json())
    assert optimizer.Plan.from_json(plan.to_json()).computes("ab,bc->", GRAPH, GRAPH, distinct="ac")
    edited = optimizer.Plan.from_json(json.dumps(stored).replace('"distinct": [0, 2]', '"distinct": [0, 1, 2]'))
    assert not any(each.computes("ij,jk->", GRAPH, GRAPH, distinct=True) for each in (plan, edited))


def test_lazy_arrays_gradients_and_the_interleaved_form():
    x = optimizer.lazy(np.array([1.0, 2, 3]))
    pairs = einsum(x, [0], x, [1], [], distinct=[0, 1])
    value, gradient = optimizer.compute([pairs, optimizer.grad(pairs, x)])
    assert value == 22 and gradient.tolist() == [10, 8, 6]


def test_named_axes_are_compared_by_name():
    likes = Labelled(sp.csr_array([[1, 2], [4, 8]]), [["ann", "bob"], ["bob", "cy"]])
    assert einsum("ij->", likes, distinct=True) == einsum("y[] = sum[i,j] L[i,j] * [i != j]", likes) == 11


@pytest.mark.parametrize(
    ("subscripts", "options", "message"),
    [
        ("ij->", {"distinct": "ik"}, "index 'k', which no operand has"),
        ("ij->", {"distinct": "ii"}, "twice"),
        ("ij->", {"distinct": 3}, "distinct must be"),
        ("y[] = sum[i,j] A[i,j]", {"distinct": True}, r"\[i != j\]"),
        ("y[] = sum[i,j] A[i,j] * [i < k]", {}, r"\[i < k\] names index 'k'"),
        ("y[i] = sum[j] A[i,j] * [i < i]", {}, "itself"),
    ],
)
def test_mistakes_are_named(subscripts, options, message):
    with pytest.raises(optimizer.EinplanError, match=message):
        einsum(subscripts, GRAPH, **options)


@needs_data
def test_published_counts():
    graph = Tensor(real_data.graph("ca-CondMat"))
    for subscripts, count in (
        (clique(5), 120 * 511_088),
        ("ij,jk,kl,li->", 8 * 1_505_383),
        ("ij,ik,jk,il,jl->", 4 * 2_349_650),
    ):
        assert einsum(subscripts, *copies(subscripts, graph), distinct=True) == count
    A, labels, queries = real_data.yeast()
    for name in ("dense_4_81", "dense_4_121", "dense_8_21", "sparse_8_49"):
        own, edges, count = queries[f"query_{name}.graph"]
        masks = [x for vertex, label in enumerate(own) for x in ((labels == label).astype(int), [vertex])]
        assert einsum(*[x for edge in edges for x in (A, edge)], *masks, [], distinct=True) == count
