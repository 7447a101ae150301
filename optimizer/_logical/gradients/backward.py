"""The backward pass: from cotangents of some values to those of the variables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence
from typing import Any

import numpy as np

from optimizer._logical.gradients.cells import Cell, Only, conjugate, selected
from optimizer._logical.gradients.cotangents import Term, merged, product, sent
from optimizer._logical.gradients.derivatives import is_inexact
from optimizer._logical.gradients.einsums import Sent, through_einsum
from optimizer._logical.gradients.extremes import every_extreme
from optimizer._logical.gradients.transforms import through_transform
from optimizer._logical.nodes import (
    Aggregate,
    Map,
    Node,
    Transform,
    Use,
    factors_of,
    folded,
    in_order,
    read_as,
    semiring_of,
)
from optimizer._logical.operators import ADD
from optimizer._logical.reach import Reach


def active_nodes(values: Sequence[Use], variables: Collection[Node]) -> dict[Node, None]:
    """Those under the values that change with a variable, each after its arguments."""
    active: dict[Node, None] = {}
    for node in in_order(values):
        if node in variables or (is_inexact(node) and any([arg.node in active for arg in node.args])):
            active[node] = None
    return active


def opened_factors(node: Node, is_closed: Container[Node]) -> list[Use]:
    """An einsum's factors, with the plain products among them opened."""
    factors: list[Use] = []
    waiting = factors_of(node)[::-1]
    while waiting:
        inner, axes = waiting.pop()
        is_product = inner.ndim == len(inner.sizes) and semiring_of(inner) is semiring_of(node)
        if is_product and inner.dtype == node.dtype and inner not in is_closed:
            waiting += [factor.renamed(axes) for factor in factors_of(inner)][::-1]
        else:
            factors.append(Use(inner, axes))
    return factors


def read_twice(values: Sequence[Use]) -> set[Node]:
    readers = Counter([value.node for value in values])
    for node in in_order(values):
        readers.update([arg.node for arg in node.args])
    return {node for node, count in readers.items() if count > 1}


class Backward:
    """The `steps` of a contraction tree are formed, and so are their cotangents. Unless it `is_last`, what it gives
    will be differentiated again.
    """

    def __init__(
        self, seeds: Sequence[tuple[Node, Term]], variables: Collection[Node], steps: Collection[Node], is_last: bool
    ) -> None:
        values = [node.whole for node, _ in seeds]
        self._active = active = active_nodes(values, variables)
        self._steps, self._is_last = steps, is_last
        self._closed = read_twice(values).union(steps)
        self._reach = Reach(active)
        self.terms: dict[Node, list[Term]] = defaultdict(list)
        for node, term in seeds:
            self.terms[node].append(term)
        for node in reversed(active):
            terms = self.terms[node] = merged(self.terms[node])
            for term in terms if node not in variables and 0 not in node.sizes else ():
                for arg, onward in self._through(node, term):
                    self.terms[arg].append(onward._replace(value=product([onward.value], arg.dtype)))

    def _through(self, node: Node, term: Term) -> Sent:
        if isinstance(node, Transform):
            return through_transform(node, term, self._active, self._reach, self._is_last)
        if semiring_of(node):
            factors = opened_factors(node, self._closed) if isinstance(node, Aggregate) else node.args
            return through_einsum(node, term, factors, self._active, node in self._steps)
        return self._through_map(node, term) if isinstance(node, Map) else self._through_fold(node, term)

    def _through_map(self, node: Node, term: Term) -> Sent:
        """A complex cotangent meets the conjugate of the slope, as in PyTorch."""
        names, wider = term.names(node), [arg.node.dtype for arg in node.args if arg.node.dtype.kind == "c"]
        dtype = np.result_type(node.dtype, *wider)
        cells = [Cell(read_as(use, names), dtype) for use in (node.whole, *node.args)]
        sizes = dict(zip(names, node.sizes, strict=True))

        def times(cotangent: Use, slope: Any, conjugated: bool) -> Use:
            if isinstance(slope, Only):
                # The slope is cleared too, for the pass that will have it multiply what the condition has let through.
                cleared = Cell(slope.condition, dtype).where(slope.slope, 0) if slope.is_singular else slope.slope
                return selected(slope.condition, times(cotangent, cleared, conjugated))
            if conjugated:
                slope = slope.conj() if isinstance(slope, Cell) else slope.conjugate()
            return product([cotangent, cells[0].typed(slope)], dtype)

        for arg, slope in zip(node.args, node.op.slopes, strict=False):
            if slope and arg.node in self._active:
                ways = [(term.value, slope(*cells), True)]
                if node.op.conjugate_slope and arg.node.dtype.kind == "c":
                    ways.append((conjugate(term.value), node.op.conjugate_slope(*cells), False))
                for way in [way for way in ways if isinstance(way[1], Cell | Only) or way[1]]:
                    yield arg.node, sent([times(*way)], sizes, arg.renamed(names).axes, dtype)

    def _through_fold(self, node: Node, term: Term) -> Sent:
        """Cells that tie for an extreme share its cotangent equally."""
        (arg,), names, dtype = node.args, term.names(node), node.dtype
        if node.op.idempotent:
            marks = every_extreme(node.op, arg, over := range(node.ndim, len(node.sizes)))
            share = 1 / Cell(folded(ADD, marks, over), dtype)
            factors = [product([term.value, read_as(share.use, names)], dtype), read_as(marks, names)]
        else:
            factors = [term.value, read_as((Cell(arg, dtype) - Cell(node.whole, dtype)).exp().use, names)]
        yield arg.node, sent(factors, {}, arg.renamed(names).axes, dtype)
