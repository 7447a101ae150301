"""The example programs, run as written, and what they claim of their plans."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph

import optimizer
from optimizer._codegen.compiler import KERNELS
from optimizer._planner.planner import DECISIONS
from tests.arrays import DATA, needs_data, random_sparse, skewed_graph
from tests.real_data import graph

DOCS = Path(__file__).parents[2] / "docs"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(DOCS / "examples" / f"{name}.py")))


@pytest.mark.parametrize("name", sorted(file.stem for file in (DOCS / "examples").glob("*.py")))
def test_each_example_passes_its_own_checks(name, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(DOCS / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


def test_a_uai_model_gives_its_sum_and_marginals(tmp_path):
    uai, path = example("graphical_model"), tmp_path / "garden.uai"
    path.write_text(uai.GARDEN[0])
    log_sum, marginals = uai.infer(*uai.read_model(path), {2: 1})
    assert np.exp(log_sum) == pytest.approx(0.44838)
    np.testing.assert_allclose([each[1] for each in marginals], [0.16038 / 0.44838, 0.28998 / 0.44838, 1])
    for damaged, cause in ((uai.GARDEN[0][:-4], "cut short"), (uai.GARDEN[0] + " 1", "goes on"), ("1 2", "MARKOV")):
        path.write_text(damaged)
        with pytest.raises(ValueError, match=rf"garden\.uai: .*{cause}"):
            uai.read_model(path)


@needs_data
def test_training_converges_on_real_data():
    cp, links = example("cp_lbfgs"), example("link_prediction")
    report = cp.cp_lbfgs(cp.knowledge_graph(DATA / "tensors" / "umls.tar.gz"), 4)[1]
    assert report.success and report.fun < 0.8
    area, report = links.held_out_accuracy(graph("email-Eu-core"), 4)
    assert report.success and area > 0.85


def test_the_loss_costs_what_the_expanded_formula_does():
    size, entries, rank = 200_000, 1_000_000, 32
    X = optimizer.TensorStats((size, size), entries)
    U, V = (optimizer.lazy(optimizer.TensorStats((size, rank))) for _ in range(2))
    plan = optimizer.plan(example("low_rank_loss").squared_error(X, U, V))
    assert plan.flops < 1.2 * (2 * entries * rank + 4 * size * rank**2)
    assert plan.peak_bytes <= size * rank * 8


def test_cp_als_fits_as_pyttb_does():
    pyttb = pytest.importorskip("pyttb")
    entries = random_sparse((20, 9, 15), 400)
    start = [np.random.default_rng(size).random((size, 4)) for size in entries.shape]
    theirs = pyttb.sptensor(np.transpose(entries.coords), entries.data[:, None], entries.shape)
    report = pyttb.cp_als(theirs, 4, maxiters=6, stoptol=0, init=pyttb.ktensor(start), printitn=0)[2]
    assert example("cp_als").cp_als(optimizer.Tensor(entries), start, 6)[1] == pytest.approx(report["fit"])


@pytest.mark.parametrize("shape", [(20, 20, 20, 20), (30, 12, 25, 18)])
def test_four_mttkrps_share_a_dimension_tree(shape):
    rng = np.random.default_rng(0)
    X, factors = rng.random(shape), [rng.random((size, 16)) for size in shape]
    expressions = example("all_mttkrps").mttkrps(optimizer.lazy(X), factors)
    assert optimizer.analyze(expressions).flops <= 0.6 * sum(optimizer.analyze(one).flops for one in expressions)


def test_the_star_join_is_never_formed():
    star, rows = example("star_join"), 50_000
    outputs = star.predictions_and_gram(*star.problem(rows, [300, 40], 20))
    assert max(step.nnz for step in optimizer.analyze(outputs).steps) <= 2 * rows


@pytest.mark.parametrize("search", ["breadth_first", "bellman_ford"])
def test_a_long_search_plans_and_compiles_a_few_times(search):
    line = sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(60, 60))
    grid = sp.kronsum(line, line, format="csr")
    DECISIONS.clear()
    KERNELS.clear()
    found = getattr(example("shortest_paths"), search)(optimizer.Tensor(grid), 0)
    np.testing.assert_array_equal(found, csgraph.dijkstra(grid, indices=0))
    assert found.max() > 100
    assert len(DECISIONS) <= 12  # a quick plan and a searched one, for each size of the frontier and of what is unseen
    assert len(KERNELS) <= 3


@pytest.mark.parametrize(("semiring", "absent", "present"), [("or_and", False, True), ("min_plus", np.inf, 1.0)])
def test_a_frontier_changes_format_with_its_size(semiring, absent, present):
    graph = optimizer.Tensor(skewed_graph(3000, 20_000))

    def step(size):
        frontier = np.where(np.arange(3000) < size, present, absent)
        profile = optimizer.analyze(optimizer.einsum("i,ij->j", optimizer.lazy(frontier), graph, semiring=semiring))
        return re.search(r"x0 (sparse|dense)", profile.explain())[1], profile.flops

    (small, few), (large, many) = step(5), step(2500)
    assert (small, large) == ("sparse", "dense")
    assert few < many / 10


def test_bellman_ford_takes_negative_lengths_and_finds_negative_cycles():
    bellman_ford = example("shortest_paths").bellman_ford
    acyclic = sp.triu(random_sparse((60, 60), 500), 1, format="csr")
    acyclic.data -= 1
    np.testing.assert_allclose(bellman_ford(optimizer.Tensor(acyclic), 0), csgraph.bellman_ford(acyclic, indices=0))
    with pytest.raises(ValueError, match="negative"):
        bellman_ford(optimizer.Tensor(sp.csr_array([[0, 1.0], [-2, 0]])), 0)
