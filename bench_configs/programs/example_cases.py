"""The sizes and operands on which the example programs are timed, by their own configs and by release.toml."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from examples import example

import optimizer
from optimizer._bench.caches import empty_cache
from optimizer._bench.datasets import read_triples
from optimizer._bench.interpreter import Interpreter, Recipe, RecipeMaker

LOSS_SIZE, LOSS_ENTRIES, LOSS_RANKS = 200_000, 1_000_000, (8, 32)
CP_SHAPE, CP_ENTRIES, CP_RANKS, CP_SWEEPS = (14541, 237, 14541), 310_116, (16, 32), 10
MTTKRP_SIZES_AND_RANKS = (30, 16), (60, 32)
# The joined table's rows, each feature table's rows, and the features in each.
STAR_JOINS = (1_000_000, [2000, 500, 100], 20), (500_000, [20_000, 1000], 50)
GRID = 200
GRAPHS = "grid", "email-Enron", "ca-CondMat"
_CALLS = Path(__file__).with_name("example_calls.py")
_FIRST_CALL_CAP_SECONDS = 120.0


def cp_tensor(data: Path | None) -> Any:
    if data is None:
        rng = np.random.default_rng(0)
        coordinates = tuple(rng.integers(size, size=CP_ENTRIES) for size in CP_SHAPE)
        entries = scipy.sparse.coo_array((np.ones(CP_ENTRIES), coordinates), shape=CP_SHAPE)
    else:
        entries = read_triples(data / "tensors" / "FB15k-237.tar.gz").astype(float)
    entries.sum_duplicates()
    return entries


def cp_start(shape: tuple[int, ...], rank: int) -> list[np.ndarray]:
    rng = np.random.default_rng(1)
    return [rng.random((size, rank)) for size in shape]


def graph_named(name: str, data: Path | None) -> Any:
    """Without the data folder, one random graph stands in for every real one."""
    if name == "grid":
        line = scipy.sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(GRID, GRID))
        return scipy.sparse.kronsum(line, line, format="csr")
    if data is None:
        return scipy.sparse.random_array((36_692, 36_692), density=2.7e-4, format="csr", rng=0)
    with warnings.catch_warnings(action="ignore"):
        return optimizer.load(data / "graphs" / f"{name}.txt.gz", simple_graph=True)


def with_lengths(graph: Any) -> Any:
    lengths = graph.astype(float)
    lengths.data = np.random.default_rng(0).uniform(1, 10, graph.nnz)
    return lengths


def hub_of(graph: Any) -> int:
    return int(np.diff(graph.indptr).argmax())


def first_call(call: str, *arguments: Any) -> float:
    """The seconds of one of example_calls.py, in a new process that finds no kernel on disk."""
    with empty_cache() as cache, Interpreter(_FIRST_CALL_CAP_SECONDS, math.inf, cache=cache) as process:
        process.prepare(Recipe(call, arguments, _CALLS))
        return process.once().seconds


def comparisons() -> dict[str, RecipeMaker]:
    found = {}

    def add(name: str, call: str, arguments: Callable[[Path | None], tuple[Any, ...]]) -> None:
        found[name] = lambda data, _: Recipe(call, arguments(data), _CALLS)

    for rank in LOSS_RANKS:
        add(f"low-rank-loss/rank={rank}", "low_rank_loss", partial(_loss, rank))
    for rank in CP_RANKS:
        add(f"cp-als/rank={rank}", "cp_als", partial(_cp_als, rank))
    for size, rank in MTTKRP_SIZES_AND_RANKS:
        for way in ("together", "apart"):
            add(f"all-mttkrps/size={size}/{way}", "all_mttkrps", partial(_mttkrps, size, rank, way == "together"))
    for join in STAR_JOINS:
        for way in ("Tensor", "raw"):
            add(f"star-join/rows={join[0]}/{way}", "star_join", partial(_star_join, join, way == "Tensor"))
    for graph in GRAPHS:
        for search in ("breadth_first", "bellman_ford"):
            add(f"shortest-paths/{search.replace('_', '-')}/{graph}", "search", partial(_search, search, graph))
    return found


def _loss(rank: int, _: Path | None) -> tuple[Any, ...]:
    return example("low_rank_loss").problem(LOSS_SIZE, LOSS_ENTRIES, rank)


def _cp_als(rank: int, data: Path | None) -> tuple[Any, ...]:
    entries = cp_tensor(data)
    return entries, cp_start(entries.shape, rank), CP_SWEEPS


def _mttkrps(size: int, rank: int, together: bool, _: Path | None) -> tuple[Any, ...]:
    return *example("all_mttkrps").problem(size, rank), together


def _star_join(join: tuple[int, list[int], int], as_tensors: bool, _: Path | None) -> tuple[Any, ...]:
    return *example("star_join").problem(*join), as_tensors


def _search(search: str, name: str, data: Path | None) -> tuple[Any, ...]:
    graph = graph_named(name, data)
    return search, graph.astype(bool) if search == "breadth_first" else with_lengths(graph), hub_of(graph)
