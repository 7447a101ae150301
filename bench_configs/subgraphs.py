"""Subgraph counts on three real graphs, or without the data on seeded ones of their sizes.

`EINPLAN_CLIQUE_COUNTER` may name a C file with `int64_t cliques(int k, int n, const int *start, const int *next)`,
which counts the k-cliques of a CSR graph. It is compiled with OpenMP, and is given the graph already oriented.
"""

import ctypes
import importlib
import importlib.util
import math
import multiprocessing
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import scipy.sparse as sp

import optimizer
from optimizer._bench import timing
from optimizer._bench.config import TensorSpec
from optimizer._bench.report import Row
from optimizer._bench.synthetic import random_tensor

GRAPHS = {"email-Enron": (36_692, 367_662), "facebook_combined": (4039, 176_468), "ca-CondMat": (23_133, 186_878)}
ENRON, FACEBOOK, CONDMAT = GRAPHS
CLIQUES = [(3, ENRON), (3, FACEBOOK), (4, ENRON), (4, FACEBOOK), (5, ENRON), (5, CONDMAT)]
# Each with the number of its automorphisms.
PATTERNS = {"4-cycles": ("ij,jk,kl,li->", 8), "diamonds": ("ij,ik,jk,il,jl->", 4)}
SECONDS = 0.7
MOST_LISTED = 10**7
FIRST_CALLS, FIRST_SECONDS = 5, 5  # a first call is the median of so many processes, or of those that fit in this time


def measure(data: Path | None) -> list[Row]:
    graphs = {name: graph(data, name) for name in GRAPHS}
    with tempfile.TemporaryDirectory() as folder:
        counter = clique_counter(Path(folder))
        rows = [cliques(size, name, graphs[name], counter) for size, name in CLIQUES]
    if counter:
        rows.append({"job": "cliques, geometric mean", "ratio": geometric_mean(row["ratio"] for row in rows)})
    return rows + [distinct(pattern, name, graphs[name]) for pattern in PATTERNS for name in GRAPHS]


def graph(data: Path | None, name: str) -> Any:
    size, entries = GRAPHS[name]
    if data is None:
        spec = TensorSpec(simple_graph=True, nnz=entries, skew=0.55)
        return sp.csr_array(random_tensor(spec, (size, size), np.random.default_rng(0)), dtype=float)
    with warnings.catch_warnings(action="ignore"):
        return sp.csr_array(optimizer.load(data / "graphs" / f"{name}.txt.gz", simple_graph=True), dtype=float)


def clique_counter(folder: Path) -> Any:
    if not (source := os.environ.get("EINPLAN_CLIQUE_COUNTER")):
        return None
    flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", folder / "cliques.so", Path(source).resolve()], check=True)
    function, indices = ctypes.CDLL(str(folder / "cliques.so")).cliques, np.ctypeslib.ndpointer(np.int32)
    function.restype, function.argtypes = ctypes.c_int64, [ctypes.c_int, ctypes.c_int, indices, indices]
    return function


def clique_call(size: int, matrix: Any) -> Callable[[], Any]:
    edges = list(map("".join, combinations("ijklm"[:size], 2)))
    return partial(optimizer.einsum, ",".join(edges) + "->", *[matrix] * len(edges))


def cliques(size: int, name: str, matrix: Any, counter: Any) -> Row:
    calls = [clique_call(size, optimizer.Tensor(matrix))]
    count = round(calls[0]() / math.factorial(size))
    if counter:
        ranks, edges = np.diff(matrix.indptr).argsort(kind="stable").argsort(), matrix.tocoo()
        oriented = sp.csr_array(edges * sp.coo_array((ranks[edges.row] < ranks[edges.col], edges.coords), edges.shape))
        oriented.eliminate_zeros()
        calls.append(partial(counter, size, matrix.shape[0], *map(np.int32, (oriented.indptr, oriented.indices))))
        assert calls[1]() == count
    (ours, spread), *theirs = timing.contest(calls, SECONDS)
    row: Row = {"job": f"{size}-cliques, {name}", "count": count, "repeated ms": 1e3 * ours, "spread": spread}
    row |= {"against": "C", "its ms": 1e3 * theirs[0][0], "ratio": theirs[0][0] / ours} if theirs else {}
    for library in ("optimizer", "igraph", "networkit")[: 3 if size == 3 else 2]:
        if library == "igraph" and count > MOST_LISTED:
            row["note"] = "igraph lists the cliques, and these do not fit in memory"
        elif importlib.util.find_spec(library):
            times: list[float] = []
            while len(times) < FIRST_CALLS and sum(times) < FIRST_SECONDS:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    seconds, found = pool.submit(first_call, library, size, matrix).result()
                assert found == count
                times.append(seconds)
            row[f"first call ms, {library}"] = 1e3 * median(times)
    return row


def first_call(library: str, size: int, matrix: Any) -> tuple[float, int]:
    """From a SciPy matrix, with an empty kernel cache. NetworKit counts only triangles."""
    module, found = importlib.import_module(library), []
    # No library's import is timed. Under the command `einplan`, ours goes on until a function is first named.
    ours = clique_call(size, matrix)

    def count() -> float:
        if library == "optimizer":
            return ours() / math.factorial(size)
        ends = sp.triu(matrix, 1).coords
        if library == "igraph":
            network = module.Graph(matrix.shape[0], np.transpose(ends))
            return len(network.list_triangles() if size == 3 else network.cliques(size, size))
        network = module.GraphFromCoo(tuple(map(np.uint64, ends)), matrix.shape[0])
        network.indexEdges()
        return sum(module.sparsification.TriangleEdgeScore(network).run().scores()) / 3

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as os.environ["EINPLAN_CACHE_DIR"]:
        return timing.once(lambda: found.append(count())), round(found[0])


def distinct(pattern: str, name: str, matrix: Any) -> Row:
    subscripts, automorphisms = PATTERNS[pattern]
    plain = partial(optimizer.einsum, subscripts, *[optimizer.Tensor(matrix)] * (subscripts.count(",") + 1))
    (ours, spread), (theirs, _) = timing.contest([call := partial(plain, distinct=True), plain], SECONDS)
    row: Row = {"job": f"{pattern}, {name}", "count": round(call() / automorphisms), "repeated ms": 1e3 * ours}
    return row | {"spread": spread, "against": "without distinct", "its ms": 1e3 * theirs, "ratio": theirs / ours}
