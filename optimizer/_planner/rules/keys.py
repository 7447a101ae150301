"""Using a key. If a tensor has one entry in each row, a sum along a row has one term, as a join on a key has one match.

So sums that meet on the key become one, and their product is not a product of sums at all. That is what lets a Gram
matrix of a joined table be computed on the tables (Schleich, Olteanu and Ciucanu, SIGMOD 2016).
"""

from collections.abc import Iterator, Sequence
from typing import Any

from optimizer._logical.nodes import Aggregate, Input, Node, Use, contracted, semiring_of, sizes_of
from optimizer._logical.query import cells
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._plan.schedule import Guard
from optimizer._planner.rewriter import Rewriter, Way
from optimizer._planner.rules.flatten import flattened
from optimizer._stats.summary import SKEWLESS_ENTRIES

# Rows can only repeat each other, and so be worth counting first, if they have at most so many cells for each of them.
_CELLS_PER_ROW = 1000


def merge_on_keys(search: Rewriter, node: Node) -> Iterator[Way]:
    if not isinstance(node, Aggregate) or semiring_of(node) is not PLUS_TIMES or node.kind == "filled":
        return
    flat, outer = flattened(search, node, nested=True), len(node.sizes)
    keyed = [x for x in flat.factors if _is_keyed(search, x) and x.axes[0] < outer] if len(flat.sums) > 1 else []
    inner = {index for index in sizes_of(flat.factors) if index >= outer}
    if not keyed or not inner <= {index for factor in keyed for index in factor.axes[1:]}:
        return
    labels = _merged(keyed, sizes_of(flat.factors), outer)
    if len(set(labels.values())) == len(labels):
        return
    factors = [factor.renamed(labels) for factor in flat.factors]
    for key in dict.fromkeys([factor.renamed(labels) for factor in keyed]):
        others = [factor for factor in factors if factor != key]
        is_private = key.axes[0] >= node.ndim and key.axes[0] not in sizes_of(others)
        is_private = is_private and len(set(key.axes)) == len(key.axes)
        if is_private and cells(key.node.shape[1:]) <= _CELLS_PER_ROW * search.costs.entries(key.node):
            counts = contracted([key] * factors.count(key), key.axes[1:], node.dtype, sparse=True)
            factors = [*others, search.add(counts)]
    use = search.best(contracted(factors, node.whole.axes, node.dtype, sparse=node.kind != "dense"))
    sources = {factor.node.source for factor in keyed if isinstance(factor.node, Input)}
    yield Way(use, assumes=(Guard("keyed", tuple(sorted(sources))),))


def _is_keyed(search: Rewriter, factor: Use) -> bool:
    if not isinstance(factor.node, Input) or factor.node.kind != "sparse" or len(set(factor.axes)) < len(factor.axes):
        return False
    summary = search.costs.summary(factor.node)
    return summary.nnz > SKEWLESS_ENTRIES and summary.keyed


def _merged(keyed: Sequence[Use], indices: dict[Any, int], outer: int) -> dict[Any, Any]:
    """Each index's new label. Two reads of one row have the same coordinates."""
    labels = {index: index for index in indices}
    firsts: dict[tuple[Node, int], Use] = {}
    for factor in keyed:
        for pair in zip(factor.axes, firsts.setdefault((factor.node, factor.axes[0]), factor).axes, strict=True):
            kept, gone = sorted(map(labels.__getitem__, pair))
            if gone >= outer:
                labels = {index: kept if label == gone else label for index, label in labels.items()}
    return labels
