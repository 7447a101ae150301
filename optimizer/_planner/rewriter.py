"""The search among the ways to compute each node, for the one with the least predicted time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from optimizer._logical.nodes import (
    Aggregate,
    Node,
    Use,
    arguments_of,
    in_order,
    with_args,
)
from optimizer._plan.schedule import Guard
from optimizer._planner.costs import Costs
from optimizer._planner.deferring import joined_tables

MOST_NESTING = 40
# Effort is counted in `Costs.effort`. Each node as written gets the first figure, until the program has had the second.
_NODE_BUDGET = 200
_PROGRAM_BUDGET = 400
# Beyond that, a node gets this much for each second that it would take as written, which costs a tenth of that time.
_EFFORT_PER_SECOND = 100
_WORTH_A_SEARCH = 0.005  # seconds
_MOST_EFFORT = 6000


class Way(NamedTuple):
    """A way to compute a node."""

    use: Use
    handicap: float = 1.0  # the factor on its predicted time; with 0 it is taken unpriced
    checked: bool = False  # it equals what was written only in the cells that come out finite
    assumes: tuple[Guard, ...] = ()


class Expansion(NamedTuple):
    """A sum of terms that may cancel, and the sum of their magnitudes, which bounds its rounding error."""

    value: Use
    magnitude: Use

    def renamed(self, labels: Any) -> "Expansion":
        return Expansion(self.value.renamed(labels), self.magnitude.renamed(labels))


Rule = Callable[["Rewriter", Node], Iterator[Way]]


class Rewriter:
    """No rule looks inside the `barriers`. Where there is no choosing by cost, the first of `needed` applies."""

    def __init__(self, rules: Sequence[Rule], needed: Sequence[Rule], costs: Costs, barriers: Collection[Node]) -> None:
        self.add = costs.interner.add
        self.costs = costs
        self.barriers = barriers
        self.as_written = costs.request.rounding == "written"
        self.restrictions: dict[tuple[Use, Use], Use] = {}  # by pattern and factor
        self.sources: dict[Node, Use] = {}  # of each sparse node, the tensor whose pattern it has
        self.expansions: dict[Node, Expansion] = {}  # of the distributed sums that have been chosen
        self.proposed: dict[Node, Expansion] = {}  # of those that have been yielded
        self.expanding = 0  # the distributed sums that the node at hand is a term of
        self._rules = rules
        self._needed = needed
        self._best: dict[Node, Use] = {}
        # What was settled without a search, for want of budget. It is looked at again under the next node's budget.
        self._starved: list[Node] = []
        self._starved_restrictions: list[tuple[Use, Use]] = []
        self._deferred: set[Node] = set()  # they are searched only with what their reader's search leaves over
        self._budget = 0.0
        self._started = 0  # the effort at which the node at hand was taken up
        self._nesting = 0

    @property
    def has_budget(self) -> bool:
        return bool(self._rules) and self.costs.effort <= self._budget and self._nesting < MOST_NESTING

    def rewritten(self, outputs: Sequence[Use]) -> list[Use]:
        start, settled = self.costs.effort, set[Node]()
        nodes = in_order(outputs, needs=arguments_of)
        self._deferred = joined_tables(nodes) - {output.node for output in outputs} if self._rules else set()
        for node in [node for node in nodes if node not in self._deferred]:
            seconds = sum(map(self._seconds_as_written, [node, *(arg.node for arg in arguments_of(node))]))
            self._started, spent = self.costs.effort, self.costs.effort - start
            share = _NODE_BUDGET if spent < _PROGRAM_BUDGET or seconds > _WORTH_A_SEARCH else -1
            self._budget = start + min(spent + share + seconds * _EFFORT_PER_SECOND, _MOST_EFFORT)
            self.best(node.whole)
            settled.update(in_order([node.whole], settled))
            while self._starved:
                if (starved := self._starved.pop()) not in settled:
                    self._best.pop(starved, None)
            while self._starved_restrictions:
                self.restrictions.pop(self._starved_restrictions.pop(), None)
        return [self.best(output) for output in outputs]

    def note_restriction(self, pattern: Use, factor: Use, result: Use) -> None:
        self.restrictions[pattern, factor] = result
        if not self.has_budget:
            self._starved_restrictions.append((pattern, factor))

    def _seconds_as_written(self, node: Node) -> float:
        """A map is only fused into others, so it is not priced: it gets a nanosecond for each cell."""
        if not self._rules or not node.args:
            return 0.0
        written = node if self._defers(node) else self._on_best_arguments(node).node
        if not isinstance(node, Aggregate):
            return 1e-9 * self.costs.entries(written)
        fragment = self.costs.of(written)
        return 0.0 if fragment.refusal else fragment.seconds

    def best(self, use: Use) -> Use:
        """The same tensor, of the same type and kind."""
        node, axes = self.add(use)
        if node not in self._best:
            self._nesting += 1
            self._best[node] = node.whole if self._defers(node) else self._on_best_arguments(node)
            self._best[node] = (
                self._choose(node) if node.args and 0 not in node.sizes else self._on_best_arguments(node)
            )
            self._nesting -= 1
            if self._rules and not self.has_budget:
                self._starved.append(node)
        return self._best[node].renamed(axes)

    def _defers(self, node: Node) -> bool:
        return bool(self._deferred) and any([arg.node in self._deferred for arg in arguments_of(node)])

    def _on_best_arguments(self, node: Node) -> Use:
        args = list(map(self.best, arguments_of(node)))
        if args == list(arguments_of(node)):
            return node.whole
        if arguments_of(node) != list(node.args):
            (product,) = node.args
            args = [
                with_args(product.node, [arg.renamed(axes_by_label(product)) for arg in args]).renamed(product.axes)
            ]
        return self.add(with_args(node, args))

    def _choose(self, node: Node) -> Use:
        if not self.has_budget:
            return next((way.use for rule in self._needed for way in rule(self, node)), self._on_best_arguments(node))
        found = []
        for way in (way for rule in self._rules for way in rule(self, node) if _is_like(way.use.node, node)):
            if not way.handicap:
                return way.use
            found.append(way)
            if self._nesting == 1:  # no more can be gained than this way takes
                worth = _NODE_BUDGET + self.costs.seconds([way.use]) * _EFFORT_PER_SECOND
                self._budget = min(self._budget, self._started + worth)
        written = self._on_best_arguments(node)
        if not found:
            return written
        way = min([*found, Way(written)], key=lambda way: self.costs.seconds([way.use]) * way.handicap)
        use = self.checked(way.use, written) if way.checked else way.use
        self.costs.assumed.update(dict.fromkeys(way.assumes))
        if way.use.node in self.proposed:
            self.expansions[use.node] = self.proposed[way.use.node].renamed(way.use.axes).renamed(axes_by_label(use))
        return use

    def checked(self, use: Use, written: Use) -> Use:
        node = use.node
        if (
            node.dtype.kind not in "fc"
            or node.kind == "filled"
            or not node.args
            or self.costs.request.rounding == "trusted"
        ):
            return use
        return self.add(Use(replace(node, written=written.renamed(axes_by_label(use))), use.axes))


def _is_like(one: Node, other: Node) -> bool:
    return (one.ndim, one.dtype, one.kind) == (other.ndim, other.dtype, other.kind)


def axes_of(node: Node) -> dict[Any, int]:
    return dict(enumerate(node.shape))


def axes_by_label(use: Use) -> dict[Any, int]:
    """Renaming by this takes what is labelled as the use is into its node's own terms."""
    return {label: axis for axis, label in enumerate(use.axes)}
