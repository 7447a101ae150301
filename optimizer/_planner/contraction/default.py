"""The `default` scheduler: a heuristic after Finch's, which reads no counts.

Operands are taken in written order, and a step is cut as soon as some index can be summed. Sizes are
read only to avoid an array with a slot for each coordinate of an enormous axis.
"""

from collections.abc import Iterator, Sequence

from optimizer._errors import PlanError
from optimizer._formats.levels import Levels, dense_levels, sparse_levels
from optimizer._logical.query import Indices, members
from optimizer._plan.matmul import as_matmul
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.schedule import Assembly
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.choices import sparse_assembly
from optimizer._planner.contraction.conversion_cost import reading
from optimizer._planner.contraction.problem import Choice, Node, Problem, Reading

# Stands in for the entries that this scheduler does not look at, where an axis must be judged affordable.
_ASSUMED_ENTRIES = 1 << 21


def default_choices(problem: Problem) -> list[Choice]:
    if problem.request.groups is not None:
        nodes, choices = list(problem.leaves), []
        for group in problem.request.groups:
            choices.append(_step(Candidate(problem, [nodes[tensor] for tensor in group])))
            nodes.append(choices[-1].result)
        return choices
    return list(_in_written_order(problem))


def _in_written_order(problem: Problem) -> Iterator[Choice]:
    waiting = list(problem.leaves)
    pending: list[Node] = []
    while waiting:
        pending.append(waiting.pop(0))
        candidate = Candidate(problem, pending)
        sums = candidate.kept != candidate.mask
        if sums and (masks := [node for node in waiting if node.depth and node.mask == candidate.kept != 0]):
            waiting = [node for node in waiting if node not in masks]
            candidate = Candidate(problem, pending + masks)
        # Dense pairs are not held back for fusion, since as pairs they reach BLAS.
        if sums or not waiting or (len(pending) == 2 and not candidate.sparse):
            choice = _step(candidate)
            pending = [choice.result]
            yield choice


def _step(candidate: Candidate) -> Choice:
    problem, inputs = candidate.problem, candidate.inputs
    if len(inputs) == 2 and not candidate.sparse and problem.semiring.is_linear:
        output = as_matmul(inputs[0].order, inputs[1].order, members(candidate.kept), problem.query.sizes).output
        loops = (*output, *members(candidate.mask & ~candidate.kept))
        readings = tuple(Reading(node.order, node.levels) for node in inputs)
        result = candidate.result(readings, loops, output, dense_levels(len(output)), "dense")
        return Choice(0.0, inputs, readings, loops, "matmul", "dense", result)

    loops = default_loops(candidate)
    if len(loops) > MOST_LOOPS:
        raise PlanError(f"the written order needs a step over more than {MOST_LOOPS} indices, which is the limit")
    readings = tuple(reading(problem, node, _concordant(node, loops)) for node in inputs)
    output, levels, assembly = _output(candidate, loops, readings)
    return Choice(
        0.0, inputs, readings, loops, "loops", assembly, candidate.result(readings, loops, output, levels, assembly)
    )


def default_loops(candidate: Candidate) -> Indices:
    """Agree with as many sparse inputs' storage orders as possible, earlier inputs first. Dense indices follow."""
    outside: dict[int, set[int]] = {index: set() for index in members(candidate.mask)}
    for node in sorted(candidate.inputs, key=lambda node: not node.depth):
        order = node.order[: node.depth] or [x for x in node.order if not candidate.sparse_mask >> x & 1]
        if not any(later in outside[index] for at, index in enumerate(order) for later in order[at + 1 :]):
            for at, index in enumerate(order[1:]):
                before = outside[order[at]] | {order[at]}
                for other, others_outside in outside.items():
                    if other == index or index in others_outside:
                        others_outside |= before
    written = dict.fromkeys(index for node in candidate.inputs for index in node.order)
    waiting = sorted(written, key=lambda index: not candidate.sparse_mask >> index & 1)
    loops: list[int] = []
    while waiting:
        loops.append(next(index for index in waiting if outside[index].issubset(loops)))
        waiting.remove(loops[-1])
    return tuple(loops)


def _concordant(node: Node, loops: Indices) -> Indices:
    if node.depth:
        return (*sorted(node.order[: node.depth], key=loops.index), *node.order[node.depth :])
    return tuple(sorted(node.order, key=loops.index))


def _output(candidate: Candidate, loops: Indices, readings: Sequence[Reading]) -> tuple[Indices, Levels, Assembly]:
    problem = candidate.problem
    kept = tuple(index for index in loops if candidate.kept >> index & 1)
    sparse = tuple(index for index in kept if candidate.sparse_mask >> index & 1)
    tail = tuple(index for index in kept if index not in sparse)
    if candidate.final:
        dense = not problem.sparse_result
    else:
        roomy = len(sparse) == 1 and problem.query.sizes[sparse[0]] <= 8 * _ASSUMED_ENTRIES
        dense = roomy and not problem.request.strict
    if dense or not sparse:
        return kept, dense_levels(len(kept)), "dense"
    if len(candidate.sparse) == 1:
        for node, own in zip(candidate.inputs, readings, strict=True):
            if own.order[: node.depth] == sparse:
                return sparse + tail, own.levels._replace(tail=len(tail)), "pattern"
    output, assembly = sparse_assembly(loops, sparse, tail, problem.query.sizes, _ASSUMED_ENTRIES)
    depth = len(sparse) if assembly == "append" else len(output)
    return output, sparse_levels(problem.query.sizes[output[0]], depth, _ASSUMED_ENTRIES, len(output) - depth), assembly
