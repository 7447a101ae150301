"""The search among the ways to compute each node, for the one with the least predicted time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from optimizer._programs.costs import Costs
from optimizer._programs.interning import Interner
from optimizer._programs.nodes import Node, Use, in_order

MOST_NESTING = 40
# Effort is counted in `Costs.effort`. Each node as written gets the first figure, until the program has had the second.
_NODE_BUDGET = 200
_PROGRAM_BUDGET = 400
# Beyond that, a node gets this much for each second that it would take as written, which costs a tenth of that time.
_EFFORT_PER_SECOND = 100
_WORTH_A_SEARCH = 0.005  # seconds
_MOST_EFFORT = 6000

# A way to compute a node, and the factor on its predicted time.
Way = tuple[Use, float]
Rule = Callable[["Rewriter", Node], Iterator[Way]]


class Rewriter:
    """`barriers` are computed as tensors of their own. A `careful` one keeps the meaning of inf and NaN."""

    def __init__(
        self, rules: Sequence[Rule], interner: Interner, costs: Costs, barriers: Collection[Node], careful: bool
    ) -> None:
        self.add = interner.add
        self.costs = costs
        self.barriers = barriers
        self.careful = careful
        self.restrictions: dict[tuple[Use, Use], Use] = {}  # by pattern and factor
        self._rules = rules
        self._interner = interner
        self._best: dict[Node, Use] = {}
        self._budget = 0.0
        self._nesting = 0

    @property
    def has_budget(self) -> bool:
        return self.costs.effort <= self._budget

    def rewritten(self, outputs: Sequence[Use]) -> list[Use]:
        start = self.costs.effort
        for node in in_order(outputs):
            seconds = sum(self.costs.of(part).seconds for part, _ in (node.whole, *node.args))
            spent = self.costs.effort - start
            share = _NODE_BUDGET if spent < _PROGRAM_BUDGET or seconds > _WORTH_A_SEARCH else -1
            self._budget = start + min(spent + share + seconds * _EFFORT_PER_SECOND, _MOST_EFFORT)
            self.best(node.whole)
        return [self.best(output) for output in outputs]

    def best(self, use: Use) -> Use:
        """The same tensor, of the same type and kind."""
        node, axes = self.add(use)
        if node not in self._best:
            self._nesting += 1
            written = self._interner.rebuilt(node, {arg: self.best(arg.whole) for arg, _ in node.args})
            self._best[node] = written
            if node.args and 0 not in node.sizes and self._nesting < MOST_NESTING:
                self._best[node] = self._choose(node, written)
            self._nesting -= 1
        return self._best[node].renamed(axes)

    def _choose(self, node: Node, written: Use) -> Use:
        ways = (way for rule in self._rules for way in rule(self, node) if way[0].node.kind == node.kind)
        if self.costs.options.scheduler == "default":
            return next(ways, (written, 1.0))[0]
        found = list(ways) if self.has_budget else []
        if not found:
            return written
        return min([*found, (written, 1.0)], key=lambda way: self.costs.seconds(way[:1]) * way[1])[0]


def is_product(node: Node) -> bool:
    return node.op == "contract" or (node.op, node.name) in (("map", "multiply"), ("fold", "sum"))


def semiring_of(node: Node) -> str:
    return node.name if node.op == "contract" else "plus_times"


def axes_of(node: Node) -> dict[Any, int]:
    return dict(enumerate(node.shape))


def guarded(use: Use, needed: bool) -> Use:
    use.node.guarded |= needed and use.node.dtype.kind in "fc" and semiring_of(use.node) == "plus_times"
    return use
