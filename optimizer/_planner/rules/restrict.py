"""Computing an aggregate only in the cells where a sparse factor above it has entries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from optimizer._logical.nodes import (
    Aggregate,
    Map,
    Node,
    Use,
    absorbing,
    contracted,
    densified,
    factors_of,
    in_order,
    masked,
    over_stored,
    semiring_of,
    sizes_of,
    stored,
    with_args,
)
from optimizer._logical.operators import ADD, STORED
from optimizer._logical.query import cells
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._logical.sparsity import deciding
from optimizer._planner.rewriter import MOST_NESTING, Rewriter, Way

_FEW_ROWS = 64  # a pattern picks few rows if it has an entry for one in so many
_VAST = 1e7  # cells, which take tens of milliseconds
_ALIKE = 3  # it is like a tensor that has under so many times its entries


def restrict(search: Rewriter, node: Node) -> Iterator[Way]:
    if isinstance(node, Map) and node.op is not STORED and (patterns := absorbing(node.op, node.args)):
        args = [under(search, patterns, arg) for arg in node.args]
        if args != list(map(search.best, node.args)):
            # Each aggregate has been restricted only if that is cheaper.
            yield Way(search.add(with_args(node, args)), 1.0 if semiring_of(node) else 0.0)


def under(search: Rewriter, patterns: Sequence[Use], factor: Use) -> Use:
    """The factor, but computed only where a sparse one beside it has entries."""
    covering = [p for p in patterns if len(set(p.axes)) == len(p.axes) and _narrows(search, p, factor)]
    if factor in patterns:
        covering = [p for p in covering if not set(factor.axes) <= set(p.axes)]
    if not covering or not factor.axes:
        return search.best(factor)
    pattern = min(covering, key=lambda p: search.costs.entries(search.best(p).node))
    source = _source_of(search, pattern)
    is_as_good = source != pattern and len(set(source.axes)) == len(source.axes) and _narrows(search, source, factor)
    return restricted_to(search, source if is_as_good else pattern, factor)


def _source_of(search: Rewriter, pattern: Use) -> Use:
    """The one tensor whose entries it has. Readers that restrict to that can share what they compute."""

    def patterns(node: Node) -> Sequence[Use]:
        if isinstance(node, Aggregate) and semiring_of(node) is PLUS_TIMES:
            sparse = [factor for factor in factors_of(node) if factor.node.kind == "sparse"]
            return sparse if all([max(factor.axes) < node.ndim for factor in sparse]) else ()
        return deciding(node.whole)[0] if isinstance(node, Map) else ()

    for node in in_order([pattern], search.sources, patterns):
        found = {search.sources[arg].renamed(axes) for arg, axes in patterns(node)}
        search.sources[node] = found.pop() if len(found) == 1 else node.whole
    return search.sources[pattern.node].renamed(pattern.axes)


def _narrows(search: Rewriter, pattern: Use, factor: Use) -> bool:
    """Whether the pattern has all of the factor's indices, or picks a few of its rows."""
    if set(factor.axes) <= set(pattern.axes):
        return True
    rows = cells([size for label, size in sizes_of([factor]).items() if label in pattern.axes])
    return bool(factor.node.args) and _FEW_ROWS * search.costs.entries(search.best(pattern).node) < rows


def _is_vast(search: Rewriter, pattern: Use, factor: Use) -> bool:
    """Then not restricting it would cost more than any search."""
    size = cells(factor.node.shape) * (factor.node.kind == "dense" and search.costs.request.scheduler != "default")
    return size > _VAST and size > _FEW_ROWS * search.costs.entries(search.best(pattern).node)


def restricted_to(search: Rewriter, pattern: Use, factor: Use, depth: int = 0) -> Use:
    """A tensor of the factor's kind that equals it on the pattern's entries. It may have more of the pattern's axes."""
    if (pattern, factor) not in search.restrictions:
        node, result = factor.node, search.best(factor)
        suits = factor.axes and factor != pattern and node not in search.barriers and not node.written
        if (
            suits
            and (search.has_budget or _is_vast(search, pattern, factor))
            and depth < MOST_NESTING
            and len(set(pattern.axes)) == len(pattern.axes)
        ):
            if isinstance(node, Map):
                args = [restricted_to(search, pattern, arg, depth + 1) for arg in factor.args]
                if args != list(map(search.best, factor.args)):
                    result = search.add(_remade(factor, args))
            elif isinstance(node, Aggregate) and node.kind != "filled" and _narrows(search, pattern, factor):
                picked, seconds, entries = search.best(pattern), search.costs.seconds, search.costs.entries
                # Two patterns are taken to be independent, so one that is much the same would seem to leave nothing.
                is_alike = node.kind != "dense" and _ALIKE * entries(picked.node) > entries(result.node)
                sampled = (
                    None
                    if is_alike and set(factor.axes) >= set(pattern.axes)
                    else _sampled(search, picked, factor, depth)
                )
                if sampled and seconds([sampled]) < seconds([result]):
                    result = search.add(densified(sampled)) if node.kind == "dense" else sampled
        search.note_restriction(pattern, factor, result)
    return search.restrictions[pattern, factor]


def _remade(use: Use, args: Sequence[Use]) -> Use:
    """The same map of other arguments, which may add axes."""
    node = use.node
    sizes = dict(zip(use.axes, node.shape, strict=True))
    sizes |= {label: size for arg in args for label, size in zip(arg.axes, arg.node.shape, strict=True)}
    numbers = {label: number for number, label in enumerate(sizes)}
    inner = tuple([arg.renamed(numbers) for arg in args])
    held = frozenset([axes[axis] for arg, axes in inner for axis in arg.held] if node.kind != "dense" else [])
    return Use(
        replace(node, args=inner, sizes=tuple(sizes.values()), ndim=len(sizes), held=held, labels=()), tuple(sizes)
    )


def _sampled(search: Rewriter, pattern: Use, factor: Use, depth: int) -> Use | None:
    node, semiring = factor.node, semiring_of(factor.node)
    labels = [*factor.axes, *[(depth, node, index) for index in range(node.ndim, len(node.sizes))]]
    kept = tuple(dict.fromkeys([*pattern.axes, *factor.axes]))
    if semiring is PLUS_TIMES:
        factors = [search.add(stored(pattern, node.dtype)), *[arg.renamed(labels) for arg in factors_of(node)]]
        return search.best(contracted(factors, kept, node.dtype, sparse=True))
    if (
        node.kind != "dense"
        or not isinstance(node, Aggregate)
        or node.stored_only
        or node.op is ADD
        or (semiring and not semiring.zero)
    ):
        return None
    inner = search.best(masked(pattern, node.args[0].renamed(labels)))
    return search.add(over_stored(node.op, inner, kept, node.dtype, "sparse"))
