"""Seeded random operands, skewed as real graphs are."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.config import TensorSpec
from optimizer._bench.datasets import Factor, LabelledGraph
from optimizer._errors import ShapeError
from optimizer._machine import require_bytes


def random_tensor(spec: TensorSpec, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    cells = math.prod(shape)
    nnz = spec.nnz if spec.density is None else round(spec.density * cells)
    require_bytes(8 * cells if nnz is None else 32 * nnz * (len(shape) + 1), f"a random tensor of shape {shape}")
    if nnz is None:
        return _values(spec, shape, rng)
    if spec.simple_graph:
        return _graph(shape, nnz, spec.skew, rng)
    if not spec.skew and cells < 2**62:
        coordinates = np.unravel_index(rng.choice(cells, min(nnz, cells), replace=False), shape)
    else:
        coordinates = tuple(_skewed(size, nnz, spec.skew, rng) for size in shape)
    return sp.coo_array((_values(spec, len(coordinates[0]), rng), coordinates), shape=shape)


def _values(spec: TensorSpec, shape: Any, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(1, 4, shape) if spec.dtype.startswith("int") else rng.uniform(0.5, 1.5, shape)


def _skewed(size: int, count: int, skew: float, rng: np.random.Generator) -> np.ndarray:
    """The coordinate of rank r is drawn in proportion to r ** -skew. A stride spreads the hubs over the axis."""
    ranks = np.minimum((size * rng.random(count) ** (1 / (1 - skew))).astype(np.int64), size - 1)
    stride = 7919 if size % 7919 and size < 2**48 else 1
    return ranks * stride % size


def _graph(shape: tuple[int, ...], nnz: int, skew: float, rng: np.random.Generator) -> Any:
    """Chung and Lu's model: both ends of an edge are drawn by weight."""
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(f"a simple graph is square, so it cannot have the shape {shape}")
    ends = np.array([_skewed(shape[0], nnz // 2, skew, rng) for _ in range(2)])
    ends = ends[:, ends[0] != ends[1]]
    half = sp.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=shape)
    return (half + half.T).tocsr()


def random_labelled_graph(spec: TensorSpec, shape: tuple[int, ...], rng: np.random.Generator) -> LabelledGraph:
    adjacency = _graph(shape, spec.nnz or 8 * shape[0], spec.skew, rng)
    return LabelledGraph(_skewed(spec.labels, shape[0], spec.skew, rng), np.transpose(sp.triu(adjacency).nonzero()))


def random_model(side: int, rng: np.random.Generator) -> list[Factor]:
    """Binary variables on a square grid, with a factor on each variable and on each pair of neighbours."""
    scopes: list[tuple[int, ...]] = [(variable,) for variable in range(side**2)]
    scopes += [(variable, variable + 1) for variable in range(side**2) if (variable + 1) % side]
    scopes += [(variable, variable + side) for variable in range(side**2 - side)]
    return [Factor(scope, rng.uniform(0.5, 1.5, [2] * len(scope))) for scope in scopes]


def random_pattern(graph: LabelledGraph, vertices: int, rng: np.random.Generator) -> LabelledGraph:
    """A connected, induced subgraph, so that it has at least one match."""
    adjacency = graph.adjacency()
    chosen = [int(rng.choice(graph.edges.ravel()))]
    while len(chosen) < vertices and len(frontier := np.setdiff1d(adjacency[chosen].indices, chosen)):
        chosen.append(int(rng.choice(frontier)))
    return LabelledGraph(graph.labels[chosen], np.transpose(sp.triu(adjacency[chosen][:, chosen]).nonzero()))
