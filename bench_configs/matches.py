"""The yeast queries of Sun and Luo (SIGMOD 2020), with FaSTest's counts (VLDB 2024). Each is planned and run once.

`EINPLAN_QUERY_STRIDE` takes only every so many of the queries of 16 vertices.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse as sp

import optimizer
from optimizer._bench.datasets import LabelledGraph, read_labelled_graph, read_patterns
from optimizer._bench.report import Row
from optimizer._bench.worker import Stopped, Worker
from optimizer._machine import cores

FAMILIES = {"dense_4": 120, "dense_8": 120, "sparse_8": 120, "dense_16": 10, "sparse_16": 10}  # with each one's seconds
MOST_BYTES = 6e9 / cores()  # for each process, so that together they stay within the benchmark's own cap


def measure(data: Path | None) -> list[Row]:
    if data is None:
        return [{"note": "these queries need the folder of real data"}]
    folder = data / "subgraph" / "yeast"
    network = read_labelled_graph(folder / "yeast.graph.gz")
    published = {row[0]: int(row[2]) for row in map(str.split, (folder / "yeast_ans.txt").read_text().splitlines())}
    rows: list[Row] = []
    for family, most in FAMILIES.items():
        stride = int(os.environ.get("EINPLAN_QUERY_STRIDE", 1)) if family.endswith("16") else 1
        names = [f"query_{family}_{number}.graph" for number in range(1, 201, stride)]
        queries = list(zip(names, read_patterns(folder / "queries.tar.gz", names), strict=True))
        with ThreadPoolExecutor(cores()) as pool:
            shares = pool.map(partial(in_one_process, network, most), [queries[n :: cores()] for n in range(cores())])
            found = {name: result for share in shares for name, result in share.items()}
        known = found.keys() & published.keys()
        row: Row = {"queries": family, "tried": len(names), "finished": len(found), "of those published": len(known)}
        times = [seconds for _, seconds in found.values()] or [0.0]
        row |= {"agree": sum(found[name][0] == published[name] for name in known)}
        rows.append(row | {"median s": median(times), "longest s": max(times)})
    return rows


def in_one_process(network: LabelledGraph, most: float, queries: list[Any]) -> dict[str, tuple[int, float]]:
    found = {}
    with Worker(MOST_BYTES, False) as worker:
        for name, query in queries:
            with contextlib.suppress(Stopped):
                found[name] = worker.call(most, matches, network, query)
    return found


def matches(network: LabelledGraph, query: LabelledGraph) -> tuple[int, float]:
    edges = network.adjacency().astype(np.int64)
    masks = {label: sp.coo_array((network.labels == label).astype(np.int64)) for label in set(query.labels)}
    arguments = [x for edge in query.edges.tolist() for x in (edges, edge)]
    arguments += [x for vertex, label in enumerate(query.labels) for x in (masks[label], [vertex])]
    started = perf_counter()
    return int(optimizer.einsum(*arguments, [], distinct=True, threads=1)), perf_counter() - started
