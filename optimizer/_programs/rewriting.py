"""Other ways to compute each node, of which the one with the least predicted time is kept."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from optimizer._programs.costs import Costs
from optimizer._programs.interning import Interner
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
    in_order,
    mapped,
    masked,
    sizes_of,
    whole_number,
)

_MOST_FACTORS = 16
_MOST_NESTING = 40
_MOST_BACKGROUND_DEPTH = 8
# Effort is counted in `Costs.effort`. Each node as written gets the first figure, until the program has had the second.
_NODE_BUDGET = 200
_PROGRAM_BUDGET = 400
# Beyond that, a node gets this much for each second that it would take as written, which costs a tenth of that time.
_EFFORT_PER_SECOND = 100
_WORTH_A_SEARCH = 0.005  # seconds
_MOST_EFFORT = 6000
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
        self._budget = 0.0
        self._nesting = 0

    def rewritten(self, outputs: Sequence[Use]) -> list[Use]:
        start = self._costs.effort
        for node in in_order(outputs):
            seconds = sum(self._costs.of(part).seconds for part, _ in (node.whole, *node.args))
            spent = self._costs.effort - start
            share = _NODE_BUDGET if spent < _PROGRAM_BUDGET or seconds > _WORTH_A_SEARCH else -1
            self._budget = start + min(spent + share + seconds * _EFFORT_PER_SECOND, _MOST_EFFORT)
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
        if self._costs.effort > self._budget:
            return written
        ways = [way for way in self._ways(node) if way[0].node.kind == node.kind]
        if not ways:
            return written
        return min([*ways, (written, 1.0)], key=lambda way: self._costs.seconds(way[:1]) * way[1])[0]

    def _ways(self, node: Node) -> Iterator[Way]:
        if node.op == "fold" and node.name != "sum":
            yield from self._extremes(node)
        if node.op == "fold" and node.name == "sum" and not self._careful:
            yield from self._counted(node)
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
            yield from self._expansions(node, seen[0])

    def _expansions(self, node: Node, factors: list[Use]) -> Iterator[Way]:
        scalars, arrays = [f for f in factors if not f.axes], [f for f in factors if f.axes]
        if scalars and arrays and node.kind != "filled":
            # Kept inside, a scalar would be repeated in every term, and would keep equal terms from merging.
            if node.kind == "dense":
                total = self._sum(node, arrays, sizes_of(arrays))
            else:
                total = self.best(contracted(arrays, node.whole.axes, node.dtype, kind=node.kind))
            for scalar in scalars:
                pair = [total, self._add(cast(self.best(scalar), node.dtype))]
                total = self._add(mapped("multiply", pair, node.dtype, _axes(node), node.kind == "dense"))
            yield _guard(total, True), 1.0
            return
        for position, factor in enumerate(factors):
            if self._costs.effort <= self._budget and factor.node not in [f.node for f in factors[:position]]:
                yield from self._distributed(node, factor, factors[:position] + factors[position + 1 :])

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
        # How a sum of floats rounds is open anyway, so it may as well be done in a wider type.
        widens = inner.dtype.kind in "fc" and len(inner.sizes) > inner.ndim and outer.dtype.kind in "fc"
        if inner.dtype != outer.dtype and not (widens and np.can_cast(inner.dtype, outer.dtype)):
            # Any other type would wrap around or round on the way, but a conjunction is a product of 0s and 1s.
            return inner.args if (inner.op, inner.name, inner.dtype.kind) == ("map", "multiply", "b") else None
        if _is_product(inner):
            return inner.args
        if inner.op == "map" and inner.name == "negative":
            return [self._add(constant(whole_number(-1, inner.dtype))), *inner.args]
        if inner.op == "map" and inner.name == "divide" and inner.args[0].axes and nested and outer.op != "map":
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

    def _counted(self, node: Node) -> Iterator[Way]:
        """A map of a sparse tensor and a vector has one value on a row's unstored cells, so those are counted."""
        whole, patterns = node.args[0], set[Use]()
        background = self._background(whole, patterns, 0)
        along = [index for index in range(node.ndim, len(node.sizes)) if index not in background.axes]
        if len(patterns) != 1 or not along or whole in patterns:
            return
        pattern, dtype, counter = self.best(patterns.pop()), node.dtype, np.dtype(np.int64)
        cells = math.prod(node.sizes[index] for index in along)
        stored = self._restricted(pattern, whole, 0)
        if len(pattern.axes) < len(whole.axes) or stored.node.op != "mask" or cells >= 2**63:
            return
        kept = tuple(index for index in pattern.axes if index not in along)
        ones = self._add(masked(pattern, CAST, [self._add(constant(counter.type(1)))], counter))
        counts = self._add(contracted([ones], kept, counter, kind="dense"))
        missing = self._add(mapped("subtract", [self._add(constant(counter.type(cells))), counts]))
        unstored = mapped("multiply", [self._add(cast(use, dtype)) for use in (self.best(background), missing)])
        rows = mapped("add", [self._add(contracted([stored], kept, dtype, kind="dense")), self._add(unstored)])
        total = folded("sum", _guard(self._add(rows), True), [index for index in kept if index >= node.ndim], dtype)
        yield self._add(total), 1.0

    def _background(self, use: Use, patterns: set[Use], depth: int) -> Use:
        """A dense map's value wherever the sparse tensors beneath it, which go into `patterns`, store nothing."""
        node = use.node
        if node.kind != "dense":
            patterns.add(use)
            return self._add(fill_of(self.best(use)))
        if node.op != "map" or node.ndim < 2 or depth > _MOST_BACKGROUND_DEPTH or absorbing(node.name, node.args):
            return use
        args = [self._background(arg.renamed(use.axes), patterns, depth + 1) for arg in node.args]
        return self._add(mapped(node.name, args, node.dtype))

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
