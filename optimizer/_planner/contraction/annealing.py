"""Simulated annealing of a contraction tree by rotations (Kalachev, Panteleev and Yung, arXiv 2108.05665)."""

import math

import numpy as np

from optimizer._planner.contraction.trees import COST_PER_CELL, Network, Pair, Tree, tree_of_pairs

# An index takes bits of a mask in proportion to the logarithm of its size, so that counting bits sizes a tensor.
# Rounding may misjudge an index by this many doublings (3.5%), or by more if masks would otherwise outgrow the
# length at which a rotation takes about twice as long.
_ROUNDING = 0.05
_MOST_BITS = 4096
# Doublings at which a size is capped, so that sums of sizes fit a float.
_MOST_DOUBLINGS = 900
# The temperature falls evenly to 0. Of starts from 0.03 to 1, the hottest did best on circuits and random regular
# graphs, but a short round cannot recover from it, so it falls by at most this much in a sweep.
_HOTTEST = 1.0
_MOST_COOLING = 0.03


def anneal(tree: Tree, sweeps: int) -> Tree:
    """The cheapest tree after any sweep, by the full cost. A sweep offers every inner node one rotation.

    A rotation turns ((kept, moved), uncle) into ((kept, uncle), moved), which changes two steps and one tensor. If it
    makes those r times as costly, it is taken with probability r ** (-1 / temperature).
    """
    network = tree.network
    bits, doublings_per_bit = _bits(network)
    masks = [sum([bits[index] for index in indices]) for indices in tree.indices]
    length = max(bits.values()).bit_length()
    size = [2.0 ** min(count * doublings_per_bit, _MOST_DOUBLINGS) for count in range(length + 1)]
    # An intermediate is written and read, but charged once. On circuits that ends in trees that are as quick by the
    # full cost, and have a third fewer multiply-adds.
    traffic = [COST_PER_CELL * cells for cells in size]
    leaves, root = len(network.tensors), len(masks) - 1
    left = [0] * leaves + [pair[0] for pair in tree.pairs]
    right = [0] * leaves + [pair[1] for pair in tree.pairs]
    parent = [root] * len(masks)
    products, tensors = [0.0] * len(masks), [0.0] * len(masks)
    for node, (one, other) in enumerate(tree.pairs, leaves):
        parent[one] = parent[other] = node
        products[node] = size[(masks[one] | masks[other]).bit_count()]
        tensors[node] = traffic[masks[node].bit_count()] * (node != root)

    random = np.random.default_rng(sweeps)
    nodes = range(leaves, root)
    least, best = sum(products) + 2 * sum(tensors), (left[:], right[:])
    for temperature in np.linspace(min(_HOTTEST, sweeps * _MOST_COOLING), 0, sweeps).tolist():
        # One draw decides a rotation: its sign picks the child that moves, and its size the tolerated ratio.
        draws = random.uniform(-1, 1, len(nodes))
        for node, tolerance in zip(nodes, np.copysign(np.abs(draws) ** -temperature, draws).tolist(), strict=True):
            if tolerance > 0:
                kept, moved = left[node], right[node]
            else:
                kept, moved, tolerance = right[node], left[node], -tolerance
            above = parent[node]
            uncle = left[above] + right[above] - node
            joined = masks[kept] | masks[uncle]
            lower = size[joined.bit_count()]
            allowed = (products[node] + products[above] + tensors[node]) * tolerance
            if lower > allowed:
                continue
            mask = joined & (masks[moved] | masks[above])
            tensor = traffic[mask.bit_count()]
            upper = size[(mask | masks[moved]).bit_count()]
            if lower + upper + tensor <= allowed:
                left[node], right[node] = kept, uncle
                left[above], right[above] = node, moved
                parent[uncle], parent[moved] = node, above
                masks[node], tensors[node] = mask, tensor
                products[node], products[above] = lower, upper
        if (cost := sum(products) + 2 * sum(tensors)) < least:
            least, best = cost, (left[:], right[:])
    return tree_of_pairs(network, _pairs(*best, leaves))


def _bits(network: Network) -> tuple[dict[int, int], float]:
    """Each index's bits in a mask, and the doublings of size that one bit stands for."""
    doublings = {index: math.log2(network.sizes[index]) for index in sorted(frozenset().union(*network.tensors))}
    distinct, finest = set(doublings.values()), sum(doublings.values()) / _MOST_BITS
    unit, parts = min(distinct), 1
    while unit / (parts + 1) > finest and any(abs(math.remainder(x, unit / parts)) > _ROUNDING for x in distinct):
        parts += 1
    unit /= parts
    bits, position = {}, 0
    for index, length in doublings.items():
        count = round(length / unit)
        bits[index] = ((1 << count) - 1) << position
        position += count
    return bits, unit


def _pairs(left: list[int], right: list[int], leaves: int) -> list[Pair]:
    """The inner nodes in post-order, so that few intermediates are alive at once."""
    inner, stack = [], [len(left) - 1]
    while stack:
        if (node := stack.pop()) >= leaves:
            inner.append(node)
            stack += left[node], right[node]
    inner.reverse()
    number = {node: position for position, node in enumerate([*range(leaves), *inner])}
    return [(number[left[node]], number[right[node]]) for node in inner]
