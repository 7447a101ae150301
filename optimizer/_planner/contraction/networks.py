"""Contraction orders for networks too large to search in full, with an effort that the predicted run time repays."""

import math
import random

import cotengrust
import numpy as np

from optimizer._logical.query import Query
from optimizer._plan.nest import MOST_LOOPS
from optimizer._planner.contraction.annealing import anneal
from optimizer._planner.contraction.min_fill import graph_of, min_fill
from optimizer._planner.contraction.simplification import Simplifier
from optimizer._planner.contraction.trees import COST_PER_MICROSECOND, Network, Tree, tree_of_order, tree_of_pairs

_MOST_FOR_OPTIMAL = 9
# A step on a tensor of this many cells takes less time than the driver spends on any step.
_SMALL_CELLS = 1024
# No tree of this cost will ever run, nor any that a search could make of it.
_HOPELESS = 10**100
_MOST_WORK = 2_000_000  # microseconds


def dense_tree(query: Query, thorough: bool) -> list[tuple[int, ...]]:
    """Steps that minimise the run time if every tensor is dense. Each names operands or, after them, earlier steps."""
    simplifier = Simplifier(query)
    simplifier.absorb(0 if thorough and len(query.inputs) <= _MOST_FOR_OPTIMAL else _SMALL_CELLS)
    groups = simplifier.groups
    network, numbers = simplifier.rest()
    for left, right in _search(network, thorough).pairs if len(numbers) > 1 else ():
        groups.append((numbers[left], numbers[right]))
        numbers.append(len(query.inputs) + len(groups) - 1)
    return groups or [(0,)]


def elimination_order(query: Query) -> list[int]:
    """The summed indices, in an order that keeps the number of indices in a step low."""
    graph = graph_of([*query.inputs, query.output])
    return min_fill(graph, set(query.output), [0] * len(query.sizes), 1e-3)[0]


def _spell(network: Network) -> tuple[list[list[str]], list[str], dict[str, float]]:
    """cotengrust takes one character for each index."""
    names = {index: chr(0xE000 + index) for index in frozenset().union(*network.tensors)}
    terms = [[names[index] for index in tensor] for tensor in (*network.tensors, network.output)]
    return terms[:-1], terms[-1], {name: network.sizes[index] for index, name in names.items()}


def _search(network: Network, thorough: bool) -> Tree:
    spelled = _spell(network)
    count = len(network.tensors)
    if thorough and count <= _MOST_FOR_OPTIMAL and math.prod(spelled[2].values()) < 1e30:
        return tree_of_pairs(network, cotengrust.optimize_optimal(*spelled, use_ssa=True))
    best = tree_of_pairs(network, cotengrust.optimize_greedy(*spelled, use_ssa=True))
    if not thorough or best.cost < 10 * count * COST_PER_MICROSECOND:
        return best
    graph = graph_of([*network.tensors, network.output])
    if min(map(len, graph.values())) >= MOST_LOOPS:
        return best
    draws = random.Random(0)
    work = seed = 0
    while work < min(best.cost // COST_PER_MICROSECOND // 8, _MOST_WORK // 8) and seed < 16:
        order, visits = min_fill(graph, network.output, [draws.random() for _ in network.sizes], 0)
        path, _ = cotengrust.optimize_random_greedy_track_flops(*spelled, 4, seed=seed, use_ssa=True)
        best = min(best, tree_of_order(network, order), tree_of_pairs(network, path), key=lambda tree: tree.cost)
        work, seed = work + visits + 40 * count, seed + 1
    sweeps = 16
    while best.cost < _HOPELESS and work + sweeps * count < min(best.cost // COST_PER_MICROSECOND // 2, _MOST_WORK):
        best = min(best, anneal(best, np.linspace(0.3, 0.02, sweeps).tolist(), sweeps), key=lambda tree: tree.cost)
        work, sweeps = work + sweeps * count, 2 * sweeps
    return best
