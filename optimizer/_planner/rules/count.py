"""Counting, and not visiting, the cells where sparse tensors store nothing and a map has fewer indices."""

import math
from collections.abc import Iterator

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Kind,
    Map,
    Node,
    Use,
    cast,
    constant,
    folded,
    like,
    mapped,
    masked,
    over_stored,
    semiring_of,
    stored,
    whole_number,
)
from optimizer._logical.operators import ADD, MULTIPLY, OTHERWISE, SUBTRACT, UFUNCS, WHERE, identity_of
from optimizer._logical.query import cells
from optimizer._logical.sparsity import Split, split
from optimizer._planner.rewriter import Rewriter, Way, axes_of
from optimizer._planner.rules.restrict import restricted_to

_COUNTER = np.dtype(np.int64)
# Functions that cost more additions than this are not worth applying to every cell.
_DEAR = 10


def count_unstored(search: Rewriter, node: Node) -> Iterator[Way]:
    if found := _countable(search, node):
        # Only this form tells a reader what the unstored cells hold.
        yield Way(_counted(search, node, found), 0.0 if node.kind == "filled" and node.fill is None else 1.0)


def count_entries_only(search: Rewriter, node: Node) -> Iterator[Way]:
    """An aggregate of a tensor that is not dense takes time in proportion to the entries, whatever the scheduler."""
    if isinstance(node, Aggregate) and node.args[0].node.kind != "dense":
        yield from count_unstored(search, node)


def split_background(search: Rewriter, node: Node) -> Iterator[Way]:
    """A dear function of a dense result is applied to the entries and to the background alone."""
    if not isinstance(node, Map) or node.kind != "dense" or node.op.cost < _DEAR:
        return
    found = split(node.whole)
    if found and found.support and len(found.background.axes) < node.ndim:
        entries = search.add(masked(search.best(found.support), restricted_to(search, found.support, node.whole)))
        yield Way(search.add(like(node, mapped(OTHERWISE, [entries, search.best(found.background)], node.dtype))))


def _countable(search: Rewriter, node: Node) -> Split | None:
    if not isinstance(node, Aggregate) or node.stored_only or not (node.op.idempotent or node.op is ADD):
        return None
    whole = node.args[0]
    if semiring_of(node) and (whole.node.kind == "sparse" or node.op is not ADD):
        return None
    if whole.node.kind == "dense" != node.kind:  # it only lists the nonzeros of a dense tensor
        return None
    found = split(whole) or split(search.best(whole))
    if found is None or found.support is None:
        return None
    counted = set(range(node.ndim, len(node.sizes))).difference(found.background.axes)
    return found if counted or node.kind != "dense" else None


def _counted(search: Rewriter, node: Node, found: Split) -> Use:
    assert found.support is not None
    whole, op, dtype, kept = node.args[0], node.op, node.dtype, node.whole.axes
    support, background = search.best(found.support), search.best(found.background)
    along = [index for index in range(node.ndim, len(node.sizes)) if index not in background.axes]
    entries = (
        search.best(whole) if whole.node.kind == "sparse" else masked(support, restricted_to(search, support, whole))
    )
    totals = over_stored(op, search.add(entries), kept, dtype, "dense" if node.kind == "dense" else "sparse")
    identity = constant(identity_of(op, dtype), dtype)
    if node.kind != "dense":
        totals = mapped(OTHERWISE, [search.add(totals), identity], dtype)

    rows = tuple(dict.fromkeys([index for index in support.axes if index not in along]))
    roomy = cells([node.sizes[index] for index in rows]) <= cells(node.shape) + cells(background.node.shape)
    kind: Kind = "dense" if roomy and node.kind == "dense" else "sparse"
    counts = search.add(over_stored(ADD, stored(support, _COUNTER), rows, _COUNTER, kind))
    length = math.prod([node.sizes[index] for index in set(along) & set(support.axes)])
    unstored = cast(background, dtype)
    if not op.idempotent and dtype.kind != "b":
        # Half-precision counts would overflow before the sum does.
        wide = dtype if dtype.kind in "iu" else np.result_type(dtype, np.float64)
        missing = mapped(SUBTRACT, [constant(whole_number(length, wide)), cast(counts, wide)])
        unstored = mapped(MULTIPLY, [cast(unstored, wide), missing])
        if (repeats := math.prod([node.sizes[index] for index in along]) // length) > 1:
            unstored = mapped(MULTIPLY, [unstored, constant(whole_number(repeats, wide))])
    some = mapped(UFUNCS["less"], [counts, constant(min(length, 2**62), _COUNTER)])
    rest = search.add(mapped(WHERE, [some, cast(unstored, dtype), identity], dtype))
    if later := [index for index in rest.axes if index >= node.ndim]:
        rest = search.best(folded(op, rest, later, dtype))
    return search.add(like(node, mapped(op, [totals, rest], dtype, axes_of(node))))
