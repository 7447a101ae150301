import cotengra
import numpy as np
import opt_einsum
import pytest

import optimizer
from optimizer._interop import PathOptimizer
from tests.arrays import densified, random_sparse, skewed_graph

rng = np.random.default_rng(0)
GRAPH = skewed_graph(40, 90)
CASES = {
    "triangles": ("ij,jk,ik->", GRAPH, GRAPH, GRAPH),
    "sddmm": ("ij,ik,jk->ij", random_sparse((300, 300), 200), rng.random((300, 8)), rng.random((300, 8))),
    "walks": ("ij,jk,kl,lm->", *[skewed_graph(24, 60)] * 4),
    "mttkrp": ("ijk,jr,kr->ir", random_sparse((20, 30, 40), 100), rng.random((30, 4)), rng.random((40, 4))),
    "dense chain": ("ab,bc,cd,de->ae", *(rng.random(shape) for shape in [(9, 2), (2, 9), (9, 2), (2, 9)])),
    "early sum": ("ij,jk,kl->i", *(random_sparse((60, 60), 300, seed) for seed in range(3))),
    "one operand": ("iij->j", rng.random((3, 3, 2))),
    "ellipsis": ("...ij,...jk,k", rng.random((2, 3, 4)), rng.random((2, 4, 5)), rng.random(5)),
}


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    subscripts, *operands = request.param
    dense = [densified(operand) for operand in operands]
    return subscripts, operands, dense, np.einsum(subscripts, *dense)


def test_the_cases_have_fused_and_single_operand_steps():
    paths = [optimizer.plan(*case, scheduler=s).path for case in CASES.values() for s in ("cost", "greedy")]
    paths = [path for path in paths if path != [(0,)]]
    assert {len(step) for path in paths for step in path} >= {1, 2, 3}


@pytest.mark.parametrize("scheduler", ["cost", "greedy", "default"])
def test_our_paths_run_elsewhere(case, scheduler):
    subscripts, operands, dense, expected = case
    path = optimizer.plan(subscripts, *operands, scheduler=scheduler).path
    np.testing.assert_allclose(opt_einsum.contract(subscripts, *dense, optimize=path), expected)
    np.testing.assert_allclose(cotengra.einsum(subscripts, *dense, optimize=path), expected)
    np.testing.assert_allclose(np.einsum(subscripts, *dense, optimize=["einsum_path", *path]), expected)


def test_their_paths_are_followed(case):
    subscripts, operands, dense, expected = case
    for path in (
        np.einsum_path(subscripts, *dense, optimize="optimal")[0],
        np.einsum_path(subscripts, *dense, optimize=False)[0],
        opt_einsum.contract_path(subscripts, *dense)[0],
        cotengra.einsum_tree(subscripts, *(array.shape for array in dense)).get_path(),
    ):
        np.testing.assert_allclose(densified(optimizer.einsum(subscripts, *operands, optimize=path)), expected)
        steps = [tuple(sorted(step)) for step in path if step != "einsum_path"]
        assert optimizer.plan(subscripts, *operands, optimize=path).path == (steps or [(0,)])


def test_path_optimizer_in_opt_einsum_and_cotengra(case):
    subscripts, operands, dense, expected = case
    finder = PathOptimizer(subscripts, *map(optimizer.stats, operands))
    np.testing.assert_allclose(opt_einsum.contract(subscripts, *dense, optimize=finder), expected)
    np.testing.assert_allclose(cotengra.einsum(subscripts, *dense, optimize=finder), expected)


def test_statistics_change_the_order():
    shape = (2000, 2000)
    thin, thick = optimizer.TensorStats(shape, nnz=20), optimizer.TensorStats(shape, nnz=400_000)

    def first_step(*statistics):
        finder = PathOptimizer("ij,jk,kl->il", *statistics)
        return opt_einsum.contract_path("ab,bc,cd->ad", *[shape] * 3, shapes=True, optimize=finder)[0][0]

    assert 0 in first_step(thin, thick, thick)
    assert 2 in first_step(thick, thick, thin)


def test_opt_einsum_runs_the_order_on_pydata_arrays():
    sparse = pytest.importorskip("sparse")
    graph = sparse.COO.from_scipy_sparse(GRAPH)
    finder = PathOptimizer("ij,jk,kl->il", graph, graph, graph)
    result = opt_einsum.contract("ij,jk,kl->il", graph, graph, graph, optimize=finder)
    np.testing.assert_allclose(result.todense(), (GRAPH @ GRAPH @ GRAPH).toarray())


def test_interleaved_form_with_a_broadcast():
    arguments = np.ones((1, 3)), [0, 1], np.ones((4, 3)), [0, 1], np.ones(4), [0], []
    assert opt_einsum.contract(*arguments, optimize=PathOptimizer(*arguments)) == 12


def test_another_contraction_is_refused():
    square = np.ones((3, 3))
    finder = PathOptimizer("ij,jk,kl->il", square, square, square)
    for subscripts, array in (("ij,jk,ki->", square), ("ij,jk,kl->il", np.ones((4, 4)))):
        with pytest.raises(optimizer.EinplanError, match="other subscripts or shapes"):
            opt_einsum.contract(subscripts, array, array, array, optimize=finder)
    with pytest.raises(optimizer.EinplanError, match="memory_limit"):
        opt_einsum.contract("ij,jk,kl->il", square, square, square, optimize=finder, memory_limit=100)
