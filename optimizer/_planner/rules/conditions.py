"""The ways to meet conditions on indices: drop those that hold anyway, cut a sparse factor, or bound the loops."""

from collections.abc import Iterator, Sequence

from optimizer._logical.conditions import compared, symbol_of
from optimizer._logical.nodes import Node, Use, contracted, sizes_of
from optimizer._planner.rewriter import Rewriter, Way
from optimizer._planner.rules.exclusion import by_exclusion
from optimizer._planner.rules.flatten import flattened, is_einsum
from optimizer._planner.rules.patterns import Pattern

_MOST_FACTORS = 4096  # every pair of a nest's 64 indices may have a condition and a matrix


def meet_conditions(search: Rewriter, node: Node) -> Iterator[Way]:
    flat = (
        flattened(search, node, nested=False, most=_MOST_FACTORS) if is_einsum(node) and len(node.sizes) > 1 else None
    )
    if flat is None or not any(map(symbol_of, flat.factors)):
        return
    pattern = Pattern(search, node, _without_equalities(flat.factors, node.ndim))
    written = [use for use in pattern.conditions if symbol_of(use) == "!="]
    spanned = sizes_of(pattern.factors)
    needless = [use for use in written if set(use.axes) <= spanned.keys() and pattern.are_apart(*compared(use))]
    pattern.conditions = [use for use in pattern.conditions if use not in needless]
    if search.as_written and pattern.meets_zeros and node.dtype.kind in "fc":
        return
    options = [[*pattern.factors, *pattern.conditions]]
    options.append(_with_cut_factors(pattern, options[0]))
    options += [_with_inner_sums(pattern, factors) for factors in options if not search.as_written]
    uses = [
        search.add(_einsum(pattern, x, node.whole.axes, node.kind != "dense"))
        for x in dict.fromkeys(map(tuple, options))
    ]
    best = min(uses, key=lambda use: search.costs.seconds([use]))
    is_plain = best == uses[0] and not pattern.meets_zeros
    yield Way(best, 0.9, not is_plain and not search.as_written, tuple(pattern.guards))
    for way in by_exclusion(pattern, [compared(use) for use in needless], search.costs.seconds([best])):
        yield way._replace(assumes=tuple(pattern.guards))


def _einsum(pattern: Pattern, factors: Sequence[Use], kept: tuple[int, ...], sparse: bool | None) -> Use:
    return contracted(factors, kept, pattern.node.dtype, pattern.semiring, sparse)


def _without_equalities(factors: list[Use], kept: int) -> list[Use]:
    """A summed index that must equal another takes its name."""
    for place, use in enumerate(factors):
        rest, (stays, gone) = factors[:place] + factors[place + 1 :], sorted(use.axes) if symbol_of(use) else (0, 0)
        if symbol_of(use) == "==" and stays < gone >= kept and len(set(use.node.shape)) == 1:
            labels = {label: stays if label == gone else label for label in sizes_of(factors)}
            renamed = [factor.renamed(labels) for factor in rest]
            if stays in sizes_of(renamed) and all(
                [len(set(x.axes)) == len(x.axes) or not x.node.args for x in renamed]
            ):
                return _without_equalities(renamed, kept)
    return factors


def _with_cut_factors(pattern: Pattern, factors: Sequence[Use]) -> list[Use]:
    """A sparse factor that has both of a condition's indices is cut once, and the loops then need no bound."""
    left = list(factors)
    for place, factor in enumerate(pattern.factors):
        own = [use for use in pattern.conditions if set(use.axes) <= set(factor.axes) and use in left]
        if own and factor.node.kind == "sparse":
            left[place] = pattern.search.add(_einsum(pattern, [factor, *own], tuple(dict.fromkeys(factor.axes)), True))
            left = [use for use in left if use not in own]
    return left


def _with_inner_sums(pattern: Pattern, factors: Sequence[Use]) -> list[Use]:
    """The summed indices that no condition has are summed first, by einsums of their own."""
    bound = {*pattern.node.whole.axes, *[label for use in factors if symbol_of(use) for label in use.axes]}
    left = list(factors)
    for index in sorted(sizes_of(factors).keys() - bound) if any(map(symbol_of, factors)) else ():
        group, free = list[Use](), {index}
        while joining := [use for use in left if not free.isdisjoint(use.axes)]:
            group, left = group + joining, [use for use in left if use not in joining]
            free.update(sizes_of(joining).keys() - bound)
        if group:
            kept = tuple([label for label in sizes_of(group) if label in bound])
            is_held = any([use.node.kind != "dense" and not bound.isdisjoint(use.axes) for use in group])
            left.append(pattern.search.best(_einsum(pattern, group, kept, is_held)))
    return left
