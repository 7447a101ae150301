"""Computing a factor only where a sparse factor beside it has entries."""

from collections.abc import Iterator, Sequence

from optimizer._programs.nodes import CAST, Node, Use, absorbing, constant, contracted, mapped, masked
from optimizer._programs.rewriting import MOST_NESTING, Rewriter, Way, axes_of, is_product, semiring_of


def restrict(search: Rewriter, node: Node) -> Iterator[Way]:
    if node.op == "map" and (patterns := absorbing(node.name, node.args)):
        args = [under(search, patterns, arg) for arg in node.args]
        yield search.add(mapped(node.name, args, node.dtype, axes_of(node))), 1.0


def under(search: Rewriter, patterns: Sequence[Use], factor: Use) -> Use:
    """The factor, but computed only where a sparse one that it multiplies has entries."""
    covering = [p for p in patterns if set(factor.axes) <= set(p.axes) and len(set(p.axes)) == len(p.axes)]
    if not covering or factor.node.kind == "sparse" or not factor.axes:
        return search.best(factor)
    pattern = search.best(min(covering, key=lambda p: search.costs.of(search.best(p).node).nnz))
    restricted = restricted_to(search, pattern, factor, 0)
    if restricted.node.kind == "filled" and len(set(factor.axes)) == len(factor.axes):
        return search.add(masked(pattern, CAST, [restricted], factor.node.dtype))
    return restricted


def restricted_to(search: Rewriter, pattern: Use, factor: Use, depth: int) -> Use:
    """A tensor that equals `factor` on the pattern's entries."""
    if (pattern, factor) in search.restrictions:
        return search.restrictions[pattern, factor]
    node, result = factor.node, search.best(factor)
    suits = len(factor.axes) == len(set(factor.axes)) > 1 and node not in search.barriers and depth < MOST_NESTING
    if suits and node.op == "map" and node.kind == "dense" and not absorbing(node.name, node.args):
        args = [restricted_to(search, pattern, arg.renamed(factor.axes), depth + 1) for arg in node.args]
        result = search.add(masked(pattern, node.name, args, node.dtype))
    elif suits and node.op != "map" and is_product(node) and semiring_of(node) == "plus_times":
        ones = search.add(masked(pattern, CAST, [search.add(constant(node.dtype.type(1)))], node.dtype))
        labels = [*factor.axes, *[("inner", index) for index in range(node.ndim, len(node.sizes))]]
        factors = [ones, *[arg.renamed(labels) for arg in node.args]]
        sampled = search.best(contracted(factors, pattern.axes, node.dtype, kind="sparse"))
        result = min(sampled, result, key=lambda use: search.costs.seconds([use]))
    search.restrictions[pattern, factor] = result
    return result
