"""Contraction orders for networks too large to search in full, with an effort that the predicted run time repays."""

import random
from collections import Counter
from dataclasses import replace
from itertools import chain

from optimizer._logical.query import Query
from optimizer._plan.nest import MOST_LOOPS
from optimizer._planner.contraction.annealing import anneal
from optimizer._planner.contraction.greedy import Cotengrust
from optimizer._planner.contraction.min_fill import Graph, graph_of, min_fill
from optimizer._planner.contraction.simplification import Simplifier
from optimizer._planner.contraction.trees import COST_PER_MICROSECOND, Network, Tree, tree_of_order

_MOST_FOR_OPTIMAL = 9  # tensors; the dynamic program then takes from 0.2 ms on a chain to 20 ms on a clique
# A step on a tensor of this many cells takes less time than the driver spends on any step.
_SMALL_CELLS = 1024
# Size-1 indices that cannot take a tensor of under 2 ** 40 cells past NumPy's 64 axes.
_FEW_UNIT_INDICES = 24
# No tree of this cost will ever run, nor any that a search could make of it.
_HOPELESS = 10**100

# Work is counted in units of about a microsecond: a rotation offered by annealing, or a visit by min-fill.
# These are the work for each tensor of building a tree and of a greedy trial, as timed on the UAI 2014 models.
_TREE_WORK = 5
_TRIAL_WORK = 12
_INDICES_PER_WORK = 4000  # so many indices lengthen the masks enough to add a unit to each rotation
# The search may take this share of the best tree's predicted run time. It gave those models their earliest answers.
_SEARCH_SHARE = 0.6
# It is kept under three seconds, and capped by the square of the tensors, past which small networks gained nothing.
_MOST_WORK = 2_000_000
_MOST_WORK_PER_PAIR = 400
# Sampling's share of that budget. On circuits and on the models, annealing makes better use of the rest.
_SAMPLING_SHARE = 0.08
_TRIALS = 4  # in one call of cotengrust, which takes about as long as a min-fill order
_FIRST_SWEEPS = 24  # fewer seldom repaid their setting up on the models


def dense_tree(query: Query, thorough: bool, runs: float = 1) -> list[tuple[int, ...]]:
    """Steps for dense tensors, chosen to minimise the time of this search plus that of so many `runs`.

    Each step is a group of one or two tensors, which are numbered with the operands first and then the steps.
    """
    simplifier = Simplifier(query)
    simplifier.absorb(0 if thorough and len(query.inputs) <= _MOST_FOR_OPTIMAL else _SMALL_CELLS)
    groups = simplifier.groups
    network, numbers = simplifier.rest()
    if len(numbers) > 1:
        tree = _Search(network, runs).run() if thorough else Cotengrust(network).greedy()
        for left, right in tree.pairs:
            groups.append((numbers[left], numbers[right]))
            numbers.append(len(query.inputs) + len(groups) - 1)
    if query.sizes.count(1) > _FEW_UNIT_INDICES and _has_too_many_axes(query, groups):
        # Size-1 indices cost nothing, so they were ignored. But each takes one of an array's axes until it is summed.
        return dense_tree(replace(query, sizes=tuple([max(size, 2) for size in query.sizes])), False)
    return _depth_first(groups, len(query.inputs)) or [(0,)]


def _depth_first(groups: list[tuple[int, ...]], operands: int) -> list[tuple[int, ...]]:
    """The same tree, with the larger branch of each step done first, so that few tensors are alive at once."""
    weights = [1] * operands
    for group in groups:
        weights.append(sum([weights[tensor] for tensor in group]))
    backwards, waiting = [], [len(weights) - 1]
    while waiting:
        if (tensor := waiting.pop()) >= operands:
            backwards.append(tensor)
            waiting += sorted(groups[tensor - operands], key=weights.__getitem__, reverse=True)
    numbers = {tensor: number for number, tensor in enumerate(reversed(backwards), operands)}
    return [tuple([numbers.get(x, x) for x in groups[tensor - operands]]) for tensor in numbers]


def elimination_order(query: Query) -> list[int]:
    """The summed indices, in an order that keeps the number of indices in a step low."""
    graph = graph_of([*query.inputs, query.output])
    return min_fill(graph, set(query.output), [0] * len(query.sizes))[0]


def _has_too_many_axes(query: Query, groups: list[tuple[int, ...]]) -> bool:
    tensors = [set(axes) for axes in query.inputs]
    holders = Counter(chain(*tensors, query.output))
    for group in groups:
        first, second = tensors[group[0]], tensors[group[1]] if len(group) > 1 else set()
        for index in first & second:
            holders[index] -= 1
        tensors.append({index for index in first | second if holders[index] > 1})
    return max(map(len, tensors)) > MOST_LOOPS


class _Search:
    """The best tree so far, and the work spent. The budget shrinks as the tree improves."""

    def __init__(self, network: Network, runs: float) -> None:
        self.network, self.runs = network, runs
        self.tensors = len(network.tensors)
        self.cotengrust = Cotengrust(network)
        self.best = self.cotengrust.greedy()
        self.work = 0

    def run(self) -> Tree:
        if self.tensors <= _MOST_FOR_OPTIMAL and (optimal := self.cotengrust.optimal()):
            return optimal
        if self.best.cost > _HOPELESS or self.budget() > self.tensors * _TREE_WORK:
            graph = graph_of([*self.network.tensors, self.network.output])
            # Otherwise the first step to sum an index is refused, whichever index that is.
            if min(map(len, graph.values()), default=0) < MOST_LOOPS:
                self.sample(graph)
                self.refine(self.tensors + self.tensors * len(graph) // _INDICES_PER_WORK)
        return self.best

    def budget(self, patience: float = 1.0) -> float:
        microseconds = self.runs * self.best.cost / COST_PER_MICROSECOND if self.best.cost < _HOPELESS else 0
        return min(patience * _SEARCH_SHARE * microseconds, _MOST_WORK, _MOST_WORK_PER_PAIR * self.tensors**2)

    def offer(self, tree: Tree, work: int) -> None:
        self.work += work + self.tensors * _TREE_WORK
        if tree.cost < self.best.cost:
            self.best = tree

    def sample(self, graph: Graph) -> None:
        """Min-fill suits most graphical models and greedy most circuits, so the two share the work equally."""
        network, draws = self.network, random.Random(0)
        # Indices are numbered as they were written, which for a circuit or a lattice is a sweep from one end.
        self.offer(tree_of_order(network, sorted(graph.keys() - network.output)), 0)
        filling = trying = 0
        while not filling or self.work < _SAMPLING_SHARE * self.budget():
            if filling <= trying:
                # A bias of up to two fills breaks ties, and now and then overrules the least.
                order, work = min_fill(graph, network.output, [2 * draws.random() for _ in network.sizes])
                self.offer(tree_of_order(network, order), work)
                filling += work + 1
            else:
                work = self.tensors * _TRIALS * _TRIAL_WORK
                self.offer(self.cotengrust.random_greedy(_TRIALS, seed=trying), work)
                trying += work

    def refine(self, sweep_work: int) -> None:
        """Anneals three times as long in each round. Each in a row that gains under 5% halves the budget."""
        sweeps, patience = _FIRST_SWEEPS, 1.0
        while True:
            affordable = int((self.budget(patience) - self.work) / sweep_work)
            if affordable < max(sweeps // 3, _FIRST_SWEEPS):
                return
            if affordable < 2 * sweeps:
                sweeps = affordable
            before = self.best.cost
            self.offer(anneal(self.best, sweeps), sweeps * sweep_work)
            patience = patience / 2 if 100 * self.best.cost > 95 * before else 1.0
            sweeps *= 3
