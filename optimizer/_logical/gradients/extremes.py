"""Which cells an aggregate has selected."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from optimizer._logical.gradients.cells import BOOL, Cell
from optimizer._logical.nodes import How, Use, constant, folded, mapped, masked, over_stored, sizes_of, stored
from optimizer._logical.operators import ADD, MULTIPLY, OPERATORS, OTHERWISE, Operator
from optimizer._logical.transforms import POSITION, entries_and_fill, transformed


def _marks(op: Operator, entries: Use, label: Any, only_first: bool) -> Use:
    sizes = sizes_of([entries])
    rows = {other: size for other, size in sizes.items() if other != label}
    how = How(f"is_{op.aggregate}", len(rows), (int(only_first),))
    return transformed(how, [entries], [[label]], rows | {label: sizes[label]}, BOOL)


def _all(marks: Sequence[Use]) -> Use:
    return reduce(lambda left, right: mapped(MULTIPLY, [left, right]), marks, *[constant(True)] * (not marks))


def first_extreme(op: Operator, use: Use, over: Sequence[Any]) -> Use:
    """Whether a cell is the one entry that is taken for the extreme over these labels."""
    marks = []
    use = use if use.node.kind != "filled" else masked(use, use)
    for label in reversed(over):
        marks.append(_marks(op, use, label, True))
        kept = tuple([other for other in use.axes if other != label])
        is_dense = use.node.kind == "dense"
        use = folded(op, use, [label]) if is_dense else over_stored(op, use, kept, use.node.dtype, "sparse")
    return _all(marks)


def every_extreme(op: Operator, use: Use, over: Sequence[Any]) -> Use:
    """Whether a cell, stored or not, equals the extreme over these labels."""
    marks = []
    for label in reversed(over):
        marks.append(_ties(op, use, label))
        use = folded(op, use, [label])
    return _all(marks)


def _ties(op: Operator, use: Use, label: Any) -> Use:
    (entries, fill), dtype = entries_and_fill(use), use.node.dtype
    marks = _marks(op, entries, label, False)
    if entries.node.kind == "dense":
        return marks
    kept = tuple([other for other in use.axes if other != label])
    kind: Any = "dense" if folded(op, use, [label]).node.kind == "dense" else "sparse"
    counts = over_stored(ADD, stored(entries, POSITION), kept, POSITION, kind)
    best, behind = (Cell(x, dtype) for x in (over_stored(op, entries, kept, dtype, kind), fill or constant(0, dtype)))
    higher, lower = (best, behind) if op is OPERATORS["maximum"] else (behind, best)
    count = Cell(counts, POSITION)
    is_full = count >= min(sizes_of([use])[label], 2**62)
    entries_win, fill_wins = is_full | (higher >= lower), ~is_full & ((count == 0) | (lower >= higher))
    return mapped(OTHERWISE, [masked(entries, _all([marks, entries_win.use])), fill_wins.use], BOOL)
