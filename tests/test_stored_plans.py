"""Plans that each format version wrote still open and give the same results. No sample is ever written again."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import pytest

import optimizer
from optimizer import Plan, lazy
from tests.arrays import BACKENDS, densified, random_sparse, skewed_graph

SAMPLES = Path(__file__).parent / "samples"
GRAPH, OTHER = skewed_graph(400, 3000).astype(float), random_sparse((400, 400), 2500)
POINTS = 1000 + np.random.default_rng(0).standard_normal((400, 30))
CUBES = np.random.default_rng(1).random((4, 24, 24, 24))
JACCARD = "let C[i,j] = sum[k] A[i,k]*A[k,j]; let d[i] = sum[k] A[i,k]; y[i] = max[j] C[i,j] / (d[i] + d[j] - C[i,j])"


def jaccard(A):
    d = A.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return np.where(A @ A != 0, A @ A / (d[:, None] + d - A @ A), 0).max(axis=1)


def two_hops(A, B):
    A, B = (np.where(x != 0, x, np.inf) for x in (A, B))
    return (A + B.min(axis=1)).min(axis=1)


def masked_softplus(A, P):
    return (lazy(A) * optimizer.log(1 + optimizer.exp(-(lazy(P) @ lazy(P).T) / 3e7))).sum(axis=0)


# Each has how its samples were planned, the operands to run them on, and the value from dense operands.
CASES = {
    "cycles": (
        lambda: optimizer.plan("ij,jk,kl,li->", *[GRAPH] * 4),
        [(GRAPH,) * 4, (OTHER,) * 4, (GRAPH, OTHER, GRAPH, OTHER)],
        lambda A, B, C, D: np.trace(A @ B @ C @ D),
    ),
    "sliced": (
        lambda: optimizer.plan("abc,ade,bdf,cef->", *CUBES, memory_limit_bytes=2e6),
        [CUBES],
        lambda *cubes: np.einsum("abc,ade,bdf,cef->", *cubes, optimize=("greedy", 10**8)),
    ),
    "jaccard": (lambda: optimizer.plan(JACCARD, GRAPH), [(GRAPH,), (abs(OTHER).sign(),)], jaccard),
    "paths": (
        lambda: optimizer.plan("y[i] = sum[j,k] A[i,j] * B[j,k]", GRAPH, OTHER, semiring="min_plus"),
        [(GRAPH, OTHER)],
        two_hops,
    ),
    "distances": (
        lambda: optimizer.plan("D[i,j] = sum[k] (P[i,k] - P[j,k])^2", POINTS),
        [(POINTS,)],
        lambda P: ((P[:, None] - P) ** 2).sum(axis=2),
    ),
    "masked": (
        lambda: optimizer.plan(masked_softplus(GRAPH, POINTS)),
        [(GRAPH, POINTS)],
        lambda A, P: (A * np.log(1 + np.exp(-(P @ P.T) / 3e7))).sum(axis=0),
    ),
}


def sample(name, version):
    return json.loads((SAMPLES / f"plans-v{version}.json").read_text())[name]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_a_sample_gives_the_right_result_whether_or_not_its_guards_hold(name, version, backend):
    plan, (_, operand_lists, value) = Plan.from_json(json.dumps(sample(name, version))), CASES[name]
    assert Plan.from_json(plan.to_json()) == plan
    for operands in operand_lists:
        result = densified(plan(*operands, backend=backend))
        np.testing.assert_allclose(result, value(*map(densified, operands)), rtol=1e-8)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_plan_still_spares_the_work_that_repeats(version):
    plan = Plan.from_json(json.dumps(sample("cycles", version)))
    same, copies = plan.analyze(*[GRAPH] * 4), plan.analyze(GRAPH, GRAPH * 2, GRAPH * 3, GRAPH * 4)
    assert same.flops < 0.7 * copies.flops


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        if isinstance(node[key], dict | list):
            yield from places(node[key])
        yield node, key


@pytest.mark.parametrize("name", CASES)
def test_a_damaged_plan_is_refused_or_runs(name):
    chooser, refused = random.Random(0), 0
    values = [
        0,
        1,
        2,
        3,
        -1,
        10**30,
        None,
        [],
        [0],
        "sparse",
        "dense",
        "drives",
        "probes",
        "maximum",
        "int8",
        "dc",
        "?",
    ]
    for _ in range(60):
        document = sample(name, 2)
        parts = {key: document[key] for key in ("steps", "guards", "slicings", "results") if document.get(key)}
        node, key = chooser.choice(list(places(parts)))
        node[key] = chooser.choice(values)
        try:
            plan = Plan.from_json(json.dumps(document | parts))
        except optimizer.EinplanError:
            refused += 1
            continue
        assert plan.explain(loops=True)
        with contextlib.suppress(optimizer.EinplanError):
            plan(*CASES[name][1][0], backend="compiled")
    assert refused > 20
