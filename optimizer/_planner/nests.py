"""The loop order, layouts and estimates of a nest that evaluates an expression.

Its loops are those of a product of the tensors that drive it, so the einsum's cost model prices them. A union stands
in that product as one tensor. The operators and the lookups are charged on top.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optimizer._errors import PlanError
from optimizer._formats.levels import Levels, dense_levels, sparse_levels
from optimizer._logical.listing import name_of
from optimizer._logical.operators import MULTIPLY
from optimizer._logical.query import HUGE, Indices, cells, mask_of
from optimizer._logical.semirings import PLUS_TIMES, working_dtype
from optimizer._plan.expression import comparisons, cost_of, depths_of, is_compilable, read_under
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.request import Request
from optimizer._plan.schedule import Access, Assembly, Estimate, Step
from optimizer._plan.temporaries import is_pairwise
from optimizer._planner import constants
from optimizer._planner.contraction.bands import with_bands
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.choices import crowding_seconds, entries_of, fits_slots, sparse_assembly
from optimizer._planner.contraction.conversion_cost import export_seconds, reading
from optimizer._planner.contraction.default import default_loops
from optimizer._planner.contraction.loop_order import loop_orders
from optimizer._planner.contraction.nest_cost import NestCost, stored_bytes
from optimizer._planner.contraction.planner import estimator_name
from optimizer._planner.contraction.pricing import Priced
from optimizer._planner.contraction.problem import Contraction, Node, Problem, Reading
from optimizer._planner.expressions import Expression
from optimizer._stats.estimators import ESTIMATORS, Sampled, Uniform
from optimizer._stats.estimators.base import Estimator
from optimizer._stats.summary import SKEWLESS_ENTRIES, Summary

_ORDERS, _BEAM = 3, 4
_SAMPLING_SECONDS = 0.04  # as for an einsum's deep join
# An addition takes this many times as long in a scalar loop as for one cell of a vector.
_SCALAR_SLOWDOWN = 4
# In the reference executor, a term is a call of NumPy.
_TERM_SECONDS = 3e-6


class NestPlanner:
    """`whole` has the indices of each leaf, and `aggregate` is a semiring's name or one of the `FOLDS`."""

    def __init__(
        self, whole: Contraction, aggregate: str, expression: Expression, summaries: Sequence[Summary], request: Request
    ) -> None:
        self._whole, self._aggregate, self._expression, self._request = whole, aggregate, expression, request
        query, roles = whole.query, expression.roles
        # A condition is a matter of entries, so it does not look into dense blocks.
        self._summaries = summaries = [
            summary if role == "drives" and expression.when is None else summary.unblocked
            for summary, role in zip(summaries, roles, strict=True)
        ]
        if len(query.sizes) > MOST_LOOPS:
            raise PlanError(f"the program needs a step over more than {MOST_LOOPS} indices, which is the limit")
        self._tested = mask_of(
            tuple([x for n in read_under(expression.terms, expression.when) for x in query.inputs[n]])
        )
        self._widest = max([working_dtype(np.dtype(term.dtype)) for term in expression.terms], key=lambda t: t.itemsize)
        self._drivers = [number for number, role in enumerate(roles) if role == "drives"]
        self._others = [number for number, role in enumerate(roles) if role != "drives"]
        tensors = [(query.inputs[number], summaries[number]) for number in self._drivers]
        if united := [number for number, role in enumerate(roles) if role == "unites"]:
            tensors.append(self._union(united))
        for index in sorted(set(range(len(query.sizes))).difference(*(axes for axes, _ in tensors))):
            size = query.sizes[index]
            tensors.append(((index,), Summary((size,), size, self._widest, (0,), dense_levels(1))))
        # Conditions make a nest of what would be an einsum, whose joins the uniform estimator can badly underrate.
        is_join = self._tested and len([summary for _, summary in tensors if summary.sparse]) > 1
        self._estimators = ESTIMATORS[estimator_name([s for _, s in tensors], request) if is_join else "uniform"]
        self._tensors, self._united = tensors, united
        self._take(self._estimators[0])
        lookups = [(query.inputs[number], summaries[number]) for number in self._others]
        self._lookups = self._problem_of(lookups, Uniform).leaves if lookups else ()

    def _take(self, estimator: type[Estimator]) -> None:
        self._problem = problem = self._problem_of(self._tensors, estimator)
        axes, expression = self._whole.query.inputs, self._expression
        compared = comparisons(expression.terms, expression.when).values()
        problem.conditions = [(name, axes[left][0], axes[right][0]) for name, left, right in compared]
        if isinstance(problem.estimator, Sampled):
            problem.estimator.allow(_SAMPLING_SECONDS)
        if self._united:  # it is never built, and its members' conversions are priced on their own
            self._problem.leaves[len(self._drivers)].weight = 0.0
        self._candidate = Candidate(self._problem, self._problem.leaves, self._problem.output_mask)

    def _problem_of(self, tensors: Sequence[tuple[Indices, Summary]], estimator: type[Estimator]) -> Problem:
        query = replace(self._whole.query, inputs=tuple([axes for axes, _ in tensors]))
        contraction = Contraction(query, self._widest, PLUS_TIMES, self._whole.sparse, self._whole.blocks)
        # A strict request reads no dense vector as a sparse one, which only a product may do.
        request = self._request._replace(strict=True)
        return Problem(contraction, [summary for _, summary in tensors], request, estimator, constants.current())

    def _union(self, members: Sequence[int]) -> tuple[Indices, Summary]:
        """Its patterns are taken to be independent, and its layout is that of the largest."""
        query, summaries = self._whole.query, self._summaries
        ranked = sorted(members, key=lambda number: (-len(query.inputs[number]), -summaries[number].nnz))
        axes = tuple(dict.fromkeys([query.inputs[n][axis] for n in ranked for axis in summaries[n].order]))
        share = 0.0
        for number in members:
            own = summaries[number].nnz / (cells(summaries[number].shape) or 1)
            share += own - share * own
        shape = query.shape(axes)
        nnz = math.ceil(cells(shape) * share)
        return axes, Summary(shape, nnz, self._widest, tuple(range(len(axes))), sparse_levels(shape[0], len(axes), nnz))

    def best(self) -> Priced:
        if self._request.scheduler == "default":
            return self.priced(default_loops(self._candidate))
        orders = loop_orders(self._candidate, _ORDERS, _BEAM)
        orders.append((*self._whole.query.output, *[x for x in orders[0] if x not in self._whole.query.output]))
        if self._others:  # the search does not see what they cost
            orders.append(default_loops(self._candidate))
        best = min(map(self.priced, dict.fromkeys(orders)), key=lambda priced: priced.seconds)
        if (
            self._estimators[1] is self._estimators[0]
            or sum([s.nnz for _, s in self._tensors if s.sparse]) < SKEWLESS_ENTRIES
        ):
            return best
        self._take(self._estimators[1])
        return self.priced(best.steps[0].loops)

    def priced(self, loops: Indices) -> Priced:
        problem, candidate, expression, query = self._problem, self._candidate, self._expression, self._whole.query
        nest = NestCost(candidate, loops)
        readings = dict(zip(self._drivers, nest.readings, strict=False))
        converting = nest.conversion_seconds
        for number, node in zip(self._others, self._lookups, strict=True):
            readings[number] = self._look_up(nest, node, expression.roles[number] == "unites")
            converting += readings[number].seconds * node.weight
        nest.vectorised &= not self._tested
        flops = self._charge_operators(nest)
        output, levels, assembly = self._output(nest)
        result = candidate.result(nest.readings, loops, output, levels, assembly)
        size = stored_bytes(working_dtype(self._whole.dtype).itemsize, result)
        reference = self._reference_seconds(nest)
        seconds = nest.seconds(result, assembly) if loops and is_compilable(expression.terms) else reference
        nnz = 0.0 if 0 in query.shape(output) else result.stored
        estimate = Estimate(
            nnz, 0.0, result.stored, size, flops, seconds, converting, nest.compile_seconds(), reference
        )
        inputs = [Access(n, axes, *readings[n][:3], expression.roles[n]) for n, axes in enumerate(query.inputs)]
        step = Step(
            *(tuple(inputs), loops, output, levels, "loops", assembly, estimate),
            dtype=name_of(self._whole.dtype),
            semiring=self._aggregate,
            gives="sparse" if self._whole.sparse else "dense",
            expression=expression.terms,
            when=expression.when,
        )
        if is_pairwise(step, query.sizes):
            step = replace(step, estimate=replace(estimate, seconds=(seconds := self._in_tiles(flops, size))))
        elif not self._others and is_compilable(expression.terms):
            step, shared = with_bands(step, nest)
            seconds = step.estimate.seconds + shared
        aftermath = crowding_seconds(problem, size) + export_seconds(problem, result, result.stored)
        return Priced((step,), seconds + converting + aftermath + 1e-6 * (output != query.output))

    def _in_tiles(self, flops: float, size: float) -> float:
        """Every operand is then in a register or the innermost cache."""
        unit, terms = self._problem.constants, self._expression.terms
        dearness = (1 + sum(map(cost_of, terms))) / (1 + sum([cost_of(term) > 0 for term in terms]))
        serial = flops * dearness * unit.lane * self._widest.itemsize / 8 + size * unit.fresh_byte
        return unit.step + unit.on_threads(serial, self._request.threads)

    def _look_up(self, nest: NestCost, node: Node, united: bool) -> Reading:
        """A cursor follows a loop that no fibre drives, if the levels are in loop order. Otherwise it is a search."""
        problem, unit = self._problem, self._problem.constants
        concordant = tuple(sorted(node.order, key=nest.depth_of.__getitem__))
        visits = nest.iterations[nest.depth_of[concordant[-1]] + 1]
        searching = visits * unit.search * (1 + math.log2(1 + node.stored / problem.cells[1 << node.order[0]]))
        driven = any(other.sparse_mask >> concordant[-1] & 1 for other in problem.leaves[: len(self._drivers)])
        following = searching if driven else visits * (unit.search if united else unit.probe)
        converted = reading(problem, node, concordant)
        if united or following + converted.seconds * node.weight <= searching:
            nest.serial += following
            nest.vectorised &= concordant[-1] != nest.loops[-1]
            return converted
        nest.serial += searching
        nest.vectorised &= concordant[-1] != nest.loops[-1]
        return reading(problem, node, node.order)

    def _charge_operators(self, nest: NestCost) -> float:
        """Each is applied in the shallowest loop that binds it. Returns the flops."""
        terms, query, unit = self._expression.terms, self._whole.query, self._problem.constants
        bound_at = [max([nest.depth_of[index] for index in axes], default=-1) for axes in query.inputs]
        flops = nest.tuples[-1] * (len(query.output) < len(query.sizes))
        for term, depth in zip(terms, depths_of(terms, bound_at), strict=True):
            in_vector = nest.vectorised and depth == len(nest.loops) - 1
            each = unit.lane * 2 * (np.dtype(term.dtype).itemsize / 8 if in_vector else _SCALAR_SLOWDOWN)
            # Reading the factors has been priced with their multiplication.
            reads = [terms[arg].op == "read" for arg in term.args]
            is_product = term.op == MULTIPLY.name and (all(reads) or (any(reads) and term is terms[-1]))
            nest.serial += nest.tuples[depth + 1] * cost_of(term) * each * (not is_product)
            flops += nest.tuples[depth + 1] * (cost_of(term) > 0)
        return 0.0 if 0 in query.sizes else min(flops, HUGE)

    def _output(self, nest: NestCost) -> tuple[Indices, Levels, Assembly]:
        query, candidate = self._whole.query, self._candidate
        kept = tuple([index for index in nest.loops if index in query.output])
        if not self._whole.sparse:
            return kept, dense_levels(len(kept)), "dense"
        held = (
            candidate.sparse_mask
            | self._tested
            | mask_of(tuple([index for node in self._lookups for index in node.order]))
        )
        sparse = tuple([index for index in kept if held >> index & 1 or not self._whole.blocks]) or kept
        tail, entries = tuple([index for index in kept if index not in sparse]), entries_of(candidate)
        if len(candidate.sparse) == 1 and self._expression.when is None and "unites" not in self._expression.roles:
            for order, levels, *_ in nest.readings:
                if levels.depth and order[: levels.depth] == sparse:
                    return sparse + tail, levels._replace(tail=len(tail)), "pattern"
        is_appended = nest.loops[: len(sparse)] == sparse
        if tail and (is_appended or fits_slots(nest.loops, sparse, query.sizes, nest.tuples[-1])):
            levels = sparse_levels(query.sizes[sparse[0]], len(sparse), entries, len(tail))
            return sparse + tail, levels, "append" if is_appended else "workspace"
        output, assembly = sparse_assembly(nest.loops, kept, (), query.sizes, nest.tuples[-1])
        return output, sparse_levels(query.sizes[output[0]], len(output), entries), assembly

    def _reference_seconds(self, nest: NestCost) -> float:
        unit, terms = self._problem.constants, self._expression.terms
        sparse = len(self._candidate.sparse) + len(self._others) + bool(self._tested)
        held = (
            self._candidate.sparse_mask
            | self._tested
            | sum({1 << index for node in self._lookups for index in node.order})
        )
        joined = max(
            [n for index, n in zip(nest.loops, nest.iterations[1:], strict=True) if held >> index & 1], default=0
        )
        passes = sum([1 + cost_of(term) / _SCALAR_SLOWDOWN for term in terms if term.op != "constant"])
        fixed = unit.reference_step * (0.3 + sparse) + len(terms) * _TERM_SECONDS
        return fixed + joined * unit.reference_tuple * sparse + nest.iterations[-1] * unit.reference_cell * passes
