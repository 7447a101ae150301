"""Stored plans that hold every transform, guard and derivative still open. No sample is ever written again."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from optimizer import Plan, grad, jacobian, jvp, logsumexp, softmax, top_k
from tests.arrays import densified, random_sparse
from tests.programs.test_joins import MODELS, SELF, self_table, tables, used

SAMPLES = Path(__file__).parent / "samples" / "programs-v2.json"
SPARSE, DENSE = random_sparse((6, 8), 20), np.random.default_rng(0).normal(size=(6, 8))
X = SPARSE.toarray()
WEIGHTS = scipy.special.softmax(DENSE, axis=1)


def transforms(x, d):
    moved = np.concatenate([np.triu(x)[1::2], x]).reshape(-1, 4)
    scans = np.cumsum(d, axis=0) + np.cumprod(np.tril(d), axis=1)
    return [moved, scans, d.prod(axis=0), x.argmax(axis=1), d.argmin(axis=0), np.searchsorted(np.sort(DENSE[0]), d)]


def derivatives(x, d):
    total = x.max(axis=1).sum() - d.min() + top_k(d, 2)[0].sum() + np.clip(d, 0, 1).sum()
    return [*grad(total, [x, d]), jvp(logsumexp(d, axis=1), d, X), jacobian(softmax(d[0]), d)[:, 0], d.std()]


# Each has the program that its sample was planned from, that plan's operands, and the values.
CASES = {
    "transforms": (transforms, lambda: [SPARSE, DENSE, np.sort(DENSE[0])], lambda: transforms(X, DENSE)),
    "derivatives": (
        derivatives,
        lambda: [SPARSE, DENSE, X],
        lambda: [
            X.max(axis=1, keepdims=True) == X,
            1.0 * (DENSE.argsort().argsort() > 5) - (DENSE.min() == DENSE) + (DENSE.clip(0, 1) == DENSE),
            (WEIGHTS * X).sum(axis=1),
            np.diag(WEIGHTS[0]) - np.outer(WEIGHTS[0], WEIGHTS[0]),
            DENSE.std(),
        ],
    ),
    "log": (
        "y[i] = sum[j] x[i,j] * d[i,j]; z[i] = logsumexp[j] d[i,j]",
        lambda: [SPARSE, DENSE],
        lambda: [scipy.special.logsumexp(X + DENSE, 1, X != 0), scipy.special.logsumexp(DENSE, 1)],
    ),
    "keyed": (
        KEYED := SELF + MODELS["covariance"][0].format("a,b"),
        lambda: [used(KEYED, tables())],
        lambda: [(table := self_table(tables())[0]).T @ table],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_sample_gives_the_right_results(name):
    plan, (_, operands, values) = Plan.from_json(json.dumps(json.loads(SAMPLES.read_text())[name])), CASES[name]
    results = plan(*operands())
    for found, expected in zip(results if isinstance(results, tuple) else [results], values(), strict=True):
        np.testing.assert_allclose(densified(found), expected, 1e-9, 1e-12)
