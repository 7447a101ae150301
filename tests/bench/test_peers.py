"""A peer that computed something else would make its ratio meaningless."""

import numpy as np
import pytest
import scipy.sparse as sp

from optimizer._bench.fingerprint import fingerprint
from optimizer._bench.peers import PEERS
from optimizer._bench.peers.task import Task
from tests.arrays import densified

SIZES = dict(zip("ijklfh", (5, 6, 7, 4, 3, 2), strict=True))
# In `kinds`, s is a sparse operand and d a dense one.
MATRIX_CASES = [
    ("ij,j->i", "sd", None),
    ("ij,kj->ik", "ss", None),
    ("ij,jk,kf,fh->ih", "ssdd", ((2, 3), (1, 2), (0, 1))),
    ("ij,jk,kl->il", "sss", ((1, 2), (0, 1))),
    ("ij,jk,ki->", "sss", None),
    ("ij,jk,kl,li->", "ssss", None),
    ("ij,ik,kj->ij", "sdd", None),
    ("ik,ij,jk->ij", "sss", None),
    ("ij,ik,jk,jl->il", "sddd", None),
]
MTTKRP = [("ikl,kj,lj->ij", "sdd", None), ("ikl,ij,jl->kj", "sdd", None)]
JOINS = [("ij,ik,il,jk,jl,kl->", "ssssss", None), ("ij,jk->ik", "ss", None), ("ij,i,j->", "sss", None)]
DENSE = [("ikl,kj->ijl", "dd", None), ("ij,jk,kl->il", "ddd", ((1, 2), (0, 1)))]
CASES = {
    "scipy": MATRIX_CASES + MTTKRP,
    "scipy-unfused": [("ij,ik,kj->ij", "sdd", None)],
    "graphblas": MATRIX_CASES,
    "duckdb": JOINS,
    "sesum": JOINS,
    "pyttb": MTTKRP,
    "sparse": MTTKRP[:1],
    "numpy": DENSE,
    "opt_einsum": DENSE,
    "pytblis": DENSE,
    "cotengra": DENSE,
    "sesum-dense": DENSE,
    "sesum-sparse": DENSE,
    "sesum-dense-quick": DENSE,
    "sesum-sparse-quick": DENSE,
    "mkl": MATRIX_CASES[:4],
    "torch": [MATRIX_CASES[n] for n in (0, 2, 6, 8)],
    "fused-loop": MTTKRP[:1],
}


def operands(subscripts, kinds, ones):
    rng = np.random.default_rng(0)
    for term, kind in zip(subscripts.split("->")[0].split(","), kinds, strict=True):
        values = rng.uniform(1, 2, [SIZES[index] for index in term])
        if kind == "s":
            values = sp.coo_array((rng.random(values.shape) < 0.7) * (1.0 if ones else values))
            values = values.tocsr() if values.ndim == 2 else values
        yield values


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_agrees_with_numpy(name):
    if not PEERS[name].installed:
        pytest.skip(f"{PEERS[name].package} is not installed")
    for subscripts, kinds, path in CASES[name]:
        for ones in (False, True):
            arrays = list(operands(subscripts, kinds, ones))
            prepared = PEERS[name].prepare(Task(subscripts, arrays, path))
            expected = np.einsum(subscripts, *map(densified, arrays))
            np.testing.assert_allclose(densified(prepared.export(prepared.call())), expected, err_msg=subscripts)


@pytest.mark.parametrize("subscripts", ["ij,jk->k", "ij,ij->ij", "ij,ik,il->", "ii,ij->j"])
def test_scipy_declines_what_is_none_of_its_idioms(subscripts):
    arrays = [sp.csr_array(np.eye(3))] * (subscripts.count(",") + 1)
    assert PEERS["scipy"].prepare(Task(subscripts, arrays)) is None


def test_fingerprints_ignore_the_format_and_rounding_but_not_a_moved_value():
    result = np.random.default_rng(0).random((6, 6))
    assert fingerprint(result).agrees(fingerprint(sp.csr_array(result * (1 + 1e-14))))
    assert not fingerprint(result).agrees(fingerprint(result.T))
    assert not fingerprint(result).agrees(fingerprint(result[:5]))
