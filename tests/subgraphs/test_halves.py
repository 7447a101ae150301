"""Half of a symmetric result, and a matrix relabelled by degree."""

import json

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import Tensor
from tests.arrays import densified, random_sparse, skewed_graph

TALL = random_sparse((4000, 200), 120_000)
GRAPH = skewed_graph(400, 30_000)


def edited(plan, **fields):
    stored = json.loads(plan.to_json())
    stored["steps"][-1] |= fields
    return optimizer.Plan.from_json(json.dumps(stored))


@pytest.mark.parametrize("output", ["sparse", "dense"])
@pytest.mark.parametrize("subscripts", ["ri,rk->ik", "ri,r,rk->ki"])
def test_half_of_a_gram_matrix_is_computed(subscripts, output):
    weights = [np.linspace(1, 2, 4000)] * (subscripts.count(",") - 1)
    operands = [tall := Tensor(TALL), *weights, tall]
    plan = optimizer.plan(subscripts, *operands, output=output)
    half, whole = (each.analyze(*operands, backend="compiled") for each in (plan, edited(plan, mirror=[])))
    assert "half is computed" in plan.explain() and half.flops < 0.6 * whole.flops
    for other in (tall, TALL[::-1]):  # the plan checks that the two are one
        expected = np.einsum(subscripts, TALL.toarray(), *weights, (TALL if other is tall else other).toarray())
        np.testing.assert_allclose(densified(plan(tall, *weights, other, backend="compiled")), expected)


@pytest.mark.parametrize("semiring", ["plus_times", "min_plus", "or_and"])
@pytest.mark.parametrize("output", ["sparse", "dense"])
def test_a_mirrored_result_has_the_entries_of_the_whole(semiring, output):
    A = random_sparse((150, 90), 500)
    A.data[::50], A.data[1::50] = np.inf, 0
    operands = [Tensor(A)] * 2
    plan = optimizer.plan("ij,kj->ik", *operands, semiring=semiring, output=output)
    stored = json.loads(plan.to_json()) | {"guards": [{"kind": "same", "tensors": [0, 1]}]}
    step = stored["steps"][0]
    step["mirror"] = [index for index in step["loops"] if index in step["output"]]
    half, whole = (
        x.analyze(*operands, backend="compiled") for x in (optimizer.Plan.from_json(json.dumps(stored)), plan)
    )
    np.testing.assert_allclose(densified(half.result).astype(float), densified(whole.result).astype(float))
    assert half.flops < whole.flops and half.result.size == whole.result.size


def test_a_product_with_few_terms_for_each_entry_is_not_mirrored():
    assert (
        "half is computed"
        not in optimizer.plan("ij,kj->ik", *[Tensor(random_sparse((3000, 3000), 9000))] * 2).explain()
    )


def test_half_of_a_dense_gram_matrix_is_computed():
    X = np.random.default_rng(0).random((300, 200))
    profile = optimizer.analyze("ij,kj->ik", X, X)
    np.testing.assert_allclose(profile.result, X @ X.T)
    assert "half is computed" in optimizer.plan("ij,kj->ik", X, X).explain() and profile.flops == 300 * 300 * 200


def test_only_a_tensor_repays_relabelling_by_degree():
    kept, raw = (optimizer.plan("ij,jk,ki->", *[graph] * 3).explain() for graph in (Tensor(GRAPH), GRAPH))
    assert "relabelled by degree" in kept and "relabelled" not in raw


def test_a_relabelled_matrix_meets_the_right_cells_of_the_dense_operands():
    rng = np.random.default_rng(0)
    weighted = sp.triu(GRAPH).multiply(rng.random(GRAPH.shape)) + sp.diags_array(np.arange(400) % 3 * 1.0)
    A, F = (weighted + weighted.T).tocsr(), rng.random((400, 3))
    operands = [*[Tensor(A)] * 3, F, F, F]
    plan = optimizer.plan("ij,jk,ki,ic,jc,kc->c", *operands, optimize=[tuple(range(6))])
    assert "one tuple stands for 6" in plan.explain()
    expected = [np.trace(np.linalg.matrix_power(A.toarray() * column, 3)) for column in F.T]
    np.testing.assert_allclose(edited(plan, ranked=True)(*operands, backend="compiled"), expected)
