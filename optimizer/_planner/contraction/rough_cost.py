"""A quick price for a step whose loops and formats are not chosen yet. It ranks orders for the full model."""

from collections.abc import Hashable
from typing import NamedTuple

from optimizer._formats.levels import Levels, dense_levels
from optimizer._logical.query import members
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.choices import crowding_seconds, entries_of
from optimizer._planner.contraction.problem import CALLS_PER_COMPILE, Node, Problem


class Move(NamedTuple):
    seconds: float
    result: Node  # stands for the output in any layout
    # Moves over the same operands at the same price are very likely one computation, which is then done once.
    likeness: Hashable = None
    spared: float = 0.0  # of the seconds charged for the move before


def rough_move(problem: Problem, group: tuple[Node, ...]) -> Move:
    candidate, constants, cells = Candidate(problem, group), problem.constants, problem.cells
    problem.work += 3 + len(group) // 2
    itemsize = problem.dtype.itemsize
    joined, products = candidate.tuples(candidate.sparse_mask), candidate.tuples(candidate.mask)
    seconds = 0.0
    if candidate.sparse:
        seconds += joined * (constants.entry + constants.probe)
        lookups = _lookups(candidate)
        seconds += lookups * constants.fibre if lookups else _outer_tuples(candidate) * constants.meet
    if candidate.mask != candidate.sparse_mask:
        blas = problem.uses_blas and len(group) == 2 and not candidate.sparse
        seconds += products * (2 * constants.gemm if blas else 1.5 * len(group) * constants.lane) * itemsize / 8
    seconds += sum([min(node.stored, products) for node in group]) * constants.value

    output = members(candidate.kept)
    entries, relation = entries_of(candidate), candidate.aggregate
    size = cells[candidate.kept] * itemsize
    writing = size * (constants.fresh_byte + constants.gemm_byte)
    listing = entries * (constants.emit + (itemsize + 4) * constants.fresh_byte) + constants.step
    if relation is not None and relation.mask and (listing < writing or entries < cells[candidate.kept] / 8):
        order = tuple(sorted(output, key=lambda index: not relation.mask >> index & 1))
        depth = relation.mask.bit_count()
        result = Node(candidate.leaves, order, order, Levels(depth, len(order) - depth), relation, entries)
        writing, size = listing, entries * (itemsize + 4)
    else:
        result = Node(candidate.leaves, output, output, dense_levels(len(output)), None, cells[candidate.kept])
    seconds = (seconds + writing) / problem.request.threads + crowding_seconds(problem, size)
    spared = 0.0
    if _may_be_row_power(candidate):
        seconds, spared = 0.0, group[0].stored * constants.emit / problem.request.threads  # the rows are never listed
    seconds += 0.0 if candidate.final else constants.handover + constants.compile / CALLS_PER_COMPILE
    likeness = None
    if problem.shares_operands:
        likeness = (
            f"{seconds - spared:.9g}",
            tuple(sorted([id(problem.summaries[leaf]) for leaf in members(candidate.leaves)])),
        )
    return Move(constants.step + constants.factor * len(group) + seconds, result, likeness, spared)


def _may_be_row_power(candidate: Candidate) -> bool:
    """Whether it sums a product of intermediates that are made alike, of the same sparse operands."""
    problem, (first, *others) = candidate.problem, candidate.inputs
    if not (problem.shares_operands and others and candidate.kept != first.mask and first.mask.bit_count() > 1):
        return False
    if any([node.summary is not None or node.mask != first.mask for node in candidate.inputs]):
        return False
    recipe = _recipe(problem, first)
    return any(sparse for _, sparse, _ in recipe) and all(_recipe(problem, node) == recipe for node in others)


def _recipe(problem: Problem, node: Node) -> list[tuple[int, bool, list[int]]]:
    """The operands under an intermediate, with -1 for each index that has been summed."""
    recipe = []
    for leaf in members(node.leaves):
        summary = problem.summaries[leaf]
        axes = [index if node.mask >> index & 1 else -1 for index in problem.query.inputs[leaf]]
        recipe.append((id(summary), summary.sparse, sorted(axes) if summary.symmetric else axes))
    return sorted(recipe)


def _lookups(candidate: Candidate) -> float:
    """Of a star join: the rows that its table picks from the others, which takes no intersection."""
    table, *others = sorted(candidate.sparse, key=lambda node: -node.depth)
    seen = table.sparse_mask
    for node in others:
        if table.depth < 3 or not node.levels.dense_root or node.sparse_mask & seen != 1 << node.order[0]:
            return 0.0
        seen |= node.sparse_mask
    return table.stored * len(others)


def _outer_tuples(candidate: Candidate) -> float:
    """The partial tuples that the outer loops see, if each takes the index that yields the fewest."""
    if len(candidate.sparse) < 3 or candidate.sparse_mask.bit_count() < 3:
        return min(node.stored for node in candidate.sparse) / 4
    smallest = min(candidate.sparse, key=lambda node: node.stored)
    prefix = reached = 1 << smallest.order[0]
    total = candidate.tuples(prefix)
    while (candidate.sparse_mask & ~prefix).bit_count() > 1:
        for node in candidate.sparse:
            if node.sparse_mask & prefix:
                reached |= node.sparse_mask
        nearby = members(reached & ~prefix or candidate.sparse_mask & ~prefix)[:4]
        prefix = min([prefix | 1 << index for index in nearby], key=candidate.tuples)
        total += candidate.tuples(prefix)
    return total
