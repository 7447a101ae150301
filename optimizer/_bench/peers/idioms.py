"""Recognising the einsums that have an idiom in a matrix library, however their indices are named or transposed."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.task import Path, Task


class Chain(NamedTuple):
    """A product of matrices, with perhaps a vector at either end."""

    factors: list[Any]


class Cycle(NamedTuple):
    """`sum((left @ ...) * (right @ ...))`, the trace of a product. `right` is None where it equals `left`."""

    left: list[Any]
    right: list[Any] | None
    masked: "Masked | None" = None  # for three matrices, the masked product that has the same sum


class Masked(NamedTuple):
    """`mask * (left @ right.T)`, and then `@ values` for attention."""

    mask: Any
    left: Any
    right: Any
    values: Any = None


class Mttkrp(NamedTuple):
    """The output's mode comes first in `tensor`, and `factors` belong to the others."""

    tensor: Any
    factors: list[np.ndarray]


def recognise(task: Task) -> Chain | Cycle | Masked | Mttkrp | None:
    if task.idiom is not None:
        return task.idiom
    if task.is_dense or len(task.terms) < 2 or any(len(set(term)) < len(term) or not term for term in task.terms):
        return None
    if any(len(term) > 2 for term in task.terms):
        return _mttkrp(task)
    return _chain(task) or _cycle(task) or _masked(task)


def multiply_chain(factors: list[Any], path: Path | None, product: Callable[[Any, Any], Any]) -> Any:
    """From left to right, unless a path is given."""
    live = list(enumerate(factors))
    for pair in path or ():
        (place, left), (_, right) = sorted((live[position] for position in pair), key=lambda item: item[0])
        live = [item for position, item in enumerate(live) if position not in pair] + [(place, product(left, right))]
    result, *rest = (factor for _, factor in sorted(live, key=lambda item: item[0]))
    for factor in rest:
        result = product(result, factor)
    return result


def _row_major(array: Any) -> Any:
    if sp.issparse(array):
        return array.tocsr() if array.ndim == 2 else array.toarray()
    return np.ascontiguousarray(array)


def _transposed(matrix: Any) -> Any:
    """A symmetric matrix stays the same object, since a user who knows that would convert it only once."""
    turned = matrix.T.tocsr()
    return matrix if turned.shape == matrix.shape and not (turned != matrix).nnz else turned


def _walk(task: Task, start: str) -> tuple[list[Any], str] | None:
    """The operands in written order, each turned to begin where the last one ended, and the index left at the end."""
    factors, at = [], start
    for number, (term, array) in enumerate(zip(task.terms, task.arrays, strict=True)):
        if at not in term or (not at and (number or len(term) > 1)):
            return None
        factors.append(_row_major(array if term.startswith(at) else array.T))
        at = term.replace(at, "")
    return factors, at


def _chain(task: Task) -> Chain | None:
    labels = "".join(task.terms) + task.output
    start = task.output[:1] if len(task.terms[0]) == 2 else ""
    if all(labels.count(x) == 2 for x in labels) and (walk := _walk(task, start)) and start + walk[1] == task.output:
        return Chain(walk[0])
    return None


def _cycle(task: Task) -> Cycle | None:
    labels, (first, second, *_) = "".join(task.terms), task.terms
    if task.output or any(labels.count(x) != 2 for x in labels) or not all(map(sp.issparse, task.arrays)):
        return None
    start = next((x for x in first if x not in second), first[0])
    if not (walk := _walk(task, start)) or walk[1] != start:
        return None
    half = (len(walk[0]) + 1) // 2
    left, right = walk[0][:half], list(map(_transposed, reversed(walk[0][half:])))
    equal = len(left) == len(right) and all(
        a.shape == b.shape and not (a != b).nnz for a, b in zip(left, right, strict=True)
    )
    masked = Masked(right[0], left[0], _transposed(left[1])) if len(walk[0]) == 3 else None
    return Cycle(left, None if equal else right, masked)


def _masked(task: Task) -> Masked | None:
    if len(task.terms) not in (3, 4) or any(len(term) != 2 for term in (*task.terms, task.output)):
        return None
    labels = sorted(set("".join(task.terms)))
    for order in itertools.permutations(range(len(task.terms))):
        for i, j, k, *rest in itertools.permutations(labels) if len(labels) == len(order) else ():
            wanted = [i + j, i + k, j + k, *(j + x for x in rest)]
            pairs = [(task.terms[n], task.arrays[n], term) for n, term in zip(order, wanted, strict=True)]
            fits = task.output == i + (rest or [j])[0] and all(set(term) == set(want) for term, _, want in pairs)
            if fits and sp.issparse(pairs[0][1]) and sp.issparse(pairs[1][1]) == sp.issparse(pairs[2][1]):
                return Masked(*(_row_major(array if term == want else array.T) for term, array, want in pairs))
    return None


def _mttkrp(task: Task) -> Mttkrp | None:
    operands = sorted(zip(task.terms, task.arrays, strict=True), key=lambda operand: -len(operand[0]))
    (modes, tensor), *matrices = operands
    if len(task.output) != 2 or not sp.issparse(tensor) or any(sp.issparse(array) for _, array in matrices):
        return None
    mode, rank = task.output[0], task.output[1]
    others = [term.replace(rank, "") for term, _ in matrices]
    if rank in modes or sorted([mode, *others]) != sorted(modes) or any(rank not in term for term, _ in matrices):
        return None
    tensor = tensor.transpose([modes.index(index) for index in (mode, *others)])
    tensor.sum_duplicates()
    return Mttkrp(tensor, [_row_major(array if term[1] == rank else array.T) for term, array in matrices])
