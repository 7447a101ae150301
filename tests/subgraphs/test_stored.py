"""Stored plans with orbits, conditions and inclusion and exclusion still open. No sample is ever written again."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from optimizer import Plan
from tests.arrays import skewed_graph

SAMPLES = Path(__file__).parents[1] / "samples" / "subgraphs-v2.json"
GRAPH = skewed_graph(300, 4000)
# Each has the expression that its sample was planned from, with distinct indices if an einsum, and the terms it sums.
CASES = {
    "orbit": ("ij,ik,il,jk,jl,kl->", "ij,ik,il,jk,jl,kl->ijkl", lambda *at: True),
    "exclusion": ("ij,jk,kl,li->", "ij,jk,kl,li->ijkl", lambda *at: True),
    "conditions": ("y[] = sum[i,j,k,l] A[i,j] * B[j,k] * C[k,l] * [i < k]", "ij,jk,kl->ijkl", lambda i, j, k, _: i < k),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("change", [np.asarray, lambda A: np.triu(A, -3), lambda A: 2 * A + np.eye(len(A))])
def test_a_sample_gives_the_right_count_whether_its_guards_hold_or_not(name, change):
    plan, (text, terms, kept) = Plan.from_json(json.dumps(json.loads(SAMPLES.read_text())[name])), CASES[name]
    hubs = np.argsort(-GRAPH.sum(axis=1), kind="stable")[:10]
    small, count, at = change(GRAPH[hubs][:, hubs].toarray()), terms.count(",") + 1, np.indices([10] * 4)
    wanted = kept(*at) & ("=" in text or np.diff(np.sort(at, axis=0), axis=0).all(axis=0))
    expected = (np.einsum(terms, *[small] * count) * wanted).sum()
    assert plan(*[sp.csr_array(np.pad(small, (0, 290)))] * count) == expected > 0
