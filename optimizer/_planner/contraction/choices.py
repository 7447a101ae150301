"""The ways to do one step: for each layout of its output, the cheapest kernel, loop order and conversions."""

import math
from collections.abc import Hashable, Iterator, Sequence

from optimizer._formats.levels import Levels, dense_levels, is_addressable, sparse_levels
from optimizer._logical.query import Indices, members
from optimizer._plan.matmul import suits_tblis
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.schedule import Assembly, Kernel
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.conversion_cost import export_seconds
from optimizer._planner.contraction.loop_order import loop_orders
from optimizer._planner.contraction.matmul_cost import matmul_cost
from optimizer._planner.contraction.nest_cost import NestCost, stored_bytes
from optimizer._planner.contraction.problem import CALLS_PER_COMPILE, Choice, Node, Problem, Reading

# A dense pair with more indices than this goes to matmul without trying loop nests.
_MOST_DENSE_LOOPS = 4
_CROWDING = 20
# A dense output is not priced once clearing it alone costs this many times the best way found.
_HOPELESS = 10
# Fused sums multiply the estimates' errors, and leave no point at which to plan again. Each further one adds this.
_RISK = 0.08


class Chooser:
    """Prices groups of nodes, and remembers the answers."""

    def __init__(self, problem: Problem, orders: int = 3, beam: int = 4) -> None:
        self.problem = problem
        self.orders = orders
        self.beam = beam
        self._choices: dict[tuple[Node, ...], list[Choice]] = {}
        self._nodes: dict[Hashable, Node] = {}

    def choices(self, group: tuple[Node, ...]) -> list[Choice]:
        """Cheapest first."""
        found = self._choices.get(group)
        if found is None:
            best: dict[Hashable, Choice] = {}
            for choice in sorted(self._enumerate(Candidate(self.problem, group)), key=lambda c: c.seconds - c.spared):
                result = choice.result
                layout = result.leaves, result.order, result.levels, result.ordered, choice.assembly == "pattern"
                if layout not in best:
                    # Equal layouts become one node, so that searches that reach it by two routes merge.
                    merged = self._nodes.setdefault((layout, result.signature), result)
                    best[layout] = choice if merged is result else choice._replace(result=merged)
            found = self._choices[group] = list(best.values())
        return found

    def _enumerate(self, candidate: Candidate) -> Iterator[Choice]:
        problem, inputs = self.problem, candidate.inputs
        loops = candidate.mask.bit_count()
        if len(inputs) == 2 and not candidate.sparse and problem.semiring.is_linear:
            yield from self._matmuls(candidate)
            if loops > _MOST_DENSE_LOOPS + 2 * (not problem.uses_blas) or (
                problem.uses_blas and _is_product(candidate)
            ):
                return
        if loops > MOST_LOOPS:
            return
        beam = self.beam if loops <= 12 else 1
        risk = 1 + _RISK * max((candidate.sparse_mask & ~candidate.kept).bit_count() - 1, 0) * (len(inputs) > 2)
        cheapest = math.inf
        dense_floor = problem.cells[candidate.kept] * problem.dtype.itemsize * problem.constants.fresh_byte
        for order in loop_orders(candidate, min(self.orders, beam), beam):
            nest = NestCost(candidate, order)
            fixed = nest.conversion_seconds + nest.compile_seconds() / CALLS_PER_COMPILE
            for output, levels, assembly in reversed(list(_outputs(candidate, order, nest.readings))):
                if assembly == "dense" and dense_floor > _HOPELESS * cheapest:
                    continue
                result = candidate.result(nest.readings, order, output, levels, assembly)
                seconds = nest.seconds(result, assembly) * risk + fixed + self._aftermath(candidate, result)
                if result.signature is not None:
                    result.saving = nest.saving(result, assembly)
                spared = 0.0
                if assembly == "dense" and order == inputs[0].order and candidate.is_row_power:
                    size = stored_bytes(problem.dtype.itemsize, inputs[0])
                    seconds, spared = (
                        self._aftermath(candidate, result),
                        inputs[0].saving + crowding_seconds(problem, size),
                    )
                problem.work += 3
                cheapest = min(cheapest, abs(seconds - spared))
                yield Choice(seconds, inputs, nest.readings, order, "loops", assembly, result, nest, spared)

    def _matmuls(self, candidate: Candidate) -> Iterator[Choice]:
        for inputs in (candidate.inputs, candidate.inputs[::-1]):
            cost = matmul_cost(self.problem, inputs[0], inputs[1], candidate.kept)
            readings = tuple([Reading(node.order, node.levels) for node in candidate.inputs])
            loops = (*cost.output, *members(candidate.mask & ~candidate.kept))
            result = candidate.result(readings, loops, cost.output, dense_levels(len(cost.output)), "dense")
            kernel: Kernel = "matmul"
            seconds = cost.seconds + crowding_seconds(self.problem, cost.copied_bytes)
            if cost.tblis_seconds < seconds and suits_tblis(
                inputs[0].order, inputs[1].order, cost.output, self.problem.dtype
            ):
                kernel, seconds = "tblis", cost.tblis_seconds
            seconds += self._aftermath(candidate, result)
            if inputs is not candidate.inputs:
                readings = readings[::-1]
            yield Choice(seconds, inputs, readings, loops, kernel, "dense", result, cost)

    def _aftermath(self, candidate: Candidate, result: Node) -> float:
        problem = self.problem
        seconds = crowding_seconds(problem, stored_bytes(problem.dtype.itemsize, result))
        if candidate.final:
            seconds += export_seconds(problem, result, entries_of(candidate) if problem.sparse_result else 0.0)
            # Other things being equal, the result's memory order is the one that was written.
            seconds += 1e-6 * (result.order != problem.query.output)
        else:
            seconds += problem.constants.handover
        return seconds


def crowding_seconds(problem: Problem, size: float) -> float:
    return max(size - problem.request.roomy_bytes, 0.0) * problem.constants.fresh_byte * _CROWDING


def entries_of(candidate: Candidate) -> float:
    relation, cells = candidate.aggregate, candidate.problem.cells
    return cells[candidate.kept] if relation is None else relation.nnz * cells[candidate.kept & ~relation.mask]


def _is_product(candidate: Candidate) -> bool:
    """Whether a dense pair is a plain matrix product, which BLAS does best."""
    left, right = candidate.inputs
    return bool(left.mask & right.mask) and not left.mask & right.mask & candidate.kept


def _outputs(
    candidate: Candidate, loops: Indices, readings: Sequence[Reading]
) -> Iterator[tuple[Indices, Levels, Assembly]]:
    problem = candidate.problem
    kept = tuple([index for index in loops if candidate.kept >> index & 1])
    sparse = tuple([index for index in kept if candidate.sparse_mask >> index & 1])
    dense_result = candidate.final and not problem.sparse_result
    if not sparse or candidate.final or not problem.request.strict:
        yield kept, dense_levels(len(kept)), "dense"
        if dense_result and kept != problem.query.output:
            yield problem.query.output, dense_levels(len(kept)), "dense"
    if not sparse or dense_result:
        return

    tail = tuple([index for index in kept if index not in sparse])
    # A pattern's values start as zeros, which only the entries that the other inputs match replace.
    exact = len(candidate.sparse) == 1
    if exact or not (problem.request.strict and not candidate.final):
        for node, reading in zip(candidate.inputs, readings, strict=True):
            if reading.order[: node.depth] == sparse:
                yield sparse + tail, reading.levels._replace(tail=len(tail)), "pattern"
                if exact:
                    return
                break
    entries = entries_of(candidate)
    output, assembly = sparse_assembly(loops, sparse, tail, problem.query.sizes, candidate.tuples(candidate.mask))
    if assembly == "hash" and tail and fits_slots(loops, sparse, problem.query.sizes, candidate.tuples(candidate.mask)):
        yield sparse + tail, sparse_levels(problem.query.sizes[sparse[0]], len(sparse), entries, len(tail)), "workspace"
        return
    depth = len(sparse) if assembly == "append" else len(output)
    yield output, sparse_levels(problem.query.sizes[output[0]], depth, entries, len(output) - depth), assembly


def fits_slots(loops: Indices, sparse: Indices, sizes: Sequence[int], work: float) -> bool:
    """Whether rows of entries with dense blocks can be collected in a workspace."""
    return len(sparse) > 1 and loops[: len(sparse) - 1] == sparse[:-1] and is_addressable(sizes[sparse[-1]], 8 * work)


def sparse_assembly(
    loops: Indices, sparse: Indices, tail: Indices, sizes: Sequence[int], work: float
) -> tuple[Indices, Assembly]:
    """The output's level order, and the best way to build it that the loop order allows."""
    if loops[: len(sparse)] == sparse:
        return sparse + tail, "append"
    kept = tuple([index for index in loops if index in sparse or index in tail])
    if loops[: len(kept) - 1] == kept[:-1] and is_addressable(sizes[kept[-1]], 8 * work):
        return kept, "workspace"
    return kept, "hash"
