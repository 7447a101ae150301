"""The seconds that it takes to bring a tensor into another layout."""

from optimizer._formats.levels import CSR, sparse_levels
from optimizer._logical.query import Indices
from optimizer._planner.contraction.problem import Node, Problem, Reading

_CALL = 25e-6


def reading(problem: Problem, node: Node, order: Indices) -> Reading:
    """Reading the node with its levels in this order, at the full price of any conversion."""
    if (found := node.readings.get(order)) is None:
        found = node.readings[order] = _priced(problem, node, order)
    return found


def _priced(problem: Problem, node: Node, order: Indices) -> Reading:
    constants, depth = problem.constants, node.depth
    if not depth:
        if not order or order[-1] == node.order[-1] or node.stored <= 1:
            return Reading(order, node.levels)
        seconds = node.stored * problem.dtype.itemsize * (constants.copy / 8 + constants.fresh_byte)
        return Reading(order, node.levels, "transpose", _CALL / 5 + seconds)
    if node.forced == "nonzeros":
        return Reading(order, node.levels, "nonzeros", _CALL + problem.cells[node.mask] * constants.entry * 3)
    if node.forced is None and order[:depth] == node.order[:depth]:
        return Reading(order, node.levels)
    entries = node.stored / problem.cells[node.mask & ~node.sparse_mask]
    levels = sparse_levels(problem.query.sizes[order[0]], depth, entries, len(order) - depth)
    if node.forced == "diagonal" and node.summary is not None:
        seconds = node.summary.nnz * constants.transpose
    elif levels == node.levels == CSR:
        rows = problem.cells[1 << order[0]] + problem.cells[1 << order[1]]
        seconds = entries * constants.transpose + rows * constants.emit
    else:
        seconds = entries * constants.sort + (node.stored - entries) * constants.copy
    return Reading(order, levels, node.forced or "transpose", 3 * _CALL + seconds)


def export_seconds(problem: Problem, result: Node, nnz: float) -> float:
    """Turning the last step's output into the array that the caller gets."""
    constants, wanted = problem.constants, problem.query.output
    if not problem.sparse_result:
        if not result.depth:
            return 0.0
        dense_bytes = problem.cells[result.mask] * problem.dtype.itemsize
        return _CALL + dense_bytes * constants.fresh_byte + result.stored * constants.transpose
    if problem.contraction.blocks and 0 < result.depth < len(wanted):
        return 0.0
    seconds = 0.0
    if result.depth < len(wanted):
        seconds += _CALL + result.stored * constants.emit + nnz * constants.transpose * (len(wanted) - 1)
    if len(wanted) != 2:
        return seconds + 2 * _CALL + nnz * len(wanted) * constants.emit
    if result.order != wanted and result.depth:
        seconds += 3 * _CALL + nnz * (constants.transpose if result.levels == CSR else constants.sort)
    return seconds
