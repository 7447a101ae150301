"""What the cost-based scheduler decides, and that it always ends."""

import itertools
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import optimizer
from optimizer import TensorStats
from tests.arrays import DATA, needs_data, random_sparse, skewed_graph


def test_equal_subexpressions_are_computed_once_and_the_plan_survives_unequal_operands():
    graph = skewed_graph(1500, 30_000)
    plan = optimizer.plan("ij,jk,kl,li->", *[graph] * 4)
    assert "reused" in [step.executor for step in plan.analyze(*[graph] * 4).steps]
    other = random_sparse((1500, 1500), 20_000)
    expected = (graph @ other).multiply((other @ graph).T).sum()
    assert plan(graph, other, other, graph) == pytest.approx(expected)


def test_a_large_intermediate_is_streamed_to_its_consumer():
    graph = optimizer.Tensor(skewed_graph(20_000, 100_000))
    plan = optimizer.plan("ij,jk,kl,li->", *[graph] * 4)
    assert "slices" in plan.explain()
    assert plan.peak_bytes < plan.steps[0].nnz * 12 / 2


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint32"])
@pytest.mark.parametrize(
    ("subscripts", "axis", "power"),
    [("ij,jk,il,lk->", None, 2), ("ij,jk,il,lk->i", 1, 2), ("ij,jk,il,lk,im,mk->", None, 3)],
)
@pytest.mark.sampled
def test_a_power_of_a_product_is_summed_row_by_row(subscripts, axis, power, dtype):
    # Hubs give rows that are swept whole, and leaves give rows that are not.
    left, right = skewed_graph(3001, 40_000).astype(dtype), skewed_graph(3001, 30_000).astype(dtype)
    left.data = (np.arange(left.nnz) % 5 - 1).astype(dtype)
    operands = [optimizer.Tensor(left), optimizer.Tensor(right)] * power
    profile = optimizer.analyze(subscripts, *operands, backend="compiled")
    product = (left @ right).toarray()
    assert [step.executor for step in profile.steps] == ["compiled", *["reused"] * (power - 1), "fused"]
    assert profile.steps[0].nnz == np.count_nonzero(product)
    np.testing.assert_allclose(profile.result, (product**power).sum(axis, dtype), rtol=1e-4 * ("float" in dtype))


@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize("subscripts", ["ij,kj,kl,il->", "ji,jk,lk,li->"])
def test_the_norm_of_a_gram_matrix_takes_half_of_its_products(subscripts, dtype):
    matrix = skewed_graph(4000, 40_000)[:3000].astype(dtype)
    matrix.data = (np.arange(matrix.nnz) % 7 - 2).astype(dtype)
    profile = optimizer.analyze(subscripts, *[optimizer.Tensor(matrix)] * 4, backend="compiled")
    assert profile.result == ((matrix @ matrix.T).data ** 2).sum(dtype=dtype)
    products = min((np.diff(form.indptr) ** 2).sum() for form in (matrix, matrix.tocsc()))
    assert profile.steps[0].flops < 0.75 * 2 * products


def test_a_repeated_power_is_fused_even_if_its_product_has_a_kernel_already():
    graph = optimizer.Tensor(skewed_graph(3000, 12_000) * 0.5)
    optimizer.einsum("ij,jk->ik", graph, graph, backend="compiled")
    for _ in range(2):
        profile = optimizer.analyze("ij,jk,kl,li->", *[graph] * 4)
    assert profile.steps[-1].executor == "fused"


def test_tblis_is_chosen_to_spare_a_transposed_copy_and_not_otherwise():
    pytest.importorskip("pytblis")
    rng = np.random.default_rng(0)
    large, small = rng.random((50, 50, 50, 50)), rng.random((50, 50, 3))
    profile = optimizer.analyze("aebf,fec->abc", large, small, threads=2)
    assert [step.executor for step in profile.steps] == ["tblis"]
    np.testing.assert_allclose(profile.result, np.tensordot(large, small, ([3, 1], [0, 1])))
    assert optimizer.plan("abef,efc->abc", large, small).steps[0].kernel == "matmul"


def test_an_intermediate_is_dense_when_nearly_full_and_sparse_when_nearly_empty():
    def middle(nnz):
        matrix = TensorStats((1000, 1000), nnz)
        return optimizer.plan("ij,jk,kl->il", matrix, matrix, matrix, optimize=[(0, 1), (0, 1)]).steps[0].format

    assert (middle(100_000), middle(2000)) == ("dense", "csr")


def test_a_selective_dense_vector_drives_the_join():
    graph = skewed_graph(20_000, 200_000)
    mask = np.zeros(20_000)
    mask[:5] = 1
    profile = optimizer.analyze("ij,jk,ki,k->", *[optimizer.Tensor(graph)] * 3, mask)
    assert profile.result == (graph[:5] @ graph).multiply(graph[:5]).sum()
    assert profile.iterations < graph.nnz


def test_explain_lists_rejected_plans_with_their_costs():
    matrix = TensorStats((5000, 5000), 50_000)
    plan = optimizer.plan("ij,jk,kl,l->i", matrix, matrix, matrix, TensorStats((5000,)))
    rejected = json.loads(plan.to_json())["rejected"]
    assert rejected
    assert all(rival["seconds"] >= plan.seconds and rival["summary"] in plan.explain() for rival in rejected)


def test_a_surprising_intermediate_makes_the_rest_be_planned_again():
    hub = np.zeros((3000, 3000))
    hub[:500, 0] = hub[0, :500] = 1
    operands = (
        optimizer.einsum("ij->ij", hub, output="sparse"),
        *(random_sparse((3000, 3000), 150_000, s) for s in (1, 2)),
    )
    arguments = "ij,jk,kl,lm->im", operands[0], *operands
    profile = optimizer.analyze(*arguments, estimator="uniform")
    assert profile.replanned
    assert "planned again" in profile.explain()
    expected = operands[0] @ (operands[0] @ (operands[1] @ operands[2]))
    assert abs(profile.result - expected).max() < 1e-9 * expected.max()
    assert not optimizer.plan(*arguments, estimator="uniform").analyze(*arguments[1:]).replanned


@pytest.mark.parametrize(
    "edges",
    [
        list(itertools.combinations(range(14), 2)),
        [(0, leaf) for leaf in range(1, 200)],
        [(n, n + 1) for n in range(300)],
        [(n, m) for n in range(64) for m in (n + 1, n + 8) if m < 64],
    ],
    ids=["clique", "star", "path", "grid"],
)
@pytest.mark.parametrize("nnz", [None, 5000])
@pytest.mark.sampled
def test_planning_ends_on_large_queries(edges, nnz):
    plan = optimizer.plan(*[part for edge in edges for part in (TensorStats((1000, 1000), nnz), edge)], [])
    assert sum(len(step.inputs) - 1 for step in plan.steps) == len(edges) - 1
    assert optimizer.Plan.from_json(plan.to_json()) == plan


@needs_data
def test_a_dense_network_is_as_cheap_as_cotengras_tree():
    network = json.loads((DATA / "networks" / "str_nw_mera_open_26.json").read_text())
    plan = optimizer.plan(network["format_string"], *map(TensorStats, network["shapes"]))
    assert math.log10(plan.flops / 2) < 10.19 + math.log10(1.25)


def test_a_dense_network_of_more_flops_than_a_float_holds_is_planned():
    subscripts = ",".join(map("".join, itertools.combinations("abcdefghijklmnopqrst", 2))) + "->"
    assert optimizer.plan(subscripts, *[TensorStats((2**62, 2**62))] * 190).flops > 1e100


@pytest.mark.slow
def test_a_calibration_is_stored_and_then_used(tmp_path):
    code = """
import dataclasses, optimizer
from optimizer._api import calibration
from optimizer._planner import constants
seconds = lambda: optimizer.plan("ij,jk", *[optimizer.TensorStats((2000, 2000))] * 2).seconds
before = seconds()
observed = [o for probe in calibration.probes() if probe.subscripts == "ij,jk->ik" and probe.arrays[0].shape[0] == 600
            for o in calibration.observe(probe)]
constants.store(calibration.fit([o._replace(seconds=10 * o.parts.sum()) for o in observed * 20]).constants)
print(seconds() / before)
"""
    environment = os.environ | {"EINPLAN_CACHE_DIR": str(tmp_path)}
    ratio = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment, check=True)
    assert 7 < float(ratio.stdout) < 14
    assert json.loads((tmp_path / "calibration.json").read_text())["version"] == 1
