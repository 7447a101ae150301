"""Each model in two ways. `numpy-formed` builds the joined table. `scipy-factorised` pushes the work into the tables.

Both start from the arrays that einplan gets, and know what it is not told: that `L` lists one 1 for each row, in order.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

# Rows of a hidden layer that stay in the cache.
LAYER_ROWS = 2048


def gathered(tables: Sequence[np.ndarray], keys: Sequence[np.ndarray]) -> np.ndarray:
    total = tables[0].take(keys[0], axis=0)
    for table, key in zip(tables[1:], keys[1:], strict=True):
        total += table.take(key, axis=0)
    return total


def own_columns(table: Any) -> slice:
    return slice(table.indices.min(), table.indices.max() + 1)


def formed(tables: Sequence[Any], keys: Sequence[np.ndarray]) -> np.ndarray:
    """Only a table's own columns are gathered, a block of rows at a time."""
    X = np.zeros((len(keys[0]), tables[0].shape[1]))
    for table, key in zip(tables, keys, strict=True):
        own = table[:, (columns := own_columns(table))].toarray()
        for start in range(0, len(X), LAYER_ROWS):
            X[start : start + LAYER_ROWS, columns] += own.take(key[start : start + LAYER_ROWS], axis=0)
    return X


def upper_layers(first: Callable[[slice], np.ndarray], rows: int, V: np.ndarray, w: np.ndarray) -> np.ndarray:
    scores = np.empty(rows)
    for start in range(0, rows, LAYER_ROWS):
        hidden = first(block := slice(start, start + LAYER_ROWS))
        hidden = np.maximum(hidden, 0, out=hidden) @ V
        scores[block] = np.maximum(hidden, 0, out=hidden) @ w
    return expit(scores, out=scores)


def star_linear_numpy_formed(L: Any, *rest: Any) -> np.ndarray:
    return formed(rest[:4], L.coords[1:]) @ rest[4]


def star_logistic_numpy_formed(*operands: Any) -> np.ndarray:
    return expit(star_linear_numpy_formed(*operands))


def star_covariance_numpy_formed(L: Any, *tables: Any) -> np.ndarray:
    return (X := formed(tables, L.coords[1:])).T @ X


def star_network_numpy_formed(L: Any, *rest: Any) -> np.ndarray:
    X = formed(rest[:4], L.coords[1:])
    return upper_layers(lambda rows: X[rows] @ rest[4], len(X), *rest[5:])


def star_linear_scipy_factorised(L: Any, *rest: Any) -> np.ndarray:
    return gathered([table @ rest[4] for table in rest[:4]], L.coords[1:])


def star_logistic_scipy_factorised(*operands: Any) -> np.ndarray:
    return expit(star_linear_scipy_factorised(*operands))


def star_covariance_scipy_factorised(L: Any, *tables: Any) -> np.ndarray:
    """A table meets itself through its rows' counts, and another through the counts of their pairs of rows."""
    keys, G = L.coords[1:], np.zeros((tables[0].shape[1],) * 2)
    for table, key in zip(tables, keys, strict=True):
        G += (table.T @ (sp.diags_array(np.bincount(key, minlength=table.shape[0]), dtype=float) @ table)).toarray()
    for pair in combinations(range(len(tables)), 2):
        small, large = sorted(pair, key=lambda number: tables[number].shape[0])
        counts = sp.coo_array((L.data, (keys[large], keys[small])), (tables[large].shape[0], tables[small].shape[0]))
        columns = own_columns(tables[small])
        block = tables[large].T @ (counts @ tables[small][:, columns].toarray())
        G[:, columns] += block
        G[columns] += block.T
    return G


def star_network_scipy_factorised(L: Any, *rest: Any) -> np.ndarray:
    tables = [table @ rest[4] for table in rest[:4]]
    return upper_layers(lambda rows: gathered(tables, [key[rows] for key in L.coords[1:]]), L.nnz, *rest[5:])


def joined_pairs(L: Any) -> Any:
    """The pairs of line items that have one part, as a CSR matrix."""
    parts = L.coords[2]
    return sp.csr_array((L.data, (parts, L.coords[0])), (L.shape[2], L.nnz))[parts]


def on_pairs(J: Any, values: np.ndarray) -> Any:
    return sp.csr_array((values, J.indices, J.indptr), J.shape)


def self_formed(L: Any, S: Any, P: Any) -> tuple[Any, np.ndarray]:
    (_, suppliers, parts), J = L.coords, joined_pairs(L)
    lengths = np.diff(J.indptr)
    return J, formed([S, S, P], [suppliers.repeat(lengths), suppliers.take(J.indices), parts.repeat(lengths)])


def self_linear_numpy_formed(L: Any, S: Any, P: Any, w: np.ndarray) -> Any:
    J, X = self_formed(L, S, P)
    return on_pairs(J, X @ w)


def self_logistic_numpy_formed(L: Any, S: Any, P: Any, w: np.ndarray) -> Any:
    J, X = self_formed(L, S, P)
    return on_pairs(J, expit(X @ w))


def self_covariance_numpy_formed(L: Any, S: Any, P: Any) -> np.ndarray:
    return (X := self_formed(L, S, P)[1]).T @ X


def self_network_numpy_formed(L: Any, S: Any, P: Any, U: np.ndarray, V: np.ndarray, w: np.ndarray) -> Any:
    J, X = self_formed(L, S, P)
    return on_pairs(J, upper_layers(lambda rows: X[rows] @ U, len(X), V, w))


def sides(L: Any, S: Any, P: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a line item adds as the first of a pair, and as the second."""
    second = (S @ weights).take(L.coords[1], axis=0)
    return second + (P @ weights).take(L.coords[2], axis=0), second


def self_linear_scipy_factorised(L: Any, S: Any, P: Any, w: np.ndarray) -> Any:
    J, (first, second) = joined_pairs(L), sides(L, S, P, w)
    values = first.repeat(np.diff(J.indptr))
    values += second.take(J.indices)
    return on_pairs(J, values)


def self_logistic_scipy_factorised(*operands: Any) -> Any:
    scores = self_linear_scipy_factorised(*operands)
    expit(scores.data, out=scores.data)
    return scores


def self_covariance_scipy_factorised(L: Any, S: Any, P: Any) -> np.ndarray:
    """A part with n line items has n² pairs, and each item is in n of them on either side."""
    _, suppliers, parts = L.coords
    n = np.bincount(parts, minlength=P.shape[0]).astype(float)
    own = S[:, (columns := own_columns(S))].toarray()
    sums = sp.coo_array((L.data, (parts, suppliers)), (P.shape[0], S.shape[0])) @ own
    G = (P.T @ (sp.diags_array(n * n) @ P)).toarray()
    weights = np.bincount(suppliers, n.take(parts), S.shape[0])
    G[columns, columns] += 2 * (own.T * weights) @ own + 2 * sums.T @ sums
    block = 2 * (P.T @ (sums * n[:, None]))
    G[:, columns] += block
    G[columns] += block.T
    return G


def self_network_scipy_factorised(L: Any, S: Any, P: Any, U: np.ndarray, V: np.ndarray, w: np.ndarray) -> Any:
    J, tables = joined_pairs(L), sides(L, S, P, U)
    firsts = L.coords[0].repeat(np.diff(J.indptr))
    return on_pairs(J, upper_layers(lambda rows: gathered(tables, [firsts[rows], J.indices[rows]]), J.nnz, V, w))
