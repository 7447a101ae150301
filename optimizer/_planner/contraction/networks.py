"""Contraction orders for queries too large to search: cotengra's trees, and networkx's tree decompositions."""

import itertools
import math

from optimizer._logical.query import Query

_MOST_FOR_OPTIMAL = 9
# cotengra's own recipe: random-greedy trials, then optimal reordering of subtrees of this size.
_SUBTREE = 8
# Rough prices, which only scale the effort to the predicted run time.
_SECONDS_PER_FLOP = 5e-11
_SECONDS_PER_TRIAL_OPERAND = 1e-5
# No tree of 10 to this power flops will ever run, and refining one can overflow cotengra's floats.
_HOPELESS_LOG_FLOPS = 100


def dense_tree(query: Query, thorough: bool) -> list[tuple[int, ...]]:
    """Steps that minimise the multiply-adds if every tensor is dense."""
    import cotengrust

    # cotengrust takes one character for each index.
    names = [chr(0xE000 + index) for index in range(len(query.sizes))]
    inputs = [[names[index] for index in axes] for axes in query.inputs]
    output = [names[index] for index in query.output]
    sizes = {name: max(size, 1) for name, size in zip(names, query.sizes, strict=True)}
    if thorough and len(inputs) <= _MOST_FOR_OPTIMAL and math.prod(sizes.values()) < 1e30:
        return _groups(cotengrust.optimize_optimal(inputs, output, sizes, use_ssa=True), len(inputs))

    def sample(trials: int, seed: int) -> tuple[list[list[int]], float]:
        return cotengrust.optimize_random_greedy_track_flops(inputs, output, sizes, trials, seed=seed, use_ssa=True)

    path, log_flops = sample(4 if thorough else 1, 0)
    affordable = 10 ** min(log_flops, 30) * _SECONDS_PER_FLOP / (len(inputs) * _SECONDS_PER_TRIAL_OPERAND)
    if not thorough or affordable < 2 or len(inputs) > 2000 or not log_flops < _HOPELESS_LOG_FLOPS:
        return _groups(path, len(inputs))

    import cotengra

    # Reconfiguration gains more on some starting trees than on others, so costly networks get several.
    starts = 1 if affordable < 32 else max(1, min(6, 500 // len(inputs)))
    trees = []
    for seed in range(starts):
        path, _ = sample(min(128, 50_000 // len(inputs)), seed)
        tree = cotengra.ContractionTree.from_path(inputs, output, sizes, ssa_path=path)
        trees.append(tree.subtree_reconfigure_(subtree_size=_SUBTREE, minimize="flops", seed=seed))
    return _groups(min(trees, key=lambda tree: tree.total_flops()).get_ssa_path(), len(inputs))


def _groups(path: list[list[int]], operands: int) -> list[tuple[int, ...]]:
    groups = [tuple(group) for group in path]
    unused = set(range(operands + len(groups))).difference(*groups)
    return [*groups, tuple(sorted(unused))] if len(unused) > 1 or not groups else groups


def elimination_order(query: Query) -> list[int]:
    """The summed indices, from the leaves of a tree decomposition to the bag that holds the output."""
    import networkx
    from networkx.algorithms.approximation import treewidth_min_degree, treewidth_min_fill_in

    graph = networkx.empty_graph(len(query.sizes))
    for axes in (*query.inputs, query.output):
        graph.add_edges_from(itertools.combinations(set(axes), 2))
    _, tree = (treewidth_min_fill_in if len(graph) <= 100 else treewidth_min_degree)(graph)
    root = next(bag for bag in tree if bag.issuperset(query.output))
    parents = networkx.dfs_predecessors(tree, root)
    output = frozenset(query.output)
    return [
        index for bag in networkx.dfs_postorder_nodes(tree, root) for index in sorted(bag - parents.get(bag, output))
    ]
