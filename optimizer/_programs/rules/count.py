"""A map of a sparse tensor and a vector has one value on a row's unstored cells, so a sum can count those."""

import math
from collections.abc import Iterator

import numpy as np

from optimizer._programs.nodes import (
    CAST,
    Node,
    Use,
    absorbing,
    cast,
    constant,
    contracted,
    fill_of,
    folded,
    mapped,
    masked,
)
from optimizer._programs.rewriting import Rewriter, Way, guarded
from optimizer._programs.rules.restrict import restricted_to

_MOST_BACKGROUND_DEPTH = 8


def count_unstored(search: Rewriter, node: Node) -> Iterator[Way]:
    if (node.op, node.name) != ("fold", "sum") or search.careful:
        return
    whole, patterns = node.args[0], set[Use]()
    background = _background(search, whole, patterns, 0)
    along = [index for index in range(node.ndim, len(node.sizes)) if index not in background.axes]
    if len(patterns) != 1 or not along or whole in patterns:
        return
    pattern, dtype, counter = search.best(patterns.pop()), node.dtype, np.dtype(np.int64)
    cells = math.prod(node.sizes[index] for index in along)
    stored = restricted_to(search, pattern, whole, 0)
    if len(pattern.axes) < len(whole.axes) or stored.node.op != "mask" or cells >= 2**63:
        return
    kept = tuple(index for index in pattern.axes if index not in along)
    ones = search.add(masked(pattern, CAST, [search.add(constant(counter.type(1)))], counter))
    counts = search.add(contracted([ones], kept, counter, kind="dense"))
    missing = search.add(mapped("subtract", [search.add(constant(counter.type(cells))), counts]))
    unstored = mapped("multiply", [search.add(cast(use, dtype)) for use in (search.best(background), missing)])
    rows = mapped("add", [search.add(contracted([stored], kept, dtype, kind="dense")), search.add(unstored)])
    total = folded("sum", guarded(search.add(rows), True), [index for index in kept if index >= node.ndim], dtype)
    yield search.add(total), 1.0


def _background(search: Rewriter, use: Use, patterns: set[Use], depth: int) -> Use:
    """A dense map's value wherever the sparse tensors beneath it, which go into `patterns`, store nothing."""
    node = use.node
    if node.kind != "dense":
        patterns.add(use)
        return search.add(fill_of(search.best(use)))
    if node.op != "map" or node.ndim < 2 or depth > _MOST_BACKGROUND_DEPTH or absorbing(node.name, node.args):
        return use
    args = [_background(search, arg.renamed(use.axes), patterns, depth + 1) for arg in node.args]
    return search.add(mapped(node.name, args, node.dtype))
