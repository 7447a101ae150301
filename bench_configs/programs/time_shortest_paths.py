"""Searches from the node of highest degree, with seeded lengths. Without the data folder, a random graph stands in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import graphblas as gb
import numpy as np
from example_cases import GRAPHS, GRID, first_call, graph_named, hub_of, with_lengths
from examples import SECONDS, example
from scipy.sparse import csgraph

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.timing import contest
from optimizer._codegen.compiler import KERNELS
from optimizer._planner.planner import DECISIONS

paths = example("shortest_paths")


def measure(data: Path | None) -> list[Row]:
    labels = {"grid": f"{GRID} x {GRID} grid"} | ({} if data else {GRAPHS[1]: "synthetic"})
    graphs = {labels.get(name, name): graph_named(name, data) for name in (GRAPHS if data else labels)}
    rows = []
    for name, graph in graphs.items():
        rows.append({"graph": name} | row(paths.breadth_first, graphblas_breadth_first, graph.astype(bool)))
        rows.append({"graph": name} | row(paths.bellman_ford, graphblas_bellman_ford, with_lengths(graph)))
    return rows


def row(ours: Callable[[Any, int], np.ndarray], peer: Callable[[Any, int], Any], graph: Any) -> Row:
    source = hub_of(graph)
    tensor, matrix = optimizer.Tensor(graph), gb.io.from_scipy_sparse(graph)
    DECISIONS.clear()
    KERNELS.clear()
    first = first_call("search", ours.__name__, graph, source)
    expected = csgraph.dijkstra(graph, indices=source)
    np.testing.assert_allclose(ours(tensor, source), expected)
    np.testing.assert_allclose(peer(matrix, source).to_dense(fill_value=np.inf, dtype=float), expected)
    (seconds, spread), (peers, its_spread) = contest(
        [lambda: ours(tensor, source), lambda: peer(matrix, source)], SECONDS
    )
    return {
        "search": ours.__name__,
        "first run, ms": first * 1e3,
        "einplan, ms": seconds * 1e3,
        "spread": spread,
        "GraphBLAS, ms": peers * 1e3,
        "its spread": its_spread,
        "plans made": len(DECISIONS),
        "kernels": len(KERNELS),
    }


def graphblas_breadth_first(graph: Any, source: int) -> Any:
    hops, frontier = gb.Vector(int, graph.nrows), gb.Vector(bool, graph.nrows)
    frontier[source] = True
    level = 0
    while frontier.nvals:
        hops(frontier.S) << level
        frontier(~hops.S, replace=True) << frontier.vxm(graph, gb.semiring.any_pair[bool])
        level += 1
    return hops


def graphblas_bellman_ford(graph: Any, source: int) -> Any:
    distances = gb.Vector(float, graph.nrows)
    distances[source] = 0.0
    frontier, stale = distances.dup(), gb.Vector(bool, graph.nrows)
    while frontier.nvals:
        frontier << frontier.vxm(graph, gb.semiring.min_plus)
        stale << frontier.ewise_mult(distances, gb.binary.ge)
        frontier(~stale.V, replace=True) << frontier
        distances(gb.binary.min) << frontier
    return distances
