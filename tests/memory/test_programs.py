"""Programs are cut to a limit, written to files and watched as einsums are."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import optimizer
from optimizer import compute, lazy
from optimizer._formats import convert
from optimizer._machine import Allowance, allowing
from optimizer._tensors.ingest import ingest
from tests.arrays import BACKENDS, densified, random_sparse, skewed_graph
from tests.programs.test_fusion import JACCARD, best_jaccard
from tests.programs.trees import assert_same

LIMIT = 3e6
POINTS = np.random.default_rng(0).standard_normal((1500, 12))
FEW, WIDE = POINTS[:300], np.random.default_rng(1).standard_normal((1200, 150))
GRAPH = skewed_graph(3000, 20_000).astype(float)
X = random_sparse((3000, 1500), 9000)
MEANS, SCALES = POINTS[:, 0], 1 + abs(POINTS[:, 1])
# Each is a program with a small result, whose written form needs several times the limit, and its value.
PROGRAMS = {
    "jaccard": (lambda: optimizer.einsum(JACCARD, lazy(GRAPH)), lambda: best_jaccard(GRAPH)),
    "thin product": (lambda: (lazy(POINTS) @ POINTS.T).max(axis=1), lambda: (POINTS @ POINTS.T).max(axis=1)),
    "wide product": (lambda: abs(lazy(WIDE) @ WIDE.T).sum(axis=0), lambda: abs(WIDE @ WIDE.T).sum(axis=0)),
    "distances": (lambda: abs(lazy(FEW)[:, None] - FEW[None]).sum(axis=2), lambda: cdist(FEW, FEW, "cityblock")),
    "clipped": (
        lambda: optimizer.minimum((lazy(X) - MEANS) / SCALES, 1) @ POINTS,
        lambda: np.minimum((X.toarray() - MEANS) / SCALES, 1) @ POINTS,
    ),
    "argmin": (lambda: (lazy(POINTS) @ POINTS.T).argmin(axis=1), lambda: (POINTS @ POINTS.T).argmin(axis=1)),
    "top-k": (lambda: optimizer.top_k(lazy(GRAPH) @ GRAPH, 3)[0], lambda: -np.sort(-(GRAPH @ GRAPH).toarray())[:, :3]),
    "logsumexp": (lambda: optimizer.logsumexp(lazy(WIDE) @ WIDE.T, 1), lambda: np.logaddexp.reduce(WIDE @ WIDE.T, 1)),
    "softmax": (
        lambda: optimizer.exp((S := lazy(POINTS) @ POINTS.T) - S.max(axis=1, keepdims=True)) @ POINTS,
        lambda: np.exp((S := POINTS @ POINTS.T) - S.max(axis=1, keepdims=True)) @ POINTS,
    ),
}


@pytest.fixture(scope="module", autouse=True)
def compiler_is_loaded():
    optimizer.einsum("i->", np.ones(2), backend="compiled")


def with_peak(run):
    """The first run loads modules and compiles, which the limit need not cover here."""
    run()
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.sampled
def test_a_program_with_a_small_result_keeps_a_small_limit(name, backend):
    program, expected = (make() for make in PROGRAMS[name])
    result, peak = with_peak(lambda: compute(program, backend=backend, memory_limit_bytes=LIMIT))
    assert_same(result, expected)
    assert peak <= 1.1 * LIMIT


@pytest.mark.parametrize("name", PROGRAMS)
def test_progress_rises_to_one(name):
    fractions = []
    compute(PROGRAMS[name][0](), memory_limit_bytes=LIMIT, progress=fractions.append)
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)


@pytest.mark.parametrize(
    ("program", "expected", "suffix"),
    [
        (
            optimizer.sqrt(((lazy(WIDE)[:, None] - WIDE[None]) ** 2).sum(axis=2)),
            lambda: cdist(WIDE, WIDE),
            "npy",
        ),
        (optimizer.exp(lazy(X)) / optimizer.exp(lazy(X)).sum(), lambda: (E := np.exp(X.toarray())) / E.sum(), "npy"),
        (optimizer.sqrt(lazy(GRAPH) @ GRAPH), lambda: np.sqrt((GRAPH @ GRAPH).toarray()), "npz"),
    ],
)
def test_a_result_over_the_limit_is_written_in_blocks(program, expected, suffix, tmp_path):
    with pytest.raises(MemoryError, match="out="):
        compute(program, memory_limit_bytes=LIMIT)
    path = compute(program, memory_limit_bytes=LIMIT, out=tmp_path / f"result.{suffix}")
    assert_same(densified(optimizer.load(path)), expected())


@pytest.mark.parametrize("program", ["i,j->ij", "P[i,j] = exp(a[i] * b[j])"])
def test_an_order_of_the_result_takes_no_second_copy(program):
    a, b = POINTS[:1000, 0], POINTS[:900, 1]
    result, peak = with_peak(lambda: optimizer.einsum(program, a, b, order="F", memory_limit_bytes=8e6))
    assert result.flags.f_contiguous and peak <= 8.8e6
    assert_same(result, np.exp(np.outer(a, b)) if "=" in program else np.outer(a, b))


def test_a_limit_that_triangles_fit_in_adds_no_work():
    graph = optimizer.Tensor(skewed_graph(100_000, 100_000))
    free, limited = (
        optimizer.analyze("ij,jk,ki->", graph, graph, graph, backend="compiled", threads=2, memory_limit_bytes=limit)
        for limit in (None, 5e6)
    )
    assert limited.result == free.result and limited.iterations <= 1.3 * free.iterations


@pytest.mark.parametrize("symmetric", [True, False])
def test_triangles_of_a_raw_graph_with_hubs_first_run_under_a_limit_that_no_copy_of_it_fits_in(symmetric):
    size, rng = 100_000, np.random.default_rng(0)
    graph = scipy.sparse.csr_array(
        (np.ones(size), tuple((size * rng.random((2, size)) ** 3).astype(int))), shape=(size, size)
    )
    graph = graph + (graph.T if symmetric else graph.T / 2)
    free, limited = (
        optimizer.analyze("ij,jk,ki->", graph, graph, graph, backend="compiled", memory_limit_bytes=limit)
        for limit in (None, 7e6)
    )
    # Blocks visit each triangle of a symmetric graph in every order.
    assert limited.result == pytest.approx(free.result) and limited.iterations <= (2 + 2 * symmetric) * free.iterations


@pytest.mark.parametrize("fault", ["none", "value", "entry", "moved"])
def test_symmetry_is_found_exactly_without_room_for_a_transposed_copy(fault):
    graph = scipy.sparse.random_array((3000, 3000), density=0.02, rng=0, format="csr")
    graph = (graph + graph.T).tolil()
    row, column = 2900, graph.rows[2900][5]
    if fault != "none":
        graph[row, column] = 7 if fault == "value" else 0
    if fault == "moved":
        graph[row, column + 1] = graph[column, row]
    storage = ingest(graph.tocsr(), "it").storage
    with allowing(Allowance(1.5e6)), contextlib.nullcontext() if fault == "none" else pytest.raises(MemoryError):
        assert convert.arrange(storage, (1, 0)) is storage


def test_a_first_call_gathers_no_statistics_that_its_limit_has_no_room_for():
    graph, x = scipy.sparse.random_array((40_000, 40_000), density=5e-4, rng=0, format="csr"), np.ones(40_000)
    optimizer.einsum("i->", x, backend="compiled")
    tracemalloc.start()
    result = optimizer.einsum("ij,jk,k->i", graph, graph, x, memory_limit_bytes=2e6, cache=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.2e6 and np.allclose(result, graph @ (graph @ x))


def test_an_array_given_as_out_is_filled_within_the_limit():
    matrix, vector, out = np.random.default_rng(0).random((1000, 1000)), np.arange(1000.0), np.empty((1000, 1000))
    assert optimizer.einsum("ij,j->ij", matrix, vector, out=out, memory_limit_bytes=2e6) is out
    np.testing.assert_array_equal(out, matrix * vector)


def test_a_plans_sparse_result_fills_out_with_the_semirings_zero():
    matrix = scipy.sparse.csr_array([[0, 5.0], [7, 0]])
    plan = optimizer.plan("ij,jk->ik", matrix, matrix, semiring="min_plus")
    assert plan(matrix, matrix, out=np.empty((2, 2))).tolist() == [[12, np.inf], [np.inf, 12]]


@pytest.mark.parametrize("name", ["cumsum", "flip", "concat", "top_k"])
def test_a_file_is_not_cut_along_the_axis_that_a_transform_makes(name, tmp_path):
    make = {
        "cumsum": lambda x: np.cumsum(x, axis=0),
        "flip": np.flip,
        "concat": lambda x: np.concatenate([x, 2 * x]),
        "top_k": lambda x: optimizer.top_k(x, 700, axis=0)[0],
    }[name]
    compute(make(lazy(WIDE[:, :40])), out=tmp_path / "out.npy", memory_limit_bytes=LIMIT)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), compute(make(lazy(WIDE[:, :40]))))
