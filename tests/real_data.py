"""The public data sets, as operands."""

import gzip
import tarfile
import warnings
from functools import cache

import numpy as np
import scipy.sparse as sp

import optimizer
from tests.arrays import DATA


@cache
def graph(name):
    with warnings.catch_warnings(action="ignore"):
        return optimizer.load(DATA / "graphs" / f"{name}.txt.gz", simple_graph=True)


def _labelled_graph(text):
    rows = [line.split() for line in text.splitlines()]
    return [int(row[2]) for row in rows if row[0] == "v"], [(int(row[1]), int(row[2])) for row in rows if row[0] == "e"]


def yeast():
    """The adjacency matrix, each vertex's label, and the queries with their published counts."""
    folder = DATA / "subgraph" / "yeast"
    labels, edges = _labelled_graph(gzip.decompress((folder / "yeast.graph.gz").read_bytes()).decode())
    half = sp.coo_array((np.ones(len(edges), np.int64), tuple(np.transpose(edges))), shape=(len(labels),) * 2)
    counts = {row[0]: int(row[2]) for row in map(str.split, (folder / "yeast_ans.txt").read_text().splitlines())}
    with tarfile.open(folder / "queries.tar.gz") as archive:
        queries = {
            m.name: (*_labelled_graph(archive.extractfile(m).read().decode()), counts.get(m.name)) for m in archive
        }
    return (half + half.T).tocsr(), np.array(labels), queries
