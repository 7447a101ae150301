"""The steps that would form each node, and their price: an einsum's, or one nest with the maps under it fused in."""

import math
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from optimizer._cache import cached_property
from optimizer._errors import PlanError
from optimizer._formats.levels import dense_levels, sparse_levels
from optimizer._logical.interning import Interner
from optimizer._logical.nodes import (
    Aggregate,
    Input,
    Node,
    Transform,
    Use,
    constant,
    densified,
    factors_of,
    in_order,
    is_constant,
    semiring_of,
)
from optimizer._logical.query import HUGE, Query, cells, letter
from optimizer._logical.semirings import PLUS_TIMES, Semiring
from optimizer._logical.sparsity import split
from optimizer._logical.transforms import order_of
from optimizer._plan.request import Request
from optimizer._plan.schedule import Guard, Step
from optimizer._planner import constants
from optimizer._planner.contraction.planner import best_plans, described, estimator_name
from optimizer._planner.contraction.pricing import Priced, price
from optimizer._planner.contraction.problem import Contraction, Problem
from optimizer._planner.contraction.schedulers import dense_groups
from optimizer._planner.contraction.width import refuse_if_too_wide
from optimizer._planner.expressions import Expression, expression_of
from optimizer._planner.inlining import Inlining
from optimizer._planner.nests import NestPlanner
from optimizer._planner.transforms import transform_step
from optimizer._stats.estimators import Uniform
from optimizer._stats.facts import Facts, facts_of
from optimizer._stats.summary import Summary

# Steps that were chosen earlier, by the einsum and by which of its operands are sparse.
Chosen = Mapping[tuple[Contraction, tuple[bool, ...]], tuple[Step, ...]]


class Fragment(NamedTuple):
    """The steps that form one node. Their tensors are the leaves, then each step's output."""

    contraction: Contraction  # its query has the indices of each leaf, and its output those of the node's axes
    leaves: tuple[Node, ...]
    plans: Sequence[Priced]  # the chosen one, then an einsum's rivals
    expression: Expression | None = None
    casting_seconds: float = 0.0
    refusal: str = ""  # why there is no plan

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.plans[0].steps

    @property
    def is_einsum(self) -> bool:
        return self.expression is None and not (self.plans and self.steps[0].how)

    @property
    def seconds(self) -> float:
        return HUGE if self.refusal else self.plans[0].seconds + self.casting_seconds

    @property
    def order(self) -> tuple[int, ...]:
        """The node's axis at each level."""
        output = self.contraction.query.output
        return tuple(map(output.index, output if self.refusal else self.steps[-1].output))


class Costs:
    def __init__(self, summaries: Sequence[Summary], request: Request, chosen: Chosen | None = None) -> None:
        self.request = request
        self.interner = Interner()
        self.effort = 0  # spent on pricing so far, in contractions of two factors, which take about a millisecond
        self.fragments: dict[Node, Fragment] = {}
        self._inputs = summaries
        self.assumed: dict[Guard, None] = {}  # what the chosen rewrites rely on
        self._chosen = chosen or {}
        self._exported: set[Node] = set()
        self._dense_plans: dict[Hashable, Sequence[Priced]] = {}
        self._summaries: dict[Node, Summary] = {}
        # A cycle of references would keep the operands alive until the collector next runs.
        weakly = weakref.proxy(self)
        self._inlining = Inlining(lambda node: weakly.summary(node).stored)

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self._inputs)

    def of(self, node: Node) -> Fragment:
        if node not in self.fragments:
            # Working upwards keeps the recursion shallow in a long program.
            for under in in_order([node.whole], self.fragments):
                if under is node or (under.args and self._inlining.is_always_formed(under)):
                    self._ensure(under)
        return self.fragments[node]

    def _ensure(self, node: Node) -> None:
        if node not in self.fragments and not _is_operand(node):
            self.fragments[node] = self._fragment(node)

    def formed(self, outputs: Iterable[Use]) -> list[Node]:
        """The nodes that get steps, each after those that it reads."""
        needed = in_order(
            outputs, needs=lambda node: () if _is_operand(node) else [x.whole for x in self.of(node).leaves]
        )
        return [node for node in needed if not _is_operand(node)]

    def seconds(self, outputs: Iterable[Use]) -> float:
        """Of everything that the outputs need, counting a shared node once."""
        return sum(self.fragments[node].seconds for node in self.formed(o for o in outputs if not is_constant(o.node)))

    def export(self, outputs: Sequence[Use]) -> None:
        """A sparse result that nothing reads is built as the caller will get it, without dense blocks."""
        made = {output.node for output in outputs if output.node.kind != "dense" and output.node.args}
        if len(outputs) > 1:
            made -= {leaf for node in self.formed(outputs) for leaf in self.of(node).leaves}
        self._exported |= made
        for node in made.intersection(self.fragments):
            if not self.fragments[node].refusal and self.fragments[node].steps[-1].levels.tail:
                del self.fragments[node]

    def entries(self, node: Node) -> float:
        """Roughly, the values that the node would store."""
        return self._inlining.entries(node)

    def is_kept(self, node: Node) -> bool:
        """Whether it is dense or a `Tensor`."""
        return node.kind == "dense" or (_is_operand(node) and self.summary(node).kept)

    def weight(self, node: Node) -> float:
        """In additions, for one cell of a map and the maps that are fused into it."""
        return self._inlining.weight(node)[1]

    def tree(self, node: Node) -> Sequence[Sequence[int]]:
        """The tensors that each step of an einsum's best plan takes."""
        semiring = semiring_of(node)
        assert semiring is not None
        factors = [self._entering(factor, semiring) for factor in factors_of(node)]
        refuse_if_too_wide(query := _query(node, factors))
        if all([factor.node.kind == "dense" for factor in factors]) and (found := dense_groups(query, self.request)):
            return found
        if (fragment := self._einsum(node, factors, semiring)).refusal:
            raise PlanError(fragment.refusal)
        return [[access.tensor for access in step.inputs] for step in fragment.steps]

    def summary(self, node: Node) -> Summary:
        """Of a node that is computed, only the layout and an estimated count are known."""
        if isinstance(node, Input) and node.source is not None:
            return self._inputs[node.source]
        if node not in self._summaries:
            fragment = self.of(node)
            order, nnz, levels = fragment.order, math.prod(node.shape), dense_levels(node.ndim)
            if node.kind != "dense":
                nnz = min(nnz, 2**62, nnz if fragment.refusal else math.ceil(fragment.steps[-1].estimate.nnz))
                levels = sparse_levels(node.shape[order[0]], node.ndim, nnz)
                if not fragment.refusal and not any([step.padded for step in fragment.steps]):
                    last = fragment.steps[-1].levels
                    levels = last if last.depth and last.tail else levels
            self._summaries[node] = Summary(node.shape, nnz, node.dtype, order, levels)
        return self._summaries[node]

    def _fragment(self, node: Node) -> Fragment:
        if isinstance(node, Transform):
            return self._transform(node)
        options = self._options(node)
        if self.request.scheduler == "default":
            first = next(options)
            return next((fragment for fragment in options if not fragment.refusal), first) if first.refusal else first
        found = list(options)
        if len(found) == 1:
            return found[0]
        return min(
            found, key=lambda fragment: fragment.seconds + self.seconds([leaf.whole for leaf in fragment.leaves])
        )

    def _transform(self, node: Transform) -> Fragment:
        contraction = Contraction(_query(node, node.args), node.dtype, PLUS_TIMES, node.kind != "dense")
        leaves, orders = tuple([arg.node for arg in node.args]), []
        for arg, axes in zip(node.args, contraction.query.inputs, strict=True):
            orders.append(tuple([axes[arg.axes.index(x)] for x in order_of(arg.axes, node.whole.axes, node.how.at)]))
        step = transform_step(contraction, node.how, orders, [self.summary(x).unblocked for x in leaves], self.request)
        return Fragment(contraction, leaves, [step])

    def _options(self, node: Node) -> Iterator[Fragment]:
        """The first suits a scheduler that does not price them."""
        semiring = semiring_of(node) if isinstance(node, Aggregate) else None
        factors = [self._entering(factor, semiring) for factor in factors_of(node)] if semiring else []
        maps = [factor for factor in factors if not self._inlining.is_always_formed(factor.node)]
        spanned = any([len(set(factor.axes)) == len(node.sizes) for factor in maps])
        if any([factor.node.op.condition for factor in factors]):  # it bounds loops, and is never a tensor
            yield from self._nests(node, semiring)
            return
        if semiring and not spanned:
            yield self._einsum(node, factors, semiring)
        if maps or not semiring:
            yield from self._nests(node, semiring)
        if semiring and spanned and (len(factors) > 1 or (node.kind != "dense" and factors[0].node.kind == "dense")):
            yield self._einsum(node, factors, semiring)

    def _entering(self, factor: Use, semiring: Semiring) -> Use:
        """An einsum takes what a factor does not store for the semiring's zero."""
        node = factor.node
        if node.kind == "filled" and not (semiring.zero and node.fill == semiring.zero):
            return self.interner.add(densified(factor))
        return factor

    def _einsum(self, node: Node, factors: Sequence[Use], semiring: Semiring) -> Fragment:
        self.effort += 2 ** min(max(len(factors) - 2, 0), 5)
        contraction = self._contraction(node, factors, semiring)
        leaves = tuple([factor.node for factor in factors])
        summaries, unit = list(map(self.summary, leaves)), constants.current()
        # Casting is the same for every plan of an einsum, but not for every form of a program.
        cast = sum([s.stored for s in set(summaries) if s.dtype != node.dtype and not s.kept])
        fragment = Fragment(contraction, leaves, [], None, cast * (unit.value + node.dtype.itemsize * unit.fresh_byte))
        if steps := self._chosen.get(
            (contraction._replace(blocks=False), tuple([summary.sparse for summary in summaries]))
        ):
            return fragment._replace(plans=[price(Problem(contraction, summaries, self.request, Uniform, unit), steps)])
        try:
            return fragment._replace(plans=self._best_plans(contraction, summaries))
        except PlanError as error:  # raised again if no other form of the program avoids this node
            return fragment._replace(refusal=str(error))

    def _best_plans(self, contraction: Contraction, summaries: Sequence[Summary]) -> Sequence[Priced]:
        """The steps of a large network come in few shapes."""
        if any([summary.sparse or summary.source for summary in summaries]):
            return best_plans(contraction, summaries, self.request)
        key = contraction, *[(s.dtype, s.order, s.nnz, s.kept, summaries.index(s)) for s in summaries]
        if key not in self._dense_plans:
            self._dense_plans[key] = best_plans(contraction, summaries, self.request)
        return self._dense_plans[key]

    def _nests(self, node: Node, semiring: Semiring | None) -> Iterator[Fragment]:
        """With the small maps formed first, and with them inlined, since a loop order may hoist them just as well."""
        root = node.args[0].node if isinstance(node, Aggregate) else node
        if isinstance(node, Aggregate):
            is_zero = root.kind == "sparse" or semiring is not PLUS_TIMES
            visits_entries = root.kind != "dense" and (node.stored_only or (semiring is not None and is_zero))
        else:
            visits_entries = node.kind != "dense"
        visits = (
            cells(root.shape)
            if not visits_entries
            else self._inlining.entries(root)
            if root is not node
            else self._inlining.of_map(node)
        )
        tests = partial(self._inlining.is_formed, visits=visits), self._inlining.is_always_formed
        for expression in dict.fromkeys([expression_of(node, visits_entries, test, self._fill_of) for test in tests]):
            yield self._nest(node, semiring, expression, visits_entries)

    def _nest(self, node: Node, semiring: Semiring | None, expression: Expression, visits_entries: bool) -> Fragment:
        self.effort += 1
        contraction = self._contraction(node, expression.leaves, semiring or PLUS_TIMES)
        fragment = Fragment(contraction, tuple([leaf.node for leaf in expression.leaves]), [], expression)
        if node.kind != "dense" and not visits_entries and 0 not in node.sizes:
            return fragment._replace(refusal="the program has an aggregate whose unstored cells cannot be counted")
        try:
            return fragment._replace(plans=[self._nest_planner(node, fragment).best()])
        except PlanError as error:
            return fragment._replace(refusal=str(error))

    def _contraction(self, node: Node, leaves: Sequence[Use], semiring: Semiring) -> Contraction:
        is_sparse = node.kind != "dense"
        return Contraction(
            _query(node, leaves), node.dtype, semiring, is_sparse, is_sparse and node not in self._exported
        )

    def _nest_planner(self, node: Node, fragment: Fragment) -> NestPlanner:
        assert fragment.expression is not None
        is_extreme = isinstance(node, Aggregate) and semiring_of(node) is None
        aggregate = node.op.aggregate if is_extreme else fragment.contraction.semiring.name
        summaries = list(map(self.summary, fragment.leaves))
        return NestPlanner(fragment.contraction, aggregate, fragment.expression, summaries, self.request)

    def _fill_of(self, node: Node) -> Use:
        found = split(node.whole) if node.fill is None else None
        if found is not None:
            return self.interner.add(found.background)
        # Only a tensor without cells, or one that has no plan, lacks a fill value.
        return constant(node.fill or 0, node.dtype)

    def described(self, node: Node, fragment: Fragment, fresh: bool) -> Fragment:
        """It with bounds. Unless it is `fresh`, it was made for other statistics and is priced again."""
        summaries = list(map(self.summary, fragment.leaves))
        plans = fragment.plans
        if isinstance(node, Transform):
            plans = self._transform(node).plans
        elif fragment.expression is None:
            plans = described(fragment.contraction, summaries, self.request, plans, fresh)
        elif not fresh:
            plans = [self._nest_planner(node, fragment).priced(fragment.steps[0].loops)]
        if not fragment.is_einsum or any([x.kind != "dense" and not _is_operand(x) for x in fragment.leaves]):
            # The count of a computed tensor is an estimate, so only its bound can give one.
            steps = tuple([self._bounded(step, fragment) for step in plans[0].steps])
            plans = [plans[0]._replace(steps=steps), *plans[1:]]
        return fragment._replace(plans=plans)

    def _bounded(self, step: Step, fragment: Fragment) -> Step:
        query = fragment.contraction.query
        bound = cells(query.shape(step.output))
        if step.how and step.gives == "sparse":
            made = [x for x in fragment.leaves if not _is_operand(x)]
            given = sum([self.summary(x).stored for x in fragment.leaves if x not in made])
            bound = min(
                bound,
                given
                + sum([cells(x.shape) if x.kind == "dense" else self.of(x).steps[-1].estimate.nnz_bound for x in made]),
            )
        elif step.expression and step.gives == "sparse":
            reached: dict[str, list[float]] = {"drives": [], "unites": [], "probes": []}
            for access, leaf in zip(step.inputs, fragment.leaves, strict=True):
                if access.levels.depth:
                    own = self.summary(leaf).nnz if _is_operand(leaf) else self.of(leaf).steps[-1].estimate.nnz_bound
                    reached[access.role].append(own * cells(query.shape(set(step.output) - set(access.axes))))
            bound = min([bound, *reached["drives"], *[sum(reached["unites"])] * bool(reached["unites"])])
        return step.bounded(bound)

    def estimator(self, nodes: Iterable[Node]) -> str:
        """The most refined one that priced any of them."""
        einsums = [self.fragments[node] for node in nodes if self.fragments[node].is_einsum]
        names = [estimator_name(list(map(self.summary, fragment.leaves)), self.request) for fragment in einsums]
        return next((name for name in names if name != "uniform"), "uniform")


def _is_operand(node: Node) -> bool:
    return isinstance(node, Input) and node.source is not None


def _query(node: Node, leaves: Sequence[Use]) -> Query:
    """The indices are numbered by first appearance."""
    order = list(dict.fromkeys([*(index for leaf in leaves for index in leaf.axes), *range(len(node.sizes))]))
    numbers = {index: number for number, index in enumerate(order)}
    return Query(
        tuple([leaf.renamed(numbers).axes for leaf in leaves]),
        node.whole.renamed(numbers).axes,
        tuple([node.sizes[index] for index in order]),
        tuple([node.labels[index] if node.labels else letter(index) for index in order]),
    )
