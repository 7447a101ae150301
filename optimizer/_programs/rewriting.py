"""Other ways to compute each node, of which the one with the least predicted time is kept."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from optimizer._programs.costs import Costs
from optimizer._programs.interning import Interner
from optimizer._programs.nodes import (
    CAST,
    Node,
    Use,
    absorbing,
    constant,
    contracted,
    fill_of,
    folded,
    in_order,
    mapped,
    masked,
    sizes_of,
    whole_number,
)

_MOST_FACTORS = 16
_MOST_NESTING = 40
# The search's effort, in contractions priced: for each node as written, and for the whole program.
_NODE_BUDGET = 150
_PROGRAM_BUDGET = 1500
# Distributing can cancel digits, so it has to win clearly.
_DISTRIBUTION_HANDICAP = 1.5
_SEMIRINGS = {("min", "add"): "min_plus", ("max", "add"): "max_plus", ("max", "minimum"): "max_min"}
# For each argument, whether the function rises with it or falls.
_MONOTONE = {
    "add": (True, True),
    "subtract": (True, False),
    "maximum": (True, True),
    "minimum": (True, True),
    "negative": (False,),
    "exp": (True,),
}
_OPPOSITE = {"max": "min", "min": "max"}

# A way to compute a node, and the factor on its predicted time.
Way = tuple[Use, float]


class Rewriter:
    """`barriers` are computed as tensors of their own. A `careful` one keeps the meaning of inf and NaN."""

    def __init__(self, interner: Interner, costs: Costs, barriers: Collection[Node], careful: bool) -> None:
        self._add = interner.add
        self._interner = interner
        self._costs = costs
        self._barriers = barriers
        self._careful = careful
        self._best: dict[Node, Use] = {}
        self._restrictions: dict[tuple[Use, Use], Use] = {}
        self._budget = 0
        self._nesting = 0

    def rewritten(self, outputs: Sequence[Use]) -> list[Use]:
        limit = self._costs.planned + _PROGRAM_BUDGET
        for node in in_order(outputs):
            self._budget = min(self._costs.planned + _NODE_BUDGET, limit)
            self.best(node.whole)
        return [self.best(output) for output in outputs]

    def best(self, use: Use) -> Use:
        """The same tensor, of the same type and kind."""
        node, axes = self._add(use)
        if node not in self._best:
            self._nesting += 1
            written = self._interner.rebuilt(node, {arg: self.best(arg.whole) for arg, _ in node.args})
            self._best[node] = written
            if node.args and 0 not in node.sizes and self._nesting < _MOST_NESTING:
                self._best[node] = self._choose(node, written)
            self._nesting -= 1
        return self._best[node].renamed(axes)

    def _choose(self, node: Node, written: Use) -> Use:
        if self._costs.options.scheduler == "default":
            if _is_product(node) and (node.op != "map" or _joins(node)):
                factors = self._factors(node, nested=False)[0]
                if len(factors) > 1 and all(factor.node.kind != "filled" for factor in factors):
                    return self._contraction(node, [self.best(factor) for factor in factors])
            return written
        if self._costs.planned > self._budget:
            return written
        ways = [way for way in self._ways(node) if way[0].node.kind == node.kind]
        if not ways:
            return written
        return min([*ways, (written, 1.0)], key=lambda way: self._costs.seconds(way[:1]) * way[1])[0]

    def _ways(self, node: Node) -> Iterator[Way]:
        if node.op == "fold" and node.name != "sum":
            yield from self._extremes(node)
        if node.op == "map" and (patterns := absorbing(node.name, node.args)):
            args = tuple([self._under(patterns, arg) for arg in node.args])
            yield self._add(mapped(node.name, args, node.dtype, _axes(node))), 1.0
        if not _is_product(node) or (node.kind == "filled" and node.op != "contract"):
            return
        seen: list[list[Use]] = []
        for nested in (False,) if self._careful else (True, False):
            factors, reassociated = self._factors(node, nested)
            patterns = [factor for factor in factors if factor.node.kind == "sparse"]
            if factors in seen or (node.op == "map" and not (patterns and (reassociated or _joins(node)))):
                continue
            seen.append(factors)
            if len(factors) > 1:
                # On a near tie one einsum is better, since its planner sees all of it when it runs.
                yield _guard(self._contraction(node, [self.best(factor) for factor in factors]), reassociated), 0.9
            if patterns and _semiring(node) == "plus_times":
                restricted = [self._under(patterns, factor) for factor in factors]
                yield _guard(self._contraction(node, restricted), reassociated), 1.0
        if not self._careful and node.op != "map" and _semiring(node) == "plus_times":
            for position, factor in enumerate(seen[0]):
                if self._costs.planned <= self._budget and factor.node not in [f.node for f in seen[0][:position]]:
                    yield from self._distributed(node, factor, seen[0][:position] + seen[0][position + 1 :])

    def _factors(self, node: Node, nested: bool) -> tuple[list[Use], bool]:
        """The node as one product, and whether that moved a sum. Without `nested`, inner sums stay factors."""
        factors: list[Use] = []
        waiting = list(node.args[::-1])
        fresh, reassociated, opened = len(node.sizes), False, 0
        while waiting:
            factor = waiting.pop()
            inner = factor.node
            aggregates = len(inner.sizes) > inner.ndim
            parts = None
            if len(factors) + len(waiting) + len(inner.args) <= _MOST_FACTORS and opened < 4 * _MOST_FACTORS:
                parts = self._parts(node, inner, nested) if nested or not aggregates else None
            if parts is None:
                factors.append(factor)
                continue
            labels = [*factor.axes, *range(fresh, fresh := fresh + len(inner.sizes) - inner.ndim)]
            waiting += [part.renamed(labels) for part in parts[::-1]]
            reassociated |= aggregates or inner.name == "divide"
            opened += 1
        return factors, reassociated

    def _parts(self, outer: Node, inner: Node, nested: bool) -> Sequence[Use] | None:
        """The factors of `inner`, if multiplying them in the arithmetic of `outer` gives the same."""
        if inner in self._barriers or _semiring(inner) != _semiring(outer) or 0 in inner.sizes:
            return None
        if inner.dtype != outer.dtype:
            # Any other type would wrap around or round on the way, but a conjunction is a product of 0s and 1s.
            return inner.args if (inner.op, inner.name, inner.dtype.kind) == ("map", "multiply", "b") else None
        if _is_product(inner):
            return inner.args
        if inner.op == "map" and inner.name == "negative":
            return [self._add(constant(whole_number(-1, inner.dtype))), *inner.args]
        if inner.op == "map" and inner.name == "divide" and nested and outer.op != "map":
            one = self._add(constant(inner.dtype.type(1)))
            return [inner.args[0], self._add(mapped("divide", [one, inner.args[1]]))]
        return None

    def _contraction(self, node: Node, factors: Sequence[Use]) -> Use:
        return self._add(contracted(factors, node.whole.axes, node.dtype, _semiring(node), node.kind))

    def _distributed(self, node: Node, factor: Use, rest: list[Use]) -> Iterator[Way]:
        inner, dtype = factor.node, node.dtype
        if inner.op == "map" and inner.name in ("add", "subtract") and inner.dtype == dtype and inner.ndim:
            if inner in self._barriers:
                return
            name, terms = inner.name, [arg.renamed(factor.axes) for arg in inner.args]
        elif inner.kind == "filled" and dtype.kind != "b" and rest:
            # A tensor with the fill value f is f, plus a sparse tensor.
            whole = factor if inner.dtype == dtype else self._add(mapped(CAST, [factor], dtype))
            fill = self._add(fill_of(whole))
            name, terms = "add", [fill, self._add(masked(whole, "subtract", [whole, fill], dtype))]
        else:
            return
        sizes = sizes_of([factor, *rest])
        sums = [self._sum(node, [term, *rest], sizes) for term in terms]
        total = mapped(name, sums, dtype, _axes(node), node.kind == "dense")
        yield _guard(self._add(total), True), _DISTRIBUTION_HANDICAP if rest and dtype.kind in "fc" else 1.0

    def _sum(self, node: Node, factors: list[Use], sizes: dict[Any, int]) -> Use:
        """One term of a distributed sum. A summed index that the term lacks only repeats it."""
        present = sizes_of(factors)
        kept = tuple(index for index in range(node.ndim) if index in present)
        if len(factors) == 1 and len(set(factors[0].axes)) == len(factors[0].axes):
            total = self.best(folded("sum", factors[0], present.keys() - kept, node.dtype))
        else:
            total = self.best(contracted(factors, kept, node.dtype))
        repeats = math.prod(size for index, size in sizes.items() if index >= node.ndim and index not in present)
        if repeats == 1:
            return total
        return self._add(mapped("multiply", [total, self._add(constant(whole_number(repeats, node.dtype)))]))

    def _under(self, patterns: Sequence[Use], factor: Use) -> Use:
        """The factor, but computed only where a sparse one that it multiplies has entries."""
        covering = [p for p in patterns if set(factor.axes) <= set(p.axes) and len(set(p.axes)) == len(p.axes)]
        if not covering or factor.node.kind == "sparse" or not factor.axes:
            return self.best(factor)
        pattern = self.best(min(covering, key=lambda p: self._costs.of(self.best(p).node).nnz))
        restricted = self._restricted(pattern, factor, 0)
        if restricted.node.kind == "filled" and len(set(factor.axes)) == len(factor.axes):
            return self._add(masked(pattern, CAST, [restricted], factor.node.dtype))
        return restricted

    def _restricted(self, pattern: Use, factor: Use, depth: int) -> Use:
        """A tensor that equals `factor` on the pattern's entries."""
        if (pattern, factor) in self._restrictions:
            return self._restrictions[pattern, factor]
        node, result = factor.node, self.best(factor)
        suits = len(factor.axes) == len(set(factor.axes)) > 1 and node not in self._barriers and depth < _MOST_NESTING
        if suits and node.op == "map" and node.kind == "dense" and not absorbing(node.name, node.args):
            args = [self._restricted(pattern, arg.renamed(factor.axes), depth + 1) for arg in node.args]
            result = self._add(masked(pattern, node.name, args, node.dtype))
        elif suits and node.op != "map" and _is_product(node) and _semiring(node) == "plus_times":
            ones = self._add(masked(pattern, CAST, [self._add(constant(node.dtype.type(1)))], node.dtype))
            labels = [*factor.axes, *[("inner", index) for index in range(node.ndim, len(node.sizes))]]
            factors = [ones, *[arg.renamed(labels) for arg in node.args]]
            sampled = self.best(contracted(factors, pattern.axes, node.dtype, kind="sparse"))
            result = min(sampled, result, key=lambda use: self._costs.seconds([use]))
        self._restrictions[pattern, factor] = result
        return result

    def _extremes(self, node: Node) -> Iterator[Way]:
        """max and min move through maps that keep or reverse the order of values, or join them in a semiring."""
        inner, axes = node.args[0]
        if inner.op != "map" or inner in self._barriers or any(arg.node.dtype != node.dtype for arg in inner.args):
            return
        args = [arg.renamed(axes) for arg in inner.args]
        over = [{index for index in arg.axes if index >= node.ndim} for arg in args]
        apart = len(args) == 1 or not over[0] & over[1]
        real = node.dtype.kind == "f"
        if inner.name in ("maximum", "minimum"):
            moves = (inner.name.startswith(node.name) or apart) and node.dtype.kind != "c"
        else:
            # Integers wrap around, which breaks their order, and inf - inf is NaN.
            moves = inner.name in _MONOTONE and real and apart and (len(args) == 1 or not self._careful)
        if moves:
            names = [node.name if rises else _OPPOSITE[node.name] for rises in _MONOTONE[inner.name]]
            parts = [self.best(folded(name, arg, own)) for name, arg, own in zip(names, args, over, strict=True)]
            moved = self._add(mapped(inner.name, parts, node.dtype, _axes(node), node.kind == "dense"))
            yield _guard(moved, inner.name in ("add", "subtract")), 1.0
        semiring = _SEMIRINGS.get((node.name, inner.name))
        if semiring and real and over[0] == over[1] and all(arg.node.kind == "dense" for arg in args):
            yield self._add(contracted([self.best(arg) for arg in args], node.whole.axes, node.dtype, semiring)), 1.0


def _is_product(node: Node) -> bool:
    return node.op == "contract" or (node.op, node.name) in (("map", "multiply"), ("fold", "sum"))


def _joins(node: Node) -> bool:
    """Whether a product has sparse factors, and none of them has all of its indices."""
    patterns = absorbing(node.name, node.args)
    return bool(patterns) and all(len(pattern.axes) < node.ndim for pattern in patterns)


def _semiring(node: Node) -> str:
    return node.name if node.op == "contract" else "plus_times"


def _axes(node: Node) -> dict[Any, int]:
    return dict(enumerate(node.shape))


def _guard(use: Use, needed: bool) -> Use:
    use.node.guarded |= needed and use.node.dtype.kind in "fc" and _semiring(use.node) == "plus_times"
    return use
