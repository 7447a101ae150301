"""Regression over a star join, without forming the joined table.

Each key matrix has one 1 in each row, which picks a row of its feature table. A table has all the columns of the
joined table, and is zero in those of the other tables, so that the join is a sum of products.
"""

from typing import Any

import numpy as np
import scipy.sparse

import optimizer


def predictions_and_gram(keys: list[Any], tables: list[np.ndarray], weights: np.ndarray) -> list[Any]:
    parts = [optimizer.lazy(key) @ table for key, table in zip(keys, tables, strict=True)]
    joined = sum(parts[1:], parts[0])
    return [joined @ weights, joined.T @ joined]


def problem(rows: int, table_rows: list[int], features: int) -> tuple[list[Any], list[np.ndarray], np.ndarray]:
    rng = np.random.default_rng(0)
    keys, tables = [], []
    for number, size in enumerate(table_rows):
        picks = rng.integers(size, size=rows)
        keys.append(scipy.sparse.csr_array((np.ones(rows), picks, np.arange(rows + 1)), shape=(rows, size)))
        tables.append(np.zeros((size, features * len(table_rows))))
        tables[-1][:, number * features : (number + 1) * features] = rng.normal(size=(size, features))
    return keys, tables, rng.normal(size=features * len(table_rows))


if __name__ == "__main__":
    keys, tables, weights = problem(rows=50_000, table_rows=[1000, 200, 50], features=20)
    outputs = predictions_and_gram(keys, tables, weights)
    print(optimizer.plan(outputs))
    predictions, gram = optimizer.compute(outputs)
    joined = sum(key @ table for key, table in zip(keys, tables, strict=True))
    np.testing.assert_allclose(predictions, joined @ weights, atol=1e-9)
    np.testing.assert_allclose(gram, joined.T @ joined, atol=1e-6)
