"""Least squares on a joined table that is never formed.

`L` has a 1 for each sale, at its shop and its product. `S` and `P` hold the shops' and the products' features, each in
columns of their own.
"""

import numpy as np
import scipy.sparse

import optimizer

JOIN = "let X[i,j] = sum[s,p] L[i,s,p] * (S[s,j] + P[p,j])\n"
NORMAL_EQUATIONS = JOIN + "G[j,k] = sum[i] X[i,j] * X[i,k]; b[j] = sum[i] X[i,j] * y[i]"
PREDICTIONS = JOIN + "y[i] = sum[j] X[i,j] * w[j]"

if __name__ == "__main__":
    rng, sales, shops, products = np.random.default_rng(0), 200_000, 100, 2000
    keys = np.arange(sales), rng.integers(shops, size=sales), rng.integers(products, size=sales)
    tables = {
        "L": scipy.sparse.coo_array((np.ones(sales), keys), (sales, shops, products)),
        "S": np.hstack([rng.normal(size=(shops, 10)), np.zeros((shops, 30))]),
        "P": np.hstack([np.zeros((products, 10)), rng.normal(size=(products, 30))]),
    }
    truth = rng.normal(size=40)
    print(optimizer.plan(PREDICTIONS, tables | {"w": truth}))
    takings = optimizer.einsum(PREDICTIONS, tables | {"w": truth}) + rng.normal(size=sales)

    weights = np.linalg.solve(*optimizer.einsum(NORMAL_EQUATIONS, tables | {"y": takings}))
    np.testing.assert_allclose(weights, truth, atol=0.02)
