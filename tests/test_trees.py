"""The search for contraction orders of large networks."""

import itertools
import math
import os
import random
import subprocess
import sys
from collections import Counter

import cotengra
import numpy as np
import opt_einsum
import pytest

import optimizer
from optimizer._bench.suites.networks import random_circuit
from optimizer._logical.query import Query
from optimizer._planner.contraction import networks
from optimizer._planner.contraction.min_fill import graph_of
from optimizer._planner.contraction.networks import dense_tree, elimination_order


def query_of(inputs, output, size):
    numbers = {}
    numbered = tuple(tuple(numbers.setdefault(index, len(numbers)) for index in term) for term in inputs)
    return Query(numbered, tuple(numbers[i] for i in output), tuple(map(size, numbers)), tuple(map(str, numbers)))


def random_query(seed):
    """Two disconnected parts, with hyper-indices, scalars, and repeated, dangling and size-1 indices."""
    draws = random.Random(seed)
    parts = range(11), range(11, 15)
    inputs = [
        draws.choices(parts[draws.random() < 0.2], k=draws.choice([0, 1, 2, 2, 3, 3, 4]))
        for _ in range(draws.choice([1, 2, 7, 9, 14, 24, 30]))
    ]
    used = sorted(set().union(*inputs))
    return query_of(inputs, draws.sample(used, min(len(used), seed % 4)), lambda _: draws.choice([1, 2, 2, 3, 4]))


def circuit(operands, qubits, columns):
    subscripts, _ = random_circuit(operands, qubits, columns)
    return query_of(subscripts.removesuffix("->").split(","), "", lambda _: 2)


def steps(query, groups):
    """The indices that each step reads, and those that it keeps. Every tensor but the last must be read once."""
    assert sorted(itertools.chain(*groups)) == list(range(len(query.inputs) + len(groups) - 1))
    terms = list(query.inputs)
    holders = Counter(itertools.chain(*terms, query.output))
    for group in groups:
        assert len(group) in (1, 2)
        read = [terms[tensor] for tensor in group]
        holders.subtract(itertools.chain(*read))
        terms.append([index for index in set().union(*read) if holders[index]])
        holders.update(terms[-1])
        yield read, terms[-1]


def multiply_adds(query, groups):
    return sum(math.prod(query.shape(set().union(*read))) for read, _ in steps(query, groups))


def width(query, order):
    graph, widest = graph_of([*query.inputs, query.output]), 0
    assert sorted(order) == sorted(graph.keys() - set(query.output))
    for index in order:
        near = graph.pop(index)
        widest = max(widest, len(near))
        for other in near:
            graph[other] = (graph[other] | near) - {index, other}
    return widest


def interleaved(arrays, terms):
    return list(itertools.chain(*zip(arrays, map(list, terms), strict=True)))


@pytest.mark.parametrize("seed", range(40))
def test_trees_give_the_right_answer(seed, monkeypatch):
    query = random_query(seed)
    arrays = [np.random.default_rng(n).uniform(0.5, 1.5, query.shape(term)) for n, term in enumerate(query.inputs)]
    operands = [*interleaved(arrays, query.inputs), list(query.output)]
    expected = opt_einsum.contract(*operands, optimize="greedy")
    np.testing.assert_allclose(optimizer.einsum(*operands), expected)
    if seed % 2:
        monkeypatch.setattr(networks, "_SMALL_CELLS", 2)  # so that the search has tensors left to order
    for groups in dense_tree(query, False), dense_tree(query, True, 10_000):
        tensors = list(arrays)
        for group, (read, kept) in zip(groups, steps(query, groups), strict=True):
            tensors.append(np.einsum(*interleaved([tensors[n] for n in group], read), kept))
        np.testing.assert_allclose(np.einsum(tensors[-1], kept, list(query.output)), expected)
    width(query, elimination_order(query))


def test_size_1_indices_do_not_pile_up_past_the_axes_of_an_array():
    edges = [(n, n + 1) for n in random.Random(0).sample(range(200), 200)]
    assert optimizer.einsum(*interleaved([np.full((1, 1), 2.0)] * 200, edges), []) == 2.0**200


def test_a_few_operands_get_the_fewest_multiply_adds():
    # The matrix chain of Cormen, Leiserson, Rivest and Stein, Introduction to Algorithms.
    query = query_of(itertools.pairwise(range(7)), [0, 6], [30, 35, 15, 5, 10, 20, 25].__getitem__)
    assert multiply_adds(query, dense_tree(query, True)) == 15_125


@pytest.mark.parametrize(("operands", "columns"), [(260, 5), (209, None)], ids=["grid", "random pairs"])
def test_a_circuit_is_as_cheap_as_cotengras_tree(operands, columns):
    query = circuit(operands, 30, columns)
    terms = [[chr(0x4E00 + index) for index in term] for term in query.inputs]
    search = cotengra.RandomGreedyOptimizer(max_repeats=128, seed=0, parallel=False)
    tree = search.search(terms, (), dict.fromkeys(itertools.chain(*terms), 2))
    theirs = tree.subtree_reconfigure(minimize="flops", seed=0).total_flops()
    assert multiply_adds(query, dense_tree(query, True)) <= 1.25 * theirs


def test_the_search_is_the_same_in_every_process_and_imports_nothing_heavy():
    query = circuit(90, 12, None)
    code = f"""
import sys
from optimizer._logical.query import Query
from optimizer._planner.contraction.networks import dense_tree, elimination_order
query = {query!r}
print((dense_tree(query, True, 2000), elimination_order(query), sys.modules.keys() & {{"cotengra", "networkx"}}))
"""
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment, check=True)
    assert printed.stdout.strip() == str((dense_tree(query, True, 2000), elimination_order(query), set()))


@pytest.mark.parametrize(
    ("edges", "size"),
    [
        (list(itertools.pairwise(range(2000))), 3),
        ([(n // 3, n) for n in range(1, 2000)], 3),
        (list(itertools.combinations(range(66), 2)), 2),
        (list(itertools.combinations(range(20), 2)), 2**62),
    ],
    ids=["chain", "tree", "too many indices", "more than a float holds"],
)
def test_cheap_and_hopeless_networks_are_not_annealed(edges, size, monkeypatch):
    monkeypatch.delattr(networks, "anneal")
    query = query_of(edges, [], lambda _: size)
    assert sum(len(read) - 1 for read, _ in steps(query, dense_tree(query, True))) == len(edges) - 1


@pytest.mark.parametrize(
    ("edges", "treewidth"),
    [
        ([(n // 3, n) for n in range(1, 500)], 1),
        ([(n, (n + 1) % 200) for n in range(200)], 2),
        ([(n, m) for n in range(25) for m in (n + 1, n + 5) if m < 25 and (m - n == 5 or m % 5)], 5),
        (list(itertools.combinations(range(66), 2)), 65),
    ],
    ids=["tree", "cycle", "grid", "clique"],
)
def test_elimination_reaches_the_treewidth(edges, treewidth):
    query = query_of(edges, [], lambda _: 10)
    assert width(query, elimination_order(query)) == treewidth
